"""The stress test alone: `stress_test` on arrays, and a command for a finished run.

python -m rdbench_jax.stress --workdir=DIR
"""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rdbench_jax._core import escape
from rdbench_jax._core.notes import collect_notes
from rdbench_jax._platform import command
from rdbench_jax.configuration import load_config
from rdbench_jax.configuration.flags import named_fields, parse_overrides
from rdbench_jax.data.features.arrays import Examples, array_dataset
from rdbench_jax.diagnostics.fresh_heads import OTHER_INVERSE_L2, STRENGTHS, FreshHeads
from rdbench_jax.diagnostics.linear import SIZE_LIMITS, fits_the_solver
from rdbench_jax.errors import UserError
from rdbench_jax.evaluation.scores import score
from rdbench_jax.evaluation.stress_scores import FIELDS, score_sections
from rdbench_jax.evaluation.summary import ScoredResults as StressResults
from rdbench_jax.evaluation.summary import summarize_results
from rdbench_jax.metrics.accuracy import hits_of
from rdbench_jax.runs.finding import find_runs
from rdbench_jax.runs.folder import STRESS
from rdbench_jax.runs.predictions import PREDICTIONS, STRESS_PREDICTIONS
from rdbench_jax.runs.run import open_run

__all__ = ["StressResults", "main", "stress_test"]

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


def _check_settings(**settings: Any) -> None:
    for name, value in settings.items():
        if (allowed := FIELDS[f"stress.{name}"].allowed) and not allowed.allows(value):
            raise UserError(f"{name} must be {allowed.description}, not {value}.")


def stress_test(
    train: Examples,
    test: Examples,
    *,
    predictions: Any = None,
    cross_targets: Mapping[str, tuple[Any, Any]] | None = None,
    inverse_l2: float = 1.0,
    other_inverse_l2: Sequence[float] = OTHER_INVERSE_L2,
    strengths: Sequence[int] = STRENGTHS,
) -> StressResults:
    """Fits fresh heads and probes on frozen features, as a run does at its end.

    It runs on the host, so not under `jit`. Labels and attributes may take any form that the
    metrics take, and the two splits are matched by their names.

    Args:
        train: the features [N, D], labels [N] and attributes [N] on which the heads are fitted.
            They should be as biased as the model's training data.
        test: the same for the held-out examples on which they are scored.
        predictions: the classes that the model's own head predicts for `test`, for comparison.
        cross_targets: other labels by name, each as a pair for `train` and `test`. A fresh head for
            each shows whether the features still serve other tasks.
        inverse_l2: the heads' C. A lower one regularises them more.
        other_inverse_l2: the biased and the class-balanced head are also fitted at these.
        strengths: further heads are fitted at these percentages of the training bias.

    Returns:
        A dictionary with these keys of a run's results: `stress`, `balanced_head`, `stress_by_c`,
        `intervals`, `groups`, `inverse_l2`, `notes` and, with `predictions`, `test`. It prints as
        tables, and has `to_frame` and `plot`.

    References:
        BiasFlow, https://arxiv.org/abs/2610.06846. The test is our reconstruction, and the
        class-balanced head and its shortcut gap are ours.
    """
    _check_settings(inverse_l2=inverse_l2, other_inverse_l2=other_inverse_l2, strengths=strengths)
    cross_targets, scores = cross_targets or {}, {}
    with collect_notes() as notes:
        dataset, (fitted, scored), is_kept = array_dataset(train, test, cross_targets, notes)
    others = (labels.max() + 1 for labels in dataset.train.other_labels.values())
    if not fits_the_solver(outputs := int(max(*dataset.sizes.values(), *others)), fitted.shape[1]):
        raise UserError(
            f"There are {fitted.shape[1]:,} features and {outputs:,} classes or values, but the "
            f"stress test takes {SIZE_LIMITS}. Reduce the features first, with PCA for instance."
        )
    if predictions is not None:
        # A score reads only whether each prediction is right.
        guesses = np.where(
            np.asarray(hits_of(predictions, test[1], None))[is_kept], dataset.test.labels, -1
        )
        scores["test"] = score(guesses, dataset.test, dataset)
    heads = FreshHeads(
        fitted, dataset, inverse_l2, strengths, [*cross_targets], other_inverse_l2=other_inverse_l2
    )
    scores |= score_sections(heads, scored, dataset.test, dataset)
    return StressResults(
        {name: section.figures for name, section in scores.items()},
        intervals={name: section.intervals for name, section in scores.items()},
        groups={name: section.groups for name, section in scores.items()},
        inverse_l2=inverse_l2,
        notes=notes,
    )


def _test_run(workdir: str, overrides: Mapping[str, Any]) -> None:
    run, selected = open_run(workdir, overrides)
    if not run.inspector.can_stress_test:
        raise UserError(
            f"This run cannot be stress-tested. That needs attribute labels, and {SIZE_LIMITS}."
        )
    with run.folder.locked():
        results, predictions = run.assess(selected, run.folder.guide(), with_stress_test=True)
        # An interruption mustn't leave one test's figures beside another's predictions.
        run.folder.remove(STRESS_PREDICTIONS)
        run.folder.write(STRESS, results)
        run.folder.write_bytes(STRESS_PREDICTIONS, predictions)
    command.show(summarize_results(results))


def _add_predictions(workdir: str, overrides: Mapping[str, Any]) -> None:
    findings = find_runs([workdir])
    if not findings.runs:
        raise UserError("\n".join([f"{workdir} holds no finished run.", *findings.notes()]))
    lacking = [stored for stored in findings.runs if not (stored.path / PREDICTIONS).exists()]
    for number, stored in enumerate(lacking, 1):
        _log.info(escape.terminal(f"[{number}/{len(lacking)}] {stored.path}"))
        run, selected = open_run(stored.path, overrides)
        with run.folder.locked():
            _, predictions = run.assess(
                selected, run.folder.guide(), bool(stored.results.get("stress"))
            )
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
    (_add_predictions if arguments.predictions else _test_run)(arguments.workdir, overrides)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command with these arguments, or the process's own, and returns its exit status."""
    return command.run(_run, argv)


if __name__ == "__main__":
    command.launch(main)
