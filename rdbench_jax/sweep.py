"""Many runs from one config, each in a subfolder."""

import itertools
import logging
from collections.abc import Iterator, Sequence
from typing import Any

from ml_collections import ConfigDict

from rdbench_jax.data import DatasetCache
from rdbench_jax.experiment import Experiment, announce, finished_results, run_together
from rdbench_jax.report.sweep import pool_seeds
from rdbench_jax.training import devices
from rdbench_jax.training.step import Trainer
from rdbench_jax.workdir import Workdir

_log = logging.getLogger(__name__)


def _setting(member: ConfigDict) -> str:
    return f"{member.method}-{member.bias}-{member.model}"


def _folder(member: ConfigDict) -> str:
    return f"{_setting(member)}-seed{member.seed}"


def _teams(members: Sequence[ConfigDict]) -> Iterator[list[ConfigDict]]:
    """The members that train side by side. They are the same on resuming, so that it is exact."""
    for _, same_setting in itertools.groupby(members, _setting):
        seeds = list(same_setting)
        size = seeds[0].train.parallel_seeds
        yield from (seeds[start : start + size] for start in range(0, len(seeds), size))


def run_sweep(config: ConfigDict, members: Sequence[ConfigDict], path: str) -> dict[str, Any]:
    """Runs the members that aren't finished, and returns what the sweep's `results.json` holds."""
    workdir, datasets = Workdir(path), DatasetCache()
    workdir.check(config)
    folders = {_folder(member): Workdir(workdir.path / _folder(member)) for member in members}
    results = {_folder(m): finished_results(m, folders[_folder(m)], datasets) for m in members}
    pending = [team for team in _teams(members) if not all(results[_folder(m)] for m in team)]
    if not pending and (summary := workdir.results()):
        _log.info(f"{path} holds this sweep, finished.")
        return summary

    announce(config, workdir)
    # Every setting is prepared before the first trains, so that a mistake costs no time.
    trainers: dict[str, Trainer] = {}
    for member, *_ in pending:
        if _setting(member) not in trainers:
            devices.check_batch_size(member.train.batch_size)
            trainers[_setting(member)] = Experiment(member, datasets.load(member)).trainer
    # The fingerprint keeps a resumed sweep from pooling runs on different data.
    with workdir.claim(config, datasets.load(members[0]).fingerprint):
        for index, team in enumerate(pending):
            experiments = [Experiment(m, datasets.load(m), trainers[_setting(m)]) for m in team]
            names = list(map(_folder, team))
            later_steps = sum(later[0].train.steps for later in pending[index + 1 :])
            outcomes = run_together(experiments, [folders[name] for name in names], later_steps)
            results |= zip(names, outcomes, strict=True)
        finished = {name: result for name, result in results.items() if result}
        return workdir.write_results({"rows": pool_seeds(finished)})
