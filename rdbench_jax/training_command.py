"""What `rdbench_jax.main` does with its arguments: a run or a sweep, and then the answer."""

import argparse
import contextlib
import dataclasses
import logging
from collections.abc import Callable, Iterable, Sequence
from typing import cast

from ml_collections import ConfigDict

from rdbench_jax._core import escape
from rdbench_jax._core.config_files import STRUCTURE
from rdbench_jax._platform import command, devices, hosts
from rdbench_jax.baselines import against_erm, against_original
from rdbench_jax.configuration.flags import parse_overrides
from rdbench_jax.configuration.loading import ConfigRequest
from rdbench_jax.configuration.schema import describe_condition, describe_fields, unused_fields
from rdbench_jax.configuration.sweeps import fields_in
from rdbench_jax.data import DatasetCache
from rdbench_jax.errors import MissingData, UserError
from rdbench_jax.experiment import run_experiment
from rdbench_jax.recipes import why_this_method
from rdbench_jax.report.answer import Answer, answer_run, answer_sweep
from rdbench_jax.report.comparison import Comparison
from rdbench_jax.report.contest import Contest, Side
from rdbench_jax.report.grid import absent_table, paper_files
from rdbench_jax.report.tuning import format_choices
from rdbench_jax.runs.folder import ERM, PAGE, RESULTS, Folder, Stored
from rdbench_jax.runs.growth import check_growth
from rdbench_jax.runs.identity import default_folder, identity
from rdbench_jax.sweep.absent import Absent, split_off_absent
from rdbench_jax.sweep.driver import Shard, run_sweep
from rdbench_jax.sweep.dry_run import dry_run, members_of
from rdbench_jax.sweep.plan import Cell, Member, plan_cells

_log = logging.getLogger("rdbench_jax")


def _note_idle_flags(flags: Iterable[str], config: ConfigDict, runs: Sequence[ConfigDict]) -> None:
    for name in sorted(set(flags).intersection(*map(unused_fields, runs))):
        _log.warning(
            f"Note: --config.{name} has no effect with this method and these settings."
            + describe_condition(name, config)
        )
    for name in sorted(fields_in([*config.sweep.settings, *config.sweep.candidates]) & {*flags}):
        _log.warning(f"Note: --config.{name} applies only where the sweep doesn't set that field.")


def _show(text: str) -> None:
    if hosts.is_primary():
        command.show(text)


class _Ending:
    """Prints a command's answer, and writes its page. Make it before any training."""

    def __init__(self, folder: Folder, verbose: bool) -> None:
        self.verbose, self._folder, self._page = verbose, folder, folder.path / PAGE
        # A folder that was finished without a page is left as it is, unless a flag asks for more.
        is_finished = (folder.path / RESULTS).exists()
        self.is_archive = hosts.anywhere(is_finished and not self._page.exists())

    def write(self, answer: Answer, only_if_absent: bool = False) -> None:
        page, content = self._page, answer.page.encode()
        is_there = page.exists() and (only_if_absent or page.read_bytes() == content)
        if not self.is_archive and hosts.anywhere(not is_there):
            self._folder.write_bytes(PAGE, content)

    def show(self, answer: Answer, details: Callable[[], str]) -> None:
        self.write(answer)
        if self.verbose:
            _show(f"{details()}\n")
        more = "--verbose shows every figure." if self.is_archive else f"Every figure: {self._page}"
        _show(f"{answer.text}\n{escape.terminal(more)}")


