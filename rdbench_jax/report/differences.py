"""Paired differences between stored runs. They need the runs' folders, and no data set."""

import functools
import math
import shlex
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rdbench_jax.errors import UserError
from rdbench_jax.metrics import Difference
from rdbench_jax.metrics.paired import Figure, compare
from rdbench_jax.report.figures import depends_on_c
from rdbench_jax.report.rescoring import Recipes, rescore
from rdbench_jax.runs.folder import Stored
from rdbench_jax.runs.later_stress import (
    SAME_MODEL,
    StressedLater,
    inverse_l2,
    with_later_stress_tests,
)
from rdbench_jax.runs.pooling import stored_figures
from rdbench_jax.runs.predictions import (
    PREDICTIONS,
    STRESS_PREDICTIONS,
    Predictions,
    read_predictions,
)

_ROUNDING = 1e-4


def predictions_command(folder: object) -> str:
    return f"python -m rdbench_jax.stress {shlex.quote(f'--workdir={folder}')} --predictions"


def lacks_predictions(run: Stored) -> bool:
    return not (run.path / PREDICTIONS).exists()


class Scored:
    """A finished run with its predictions. Making one raises a `UserError` if they are amiss."""

    def __init__(self, run: Stored) -> None:
        self.run, self.figures = run, stored_figures(run)
        remedy = f"To write it without training, run: {predictions_command(run.path)}"
        self.predictions, self._recipes = self._read(PREDICTIONS, remedy)
        if isinstance(run, StressedLater):
            remedy = "Repeat the stress command, which writes it."
            _, later = self._read(STRESS_PREDICTIONS, remedy)
            own = {k: v for k, v in self._recipes.items() if k.startswith(("test.", "gaps."))}
            self._recipes = later | own
        self.rescored = functools.cache(self._rescored)

    def _read(self, name: str, remedy: str) -> tuple[Predictions, Recipes]:
        path, results = self.run.path / name, self.run.results
        try:
            stored = read_predictions(path)
        except UserError as error:
            raise UserError(f"{error} {remedy}") from error
        if not stored:
            raise UserError(f"{self.run.path} has no {name}. {remedy}")
        counts, test = np.array(results["data"]["counts"]["train"]), stored.test
        if test.labels.max() < len(counts) and test.attributes.max() < counts.shape[1]:
            recipes = rescore(stored, counts)
            if (
                abs(recipes["test.accuracy"]().value - (results["test"]["accuracy"] or 0))
                <= SAME_MODEL
            ):
                return stored, recipes
        raise UserError(f"{path} doesn't give this run's accuracy. Delete it. {remedy}")

    def _rescored(self, figure: str) -> Figure | None:
        return self._recipes[figure]() if figure in self._recipes else None

    def has_examples_of(self, other: "Scored") -> bool:
        own, theirs = self.predictions, other.predictions
        return (
            not self.run.digests.conflicts(other.run.digests) - {"weights_contents"}
            and own.seed == theirs.seed
            and np.array_equal(own.test.labels, theirs.test.labels)
            and np.array_equal(own.test.attributes, theirs.test.attributes)
        )


class Paired(NamedTuple):
    """What `pair` gives. A figure that can't be tested has NaN for its interval and p-value."""

    differences: dict[str, Difference]  # by figure, and not corrected
    has_training_noise: bool  # False if either side has only one run
    notes: list[str]


def _match(
    runs: Sequence[Scored], baseline: Sequence[Scored]
) -> tuple[Sequence[Scored], Sequence[Scored], bool]:
    """The runs that can be compared, and whether only those at the same position can."""
    if all(map(runs[0].has_examples_of, (*runs, *baseline))):
        return runs, baseline, False
    by_seed = {other.run.config.seed: other for other in baseline}
    twins = ((own, by_seed.get(own.run.config.seed)) for own in runs)
    if pairs := [(own, other) for own, other in twins if other and own.has_examples_of(other)]:
        return [own for own, _ in pairs], [other for _, other in pairs], True
    why = " This data set generates them from the seed, so use the same seeds for both."
    raise UserError(
        f"{runs[0].run.path} and {baseline[0].run.path} weren't scored on the same test examples "
        "and groups." + why * (runs[0].predictions.seed is not None)
    )


def pair(runs: Sequence[Scored], baseline: Sequence[Scored], figures: Sequence[str]) -> Paired:
    """Compares two methods' runs in those of `figures` that all of them have."""
    own, theirs, in_pairs = _match(runs, baseline)
    everyone, differences, notes = [*own, *theirs], {}, []
    if len(everyone) < len(runs) + len(baseline):
        seeds = ", ".join(str(scored.run.config.seed) for scored in own)
        notes.append(
            "Each seed has its own test examples, so the differences use only the seeds that the "
            f"baseline has too: {seeds}."
        )
    figures = [f for f in figures if all(s.figures.get(f) is not None for s in everyone)]
    if len({inverse_l2(s.run) for s in everyone}) > 1 and any(map(depends_on_c, figures)):
        figures = [figure for figure in figures if not depends_on_c(figure)]
        notes.append("Its fresh heads have another C than the baseline's, so they aren't compared.")
    for figure in figures:
        stored = [scored.figures[figure] or 0.0 for scored in everyone]
        again = [found for scored in everyone if (found := scored.rescored(figure))]
        if len(again) < len(everyone):
            value = statistics.fmean(stored[: len(own)]) - statistics.fmean(stored[len(own) :])
            differences[figure] = Difference(value, math.nan, math.nan, math.nan)
            continue
        differences[figure] = compare(again[: len(own)], again[len(own) :], in_pairs)
        if not np.allclose([found.value for found in again], stored, rtol=0, atol=_ROUNDING):
            notes.append(
                "Its or the baseline's predictions give other figures than results.json, as when "
                "another version or machine wrote them later. The differences use the predictions."
            )
    return Paired(differences, min(len(own), len(theirs)) > 1, list(dict.fromkeys(notes)))


def paired_differences(
    run: Stored, baseline: Stored, figures: Sequence[str] = ()
) -> dict[str, Difference]:
    """One finished run minus another, by figures such as `test.worst_group_accuracy`.

    The result has those of `figures` that both runs define; by default, all the own head's
    accuracies. It leaves training noise out, and its p-values are not corrected.

    Raises:
        UserError: if a run lacks sound predictions, or the two had other test examples. The message
            says what to do.
    """
    own, theirs = (Scored(with_later_stress_tests([each])[0][0]) for each in (run, baseline))
    accuracies = (f"test.{name}" for name in run.results["test"] if name.endswith("accuracy"))
    return pair([own], [theirs], figures or list(accuracies)).differences
