"""The stress test's figures: how its fresh heads and probes do on held-out examples."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from rdbench_jax import metrics
from rdbench_jax._core import ranges
from rdbench_jax._core.fields import Field
from rdbench_jax.data.dataset import Dataset, Split, digest
from rdbench_jax.diagnostics.fresh_heads import (
    OTHER_INVERSE_L2,
    READ_THE_ATTRIBUTE,
    STRENGTHS,
    FreshHeads,
)
from rdbench_jax.errors import UserError
from rdbench_jax.evaluation.scores import Outcomes, Scores, figure, interval, score


def _numbers(name: str, kind: type[float], text: str) -> tuple[float, ...]:
    """A recipe may leave the field empty, and its value then gives the items no type."""
    try:
        return tuple(map(kind, text.strip("()[] ").replace(",", " ").split()))
    except ValueError:
        wanted = "whole numbers" if kind is int else "numbers"
        raise UserError(f"--config.stress.{name} takes {wanted}, not {text!r}.") from None


FIELDS = {
    "stress.enabled": Field(True, "Whether the run ends with the stress test."),
    "stress.inverse_l2": Field(
        1.0,
        "The fresh heads' C. A lower one regularises them more.",
        ranges.POSITIVE,
        read_if=lambda config: config.stress.enabled,
    ),
    "stress.other_inverse_l2": Field(
        OTHER_INVERSE_L2,
        "The biased and the class-balanced head are also fitted at these values of C.",
        ranges.Range("numbers above 0", lambda values: all(map(ranges.POSITIVE.allows, values))),
        read_if=lambda config: config.stress.enabled,
        parse=functools.partial(_numbers, "other_inverse_l2", float),
    ),
    "stress.probes": Field(
        True,
        "Whether it also reads the attribute with probes, and fits the projected controls.",
        read_if=lambda config: config.stress.enabled,
    ),
    "stress.strengths": Field(
        STRENGTHS,
        "Further fresh heads are fitted at these percentages of the training bias.",
        ranges.Range(
            "whole percentages from 0 to 400", lambda values: set(values) <= set(range(401))
        ),
        parse=functools.partial(_numbers, "strengths", int),
    ),
    "stress.cross_targets": Field(
        (), "Other columns of the data, each of which gets a fresh head."
    ),
}

# The names of a head's worst group and of its largest gap within a class.
WORST_AND_GAP = {
    "biased": ("worst_group_accuracy", "biased_gap"),
    "class_balanced": ("class_balanced_worst_group_accuracy", "shortcut_gap"),
}

_MOST_REMEMBERED = 32

_Answers = dict[float, dict[str, np.ndarray]]  # by C and head


class StressScores(NamedTuple):
    biased_head: Scores  # with the probes' figures
    balanced_head: Scores


def _worst_and_gap(
    name: str, predictions: np.ndarray, split: Split, dataset: Dataset
) -> dict[str, metrics.Estimate]:
    outcomes, (worst, gap) = (
        Outcomes(predictions == split.labels, split, dataset),
        WORST_AND_GAP[name],
    )
    return {worst: outcomes.worst_group(), gap: outcomes.largest_gap()}


def _estimates(
    name: str, predictions: np.ndarray, split: Split, dataset: Dataset
) -> dict[str, metrics.Estimate]:
    """The figures of one of `FreshHeads`' probes and further heads."""
    if name in READ_THE_ATTRIBUTE:
        outcomes = Outcomes(predictions == split.attributes, split, dataset)
        # No probe can name a value that training lacks, so missing it would show nothing.
        known = np.tile(dataset.train_counts.any(axis=0), (dataset.num_classes, 1))
        mean = outcomes.weighted if name.endswith("balanced") else outcomes.mean
        return {f"{name}_accuracy": mean(known)}
    other = split.other_labels[name.removeprefix("cross_")] if name.startswith("cross_") else None
    outcomes = Outcomes(
        predictions == (split.labels if other is None else other), split, dataset, other
    )
    return {
        f"{name}_accuracy": outcomes.mean(),
        f"{name}_worst_group_accuracy": outcomes.worst_group(),
    }


def _as_scores(estimates: Mapping[str, metrics.Estimate]) -> Scores:
    return Scores(
        {key: figure(estimate.value) for key, estimate in estimates.items()},
        {key: interval(estimate) for key, estimate in estimates.items()},
        [],
    )


