"""The stress test alone, on a finished run: python -m rdbench_jax.stress --workdir=DIR"""

from collections.abc import Sequence

from rdbench_jax._platform import command
from rdbench_jax.configuration import load_config
from rdbench_jax.configuration.flags import named_fields, parse_overrides
from rdbench_jax.errors import UserError
from rdbench_jax.report.run import format_run
from rdbench_jax.runs.folder import STRESS
from rdbench_jax.runs.run import open_run

__all__ = ["main"]

_ADJUSTABLE = (
    "data.dir",
    "stress.inverse_l2",
    "stress.other_inverse_l2",
    "stress.cross_targets",
    "train.eval_batch_size",
    "monitor.layers",
)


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
    arguments, field_flags = parser.parse_known_args(argv)
    if fixed := [name for name in named_fields(field_flags) if name not in _ADJUSTABLE]:
        raise UserError(f"{fixed[0]} cannot be set here. These can: {', '.join(_ADJUSTABLE)}.")
    overrides, strays = parse_overrides(field_flags, dict.fromkeys(_ADJUSTABLE, ""))
    if strays:
        parser.error(f"unrecognized arguments: {' '.join(strays)}")
    if arguments.config:
        load_config(arguments.config)

    run, trained = open_run(arguments.workdir, overrides)
    if not run.inspector.can_stress_test:
        raise UserError(
            "This run cannot be stress-tested. That needs attribute labels, and at most 2^27 "
            "classes x features^2."
        )
    with run.folder.locked():
        results = run.assess(trained, with_stress_test=True)
        run.folder.write(STRESS, results)
    command.show(format_run(results))


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command with these arguments, or the process's own, and returns its exit status."""
    return command.run(_run, argv)


if __name__ == "__main__":
    command.launch(main)
