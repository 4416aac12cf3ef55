"""Trains and assesses a config: python -m rdbench_jax.main --config=quickstart"""

import argparse
import logging
import sys
import zlib
from collections.abc import Iterable, Sequence

from ml_collections import ConfigDict

from rdbench_jax._platform import devices, hosts
from rdbench_jax._platform.command import run_command, split_overrides
from rdbench_jax.configuration.loading import ConfigRequest, shipped_configs
from rdbench_jax.configuration.schema import unused_fields
from rdbench_jax.configuration.sweeps import fields_in
from rdbench_jax.configuration.values import flatten
from rdbench_jax.errors import UserError
from rdbench_jax.experiment import run_experiment
from rdbench_jax.report.run import format_run
from rdbench_jax.runs.folder import Workdir, identity
from rdbench_jax.sweep import Shard, run_sweep

_log = logging.getLogger("rdbench_jax")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m rdbench_jax.main",
        usage="%(prog)s --config=NAME[:key=value,...] [--workdir=DIR] [--config.FIELD=VALUE ...]",
        description="Trains and assesses a config. The same command resumes an interrupted run.",
        add_help=False,
        allow_abbrev=False,
    )
    parser.add_argument(
        "--config",
        help=f"a Python file, or one of {', '.join(shipped_configs())}; after a colon, any of "
        "method=, bias=, model= and scale=small",
    )
    parser.add_argument(
        "--workdir", help="the run's folder or gs:// path (default: runs/CONFIG-CHECKSUM)"
    )
    parser.add_argument(
        "--distributed", action="store_true", help="join the other hosts of a TPU pod or Slurm job"
    )
    parser.add_argument(
        "--shard", metavar="I/N", help="run only share I of a sweep that N commands split, I from 0"
    )
    parser.add_argument("-h", "--help", action="store_true", help="with --config, lists its fields")
    return parser


def _default_workdir(name: str, config: ConfigDict) -> str:
    return f"runs/{name}-{zlib.crc32(repr(identity(config)).encode()):08x}"


def _note_idle_flags(flags: Iterable[str], config: ConfigDict, runs: Sequence[ConfigDict]) -> None:
    for name in sorted(set(flags).intersection(*map(unused_fields, runs))):
        _log.warning(f"Note: --config.{name} has no effect with this method and these settings.")
    for name in sorted(fields_in([*config.sweep.settings, *config.sweep.candidates]) & {*flags}):
        _log.warning(f"Note: --config.{name} applies only where the sweep doesn't set that field.")


def _run(argv: Sequence[str]) -> None:
    overrides, others = split_overrides(argv)
    parser = _parser()
    arguments = parser.parse_args(others)
    if arguments.help:
        parser.print_help()
        if not arguments.config:
            return
    if not arguments.config:
        parser.error("--config is required. Try --config=quickstart.")
    request = ConfigRequest.parse(arguments.config, overrides)
    config = request.build()
    if arguments.help:
        print("\nfields:", *(f"  --config.{k}={v}" for k, v in flatten(config).items()), sep="\n")
        return

    workdir = arguments.workdir or _default_workdir(request.path.stem, config)
    if inherited := Workdir(workdir).inherited(config):
        request = ConfigRequest.parse(arguments.config, inherited | overrides)
        config = request.build()
    cells = request.cells()
    shard = Shard.parse(arguments.shard or "0/1")
    if arguments.shard and not cells:
        raise UserError("--shard splits a sweep, and this config is a single run. Leave it out.")
    runs = [candidate.config for cell in cells for candidate in cell.candidates] or [config]
    hosts.connect(arguments.distributed)
    devices.split_cpu(runs)
    hosts.require_same("their config", (identity(config), config.train.checkpoint_every, shard))
    _note_idle_flags(overrides, config, runs)
    if cells:
        text, failed = run_sweep(config, cells, workdir, shard)
    else:
        text, failed = format_run(run_experiment(config, workdir)), ()
    if text and hosts.is_primary():
        print(text)
    if failed:
        raise UserError(
            f"These runs in {workdir} failed: {', '.join(failed)}. Each has the cause in its "
            "failure.json. The same command tries again, except where training diverged."
        )


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(lambda: _run(sys.argv[1:] if argv is None else argv))


if __name__ == "__main__":
    sys.exit(main())
