"""The stress test alone, on a finished run: python -m rdbench_jax.stress --workdir=DIR"""

import argparse
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from rdbench_jax._platform.command import run_command, split_overrides
from rdbench_jax.configuration import load_config
from rdbench_jax.errors import UserError
from rdbench_jax.report.run import format_run
from rdbench_jax.runs.folder import Workdir
from rdbench_jax.runs.run import load_run

_ADJUSTABLE = (
    "data.dir",
    "stress.inverse_l2",
    "stress.cross_targets",
    "train.eval_batch_size",
    "monitor.layers",
)


def _stress_test(folder: str, overrides: Mapping[str, str]) -> dict[str, Any]:
    if fixed := [name for name in overrides if name not in _ADJUSTABLE]:
        raise UserError(f"{fixed[0]} cannot be set here. These can: {', '.join(_ADJUSTABLE)}.")
    workdir, run = Workdir(folder), load_run(folder, overrides)
    if not run.experiment.inspector.can_stress_test:
        raise UserError(
            "This run cannot be stress-tested. That needs attribute labels, and at most 2^27 "
            "classes x features^2."
        )
    with workdir.locked():
        assessed = run.experiment.assess(run.selected, workdir, with_stress_test=True)
        return workdir.write_results(
            {"inverse_l2": run.config.stress.inverse_l2, **assessed}, "stress.json"
        )


def _run(argv: Sequence[str]) -> None:
    overrides, others = split_overrides(argv)
    parser = argparse.ArgumentParser(
        prog="python -m rdbench_jax.stress",
        description="Stress-tests a finished run's selected checkpoint, and writes stress.json.",
        epilog=f"--config.FIELD=VALUE sets {', '.join(_ADJUSTABLE)}.",
    )
    parser.add_argument("--workdir", required=True, help="the finished run's folder")
    parser.add_argument(
        "--config",
        help="a config file that registers the run's method or data set; its fields are not used",
    )
    arguments = parser.parse_args(others)
    if arguments.config:
        load_config(arguments.config)
    print(format_run(_stress_test(arguments.workdir, overrides)))


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(lambda: _run(sys.argv[1:] if argv is None else argv))


if __name__ == "__main__":
    sys.exit(main())
