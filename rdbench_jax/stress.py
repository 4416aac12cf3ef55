"""The stress test alone, on a finished run: python -m rdbench_jax.stress --workdir=DIR"""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from rdbench_jax._core import escape
from rdbench_jax._platform import command
from rdbench_jax.configuration import load_config
from rdbench_jax.configuration.flags import named_fields, parse_overrides
from rdbench_jax.diagnostics.linear import SIZE_LIMITS
from rdbench_jax.errors import UserError
from rdbench_jax.report.finding import find_runs
from rdbench_jax.report.run import format_run
from rdbench_jax.runs.folder import STRESS
from rdbench_jax.runs.predictions import PREDICTIONS, STRESS_PREDICTIONS
from rdbench_jax.runs.run import open_run

__all__ = ["main"]

_ADJUSTABLE = (
    "data.dir",
    "stress.inverse_l2",
    "stress.other_inverse_l2",
    "stress.cross_targets",
    "stress.probes",
    "train.eval_batch_size",
    "monitor.layers",
)
_CHANGE_NO_FIGURE = ("data.dir", "train.eval_batch_size")

_log = logging.getLogger("rdbench_jax")


def _stress_test(workdir: str, overrides: Mapping[str, Any]) -> None:
    run, trained = open_run(workdir, overrides)
    if not run.inspector.can_stress_test:
        raise UserError(
            f"This run cannot be stress-tested. That needs attribute labels, and {SIZE_LIMITS}."
        )
    with run.folder.locked():
        results, predictions = run.assess(trained, with_stress_test=True)
        # An interruption mustn't leave one test's figures beside another's predictions.
        run.folder.remove(STRESS_PREDICTIONS)
        run.folder.write(STRESS, results)
        run.folder.write_bytes(STRESS_PREDICTIONS, predictions)
    command.show(format_run(results))


def _add_predictions(workdir: str, overrides: Mapping[str, Any]) -> None:
    findings = find_runs([workdir])
    if not findings.runs:
        raise UserError("\n".join([f"{workdir} holds no finished run.", *findings.notes()]))
    lacking = [stored for stored in findings.runs if not (stored.path / PREDICTIONS).exists()]
    for number, stored in enumerate(lacking, 1):
        _log.info(escape.terminal(f"[{number}/{len(lacking)}] {stored.path}"))
        run, trained = open_run(stored.path, overrides)
        with run.folder.locked():
            _, predictions = run.assess(trained, bool(stored.results.get("stress")))
            run.folder.write_bytes(PREDICTIONS, predictions)
    others = len(findings.runs) - len(lacking)
    command.show(f"Wrote {PREDICTIONS} for {len(lacking)} run(s); {others} had it already.")


def _run(argv: list[str]) -> None:
    parser = command.make_parser(
        "stress",
        "Stress-tests a finished run's selected checkpoint, and writes stress.json.",
        epilog=f"--config.FIELD=VALUE sets {', '.join(_ADJUSTABLE)}.",
    )
    parser.add_argument("--workdir", required=True, help="the finished run's folder")
    parser.add_argument(
        "--config", help="a config file that registers your own parts; its fields are not used"
    )
    parser.add_argument(
        "--predictions",
        action="store_true",
        help=f"only write {PREDICTIONS}, for each run in or below the folder that lacks it",
    )
    arguments, field_flags = parser.parse_known_args(argv)
    adjustable = _CHANGE_NO_FIGURE if arguments.predictions else _ADJUSTABLE
    if fixed := [name for name in named_fields(field_flags) if name not in adjustable]:
        raise UserError(f"{fixed[0]} cannot be set here. These can: {', '.join(adjustable)}.")
    overrides, strays = parse_overrides(field_flags, dict.fromkeys(_ADJUSTABLE, ""))
    if strays:
        parser.error(f"unrecognized arguments: {' '.join(strays)}")
    if arguments.config:
        load_config(arguments.config)
    (_add_predictions if arguments.predictions else _stress_test)(arguments.workdir, overrides)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command with these arguments, or the process's own, and returns its exit status."""
    return command.run(_run, argv)


if __name__ == "__main__":
    command.launch(main)