def show_c(inverse_l2: float) -> str:
    """Exactly, and without an exponent: 1 or 0.0001."""
    return np.format_float_positional(float(inverse_l2), trim="-")


def _predict_by_c(heads: FreshHeads, features: np.ndarray, split: Split) -> _Answers:
    """From the highest C down. The main C has every head, and the others `WORST_AND_GAP`'s."""
    by_c = heads.predict_at_other_c(features)
    by_c[heads.inverse_l2] = heads.predict(features, split.labels)
    return {c: by_c[c] for c in sorted(by_c, reverse=True)}


def score_sections(
    heads: FreshHeads, features: np.ndarray, split: Split, dataset: Dataset
) -> dict[str, Scores]:
    """The sections `stress`, `balanced_head` and `stress_by_c`.

    The last has the figures of `WORST_AND_GAP` at each C, from the highest down, by names such as
    `0.01_shortcut_gap`. `split` must hold none of the examples that the heads were fitted on.
    """
    return _sections(_predict_by_c(heads, features, split), heads.inverse_l2, split, dataset)


def _sections(
    answers: _Answers, inverse_l2: float, split: Split, dataset: Dataset
) -> dict[str, Scores]:
    predictions = dict(answers[inverse_l2])
    by_c = {
        c: {name: _worst_and_gap(name, own[name], split, dataset) for name in WORST_AND_GAP}
        for c, own in answers.items()
    }
    biased, balanced = (
        score(predictions.pop(name), split, dataset) for name in ("biased", "balanced")
    )
    del predictions["class_balanced"]
    estimates = dict(by_c[inverse_l2]["class_balanced"])
    for name, predicted in predictions.items():
        estimates |= _estimates(name, predicted, split, dataset)
    further = _as_scores(estimates)
    biased.figures.update(further.figures)
    biased.intervals.update(further.intervals)
    at_each_c = {
        f"{show_c(c)}_{key}": estimate
        for c in by_c
        for of_head in by_c[c].values()
        for key, estimate in of_head.items()
    }
    return {"stress": biased, "balanced_head": balanced, "stress_by_c": _as_scores(at_each_c)}


def score_heads(
    heads: FreshHeads, features: np.ndarray, split: Split, dataset: Dataset
) -> StressScores:
    """The two sections of `score_sections` that are about the main C."""
    sections = score_sections(heads, features, split, dataset)
    return StressScores(sections["stress"], sections["balanced_head"])


def check_stress_settings(settings: ConfigDict, dataset: Dataset) -> None:
    for name in settings.cross_targets:
        if name not in dataset.train.other_labels:
            raise UserError(f"This data has no other target {name!r}. Clear stress.cross_targets.")


def _fit_and_answer(
    features: Mapping[str, np.ndarray], dataset: Dataset, settings: ConfigDict
) -> tuple[_Answers, _Answers]:
    heads = FreshHeads(
        features["train"],
        dataset,
        settings.inverse_l2,
        settings.strengths,
        settings.cross_targets,
        other_inverse_l2=settings.other_inverse_l2,
        with_probes=settings.probes,
        overwrite=True,
    )
    test = _predict_by_c(heads, features["test"], dataset.test)
    return test, _predict_by_c(heads, features["validation"], dataset.validation)


class StressTester:
    """Remembers its heads' answers, since a method that only refits ERM's head has its features."""

    def __init__(self) -> None:
        self._answers: dict[str, tuple[_Answers, _Answers]] = {}

    def test(
        self, features: Mapping[str, np.ndarray], dataset: Dataset, settings: ConfigDict
    ) -> tuple[dict[str, Scores], dict[str, np.ndarray]]:
        """The sections of the results, and each head's test predictions.

        `features` are those of each split. The training split's are overwritten.
        """
        labels = (
            array
            for split in dataset.splits().values()
            for array in (split.labels, split.attributes, *split.other_labels.values())
        )
        key = digest([*features.values(), *labels], dataset.sizes, settings.to_json())
        answers = self._answers.get(key) or _fit_and_answer(features, dataset, settings)
        self._answers = dict([*self._answers.items(), (key, answers)][-_MOST_REMEMBERED:])
        (by_c, validation), main = answers, settings.inverse_l2
        scores = _sections(by_c, main, dataset.test, dataset)
        for name, section in _sections(validation, main, dataset.validation, dataset).items():
            scores[f"validation_{name}"] = section
        return scores, by_c[main] | {
            f"{show_c(c)}_{name}": by_c[c][name] for c in by_c for name in WORST_AND_GAP
        }