def _run_alone(request: ConfigRequest, config: ConfigDict, workdir: str, ending: _Ending) -> None:
    folder, datasets, contest = Folder(workdir), DatasetCache(), None
    if config.data.name == "custom" and "method" not in request.structure:
        _log.info(escape.terminal(why_this_method(config)))
    results = run_experiment(config, workdir, datasets)
    alone = Contest(Side("This run", results))
    ending.write(answer_run(cast(Stored, folder.stored()), alone), only_if_absent=True)
    is_asked = "train.compare_with_erm" in request.leaves or (folder.path / ERM).exists()
    try:
        contest = None if ending.is_archive else against_original(folder, datasets)
        compares = config.train.compare_with_erm and (is_asked or not ending.is_archive)
        if compares and not contest and config.method != "erm":
            contest = against_erm(request, folder, datasets)
    except MissingData:
        pass  # A finished run can be read where its data is absent.
    except UserError as error:  # The run itself has succeeded.
        _log.warning(f"Note: this run couldn't be compared with its baseline. {error}")
    if not contest and config.method != "erm":
        _log.info("A method can end below plain training. --config.train.compare_with_erm checks.")
    ending.show(answer_run(cast(Stored, folder.stored()), contest or alone), results.summary)


def _run_sweep(
    request: ConfigRequest,
    config: ConfigDict,
    cells: Sequence[Cell],
    workdir: str,
    shard: Shard,
    ending: _Ending,
) -> None:
    folder, absent = Folder(workdir), list[Absent]()
    if config.sweep.benchmark:
        cells, absent = split_off_absent(cells, folder)
    if not cells:
        raise absent[0].error
    for each in absent:
        _log.warning(f"Note: {each.config.data.name} is left out. {each.error}")
    failed, findings, choices = run_sweep(request, cells, workdir, shard)
    if choices and ending.verbose:
        _show(f"{format_choices(choices)}\n")
    if findings and config.sweep.tables:
        tables, files = paper_files(findings, config.sweep.tables, absent)
        for name, text in files.items():
            folder.write_bytes(name, f"{text}\n".encode())
        _show(f"{tables}\n\nRead the runs' notes before quoting: {', '.join(files)} in {workdir}")
    elif findings:
        ending.show(answer_sweep(findings), lambda: Comparison.of(findings).terminal())
        if absent:
            _show(f"\n{absent_table(absent).terminal()}")
    if failed:
        raise UserError(
            f"These runs in {workdir} failed: {', '.join(failed)}. Each has the cause in its "
            "failure.json. The same command tries again, except where training diverged."
        )


def run(
    parser: argparse.ArgumentParser, arguments: argparse.Namespace, field_flags: list[str]
) -> None:
    _log.setLevel(logging.DEBUG if arguments.verbose else logging.INFO)
    structure = {key: value for key in STRUCTURE if (value := getattr(arguments, key)) is not None}
    request = ConfigRequest.parse(arguments.config, structure)
    if arguments.workdir and not arguments.help:
        with contextlib.suppress(UserError):  # Running it says what is wrong with the folder.
            request = dataclasses.replace(request, stored=Folder(arguments.workdir).config())
    overrides, strays = parse_overrides(field_flags, request.fields())
    if strays:
        parser.error(f"unrecognized arguments: {' '.join(strays)}")
    request = request.with_fields(overrides)
    config = request.build()
    if arguments.help:
        command.show(f"{parser.format_help()}\n{describe_fields(config)}")
        return

    workdir = arguments.workdir or default_folder(request.path.stem, config)
    if inherited := Folder(workdir).inherited(config):
        request = request.with_fields(inherited | overrides)
        config = request.build()
    cells = plan_cells(request)
    shard = Shard.parse(arguments.shard or "0/1")
    if arguments.shard and not cells:
        raise UserError("--shard splits a sweep, and this config is a single run. Leave it out.")
    runs = [candidate.config for cell in cells for candidate in cell.candidates] or [config]
    hosts.connect(arguments.distributed)
    devices.split_cpu(runs)
    hosts.require_same("their config", (identity(config), config.train.checkpoint_every, shard))
    check_growth(Folder(workdir), request)
    _note_idle_flags(overrides, config, runs)
    if arguments.dry_run:
        _show(dry_run(list(members_of(cells)) or [Member("", config)], Folder(workdir)))
    elif cells:
        _run_sweep(
            request, config, cells, workdir, shard, _Ending(Folder(workdir), arguments.verbose)
        )
    else:
        _run_alone(request, config, workdir, _Ending(Folder(workdir), arguments.verbose))
