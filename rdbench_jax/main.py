"""Trains and assesses a config: python -m rdbench_jax.main --config=quickstart"""

import argparse
import logging
import sys
import zlib
from collections.abc import Sequence

from ml_collections import ConfigDict

from rdbench_jax._cli import run_command, split_overrides
from rdbench_jax.configuration.checks import unused_fields
from rdbench_jax.configuration.fields import flatten
from rdbench_jax.configuration.loading import ConfigRequest, shipped_configs
from rdbench_jax.experiment import run_experiment
from rdbench_jax.report.run import format_run
from rdbench_jax.report.sweep import format_sweep
from rdbench_jax.sweep import run_sweep
from rdbench_jax.training import devices, hosts
from rdbench_jax.workdir import identity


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
    parser.add_argument("-h", "--help", action="store_true", help="with --config, lists its fields")
    return parser


def _default_workdir(name: str, config: ConfigDict) -> str:
    return f"runs/{name}-{zlib.crc32(repr(identity(config)).encode()):08x}"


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
    members = request.members()
    hosts.connect(arguments.distributed)
    devices.split_cpu(members or [config])
    hosts.require_same("their config", (identity(config), config.train.checkpoint_every))
    for name in sorted(set(overrides).intersection(*map(unused_fields, members or [config]))):
        logging.getLogger("rdbench_jax").warning(
            f"Note: --config.{name} has no effect with this method and these settings."
        )
    if members:
        text = format_sweep(run_sweep(config, members, workdir)["rows"])
    else:
        text = format_run(run_experiment(config, workdir))
    if hosts.is_primary():
        print(text)


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(lambda: _run(sys.argv[1:] if argv is None else argv))


if __name__ == "__main__":
    sys.exit(main())
