"""Trains and assesses a config: python -m rdbench_jax.main --config=quickstart

The work starts in `training_command.py`. Help and the first refusals don't wait for its imports.
"""

import argparse
from collections.abc import Sequence

from rdbench_jax._core.config_files import STRUCTURE, locate, shipped_configs
from rdbench_jax._platform import command

__all__ = ["main"]


def _parser() -> argparse.ArgumentParser:
    parser = command.make_parser(
        "main",
        "Trains and assesses a config. The same command resumes an interrupted run.",
        usage="%(prog)s --config=NAME[:key=value,...] [--workdir=DIR] [--config.FIELD=VALUE ...]",
        add_help=False,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add(
        "--config",
        help=f"a Python file, or one of {', '.join(shipped_configs())}; after a colon, any of "
        "method=, bias=, model= and scale= (full, small or frozen)",
    )
    add("--workdir", help="the run's folder or gs:// path (default: runs/CONFIG-CHECKSUM)")
    add("--distributed", action="store_true", help="join the other hosts of a TPU pod or Slurm job")
    add(
        "--shard", metavar="I/N", help="run only share I of a sweep that N commands split, I from 0"
    )
    add(
        "--dry-run",
        action="store_true",
        help="list the runs, the data that is missing and what is cached, and train nothing",
    )
    add("--verbose", action="store_true", help="print every table, and each step of the work")
    add("-h", "--help", action="store_true", help="with --config, explains its fields")
    # These decide which other fields there are, so they are read first.
    for key in STRUCTURE:
        add(f"--config.{key}", dest=key, help=argparse.SUPPRESS)
    return parser


def _run(argv: list[str]) -> None:
    parser = _parser()
    arguments, field_flags = parser.parse_known_args(argv)
    if arguments.help and not arguments.config:
        parser.print_help()
        return
    if not arguments.config:
        parser.error("--config is required. Try --config=quickstart.")
    locate(arguments.config.partition(":")[0])
    from rdbench_jax import training_command

    training_command.run(parser, arguments, field_flags)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command with these arguments, or the process's own, and returns its exit status."""
    return command.run(_run, argv, resumes=True)


if __name__ == "__main__":
    command.launch(main)
