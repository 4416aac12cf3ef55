"""A run's test figures again, from its stored predictions, in the form that a paired test takes."""

import functools
import math
import re
from collections.abc import Callable

import numpy as np

from rdbench_jax.data.dataset import KINDS
from rdbench_jax.diagnostics.fresh_heads import READ_THE_ATTRIBUTE
from rdbench_jax.evaluation.stress_scores import WORST_AND_GAP
from rdbench_jax.metrics.paired import Figure, Groups
from rdbench_jax.report.figures import WORST_OF_LARGER
from rdbench_jax.runs.predictions import OWN_HEAD, Predictions

Recipes = dict[str, Callable[[], Figure]]  # by the figures' names

_SECTIONS = {OWN_HEAD: "test", "biased": "stress", "balanced": "balanced_head"}
_AT_A_C = re.compile(rf"([\d.]+)_({'|'.join(WORST_AND_GAP)})")


class _Head:
    """One head's hits, with the summaries of `evaluation.scores.Outcomes`."""

    def __init__(
        self, stored: Predictions, name: str, shape: tuple[int, int], target: str = ""
    ) -> None:
        self._test = test = stored.test
        self._labels = np.asarray(test.other_labels[target] if target else test.labels, np.intp)
        self._shape = (self._labels.max() + 1, shape[1]) if target else shape
        self._identities = None if target else test.identities
        truth = test.attributes if name in READ_THE_ATTRIBUTE else self._labels
        self._hits = stored.heads[name] == truth

    def mean(self, chosen: np.ndarray | None = None) -> Figure:
        """Over all examples, or over those that a mask [N] selects."""
        rows = np.arange(len(self._hits)) if chosen is None else np.flatnonzero(chosen)
        return self._groups(rows, np.zeros_like(rows), 1).weighted(np.ones(1))

    def weighted(
        self, weights: np.ndarray | None = None, minus: np.ndarray | None = None
    ) -> Figure:
        return self._by_value().weighted(
            np.ones(self._shape) if weights is None else weights, minus
        )

    def worst_class(self) -> Figure:
        return self._groups(np.arange(len(self._hits)), self._labels, self._shape[0]).worst()

    def worst_group(self, fewest: int = 1) -> Figure:
        return self._listed().worst(fewest)

    def largest_gap(self) -> Figure:
        return self._listed().largest_gap(self._shape[0])

    def _by_value(self) -> Groups:
        groups = self._labels * self._shape[1] + self._test.attributes
        return self._groups(np.arange(len(groups)), groups, math.prod(self._shape))

    def _listed(self) -> Groups:
        if self._identities is None:
            return self._by_value()
        (rows, identities), width = np.nonzero(self._identities), self._identities.shape[1]
        return self._groups(rows, self._labels[rows] * width + identities, self._shape[0] * width)

    def _groups(self, rows: np.ndarray, groups: np.ndarray, size: int) -> Groups:
        return Groups(self._hits, rows, groups, size, self._test.sources, self._test.copies)


def _summaries(head: _Head, stored: Predictions, train_counts: np.ndarray) -> Recipes:
    """Those of `evaluation.scores.score`."""
    recipes: Recipes = {
        "accuracy": head.mean,
        "balanced_accuracy": head.weighted,
        "worst_class_accuracy": head.worst_class,
        "worst_group_accuracy": head.worst_group,
    }
    recipes |= {name: functools.partial(head.worst_group, n) for name, n in WORST_OF_LARGER.items()}
    if not stored.test.attributes.any():  # Each class is one group.
        recipes["mean_class_accuracy"] = head.weighted
    for name, weights in {"train_weighted": train_counts, **stored.mixtures}.items():
        recipes[f"{name}_accuracy"] = functools.partial(head.weighted, weights)
    if stored.group_kinds is not None:
        kinds = stored.group_kinds[stored.test.labels, stored.test.attributes]
        for name, kind in KINDS.items():
            recipes[f"{name}_accuracy"] = functools.partial(head.mean, kinds == kind)
    return recipes


def _of_head(name: str, stored: Predictions, train_counts: np.ndarray) -> Recipes:
    target = name.removeprefix("cross_") if name.startswith("cross_") else ""
    head = _Head(stored, name, (len(train_counts), train_counts.shape[1]), target)
    if name in _SECTIONS:
        summaries = _summaries(head, stored, train_counts)
        recipes = {f"{_SECTIONS[name]}.{key}": recipe for key, recipe in summaries.items()}
        for gap, mixtures in stored.gaps.items() if name == OWN_HEAD else ():
            weights = (stored.mixtures[mixture] for mixture in mixtures)
            recipes[f"gaps.{gap}"] = functools.partial(head.weighted, *weights)
        return recipes
    if (at_c := _AT_A_C.fullmatch(name)) or name in WORST_AND_GAP:
        prefix, kind = (f"stress_by_c.{at_c[1]}_", at_c[2]) if at_c else ("stress.", name)
        worst, gap = WORST_AND_GAP[kind]
        return {prefix + worst: head.worst_group, prefix + gap: head.largest_gap}
    if name in READ_THE_ATTRIBUTE:
        known = train_counts.sum(axis=0) > 0
        if name.endswith("balanced"):
            return {
                f"stress.{name}_accuracy": lambda: head.weighted(
                    np.tile(known, (len(train_counts), 1))
                )
            }
        return {f"stress.{name}_accuracy": lambda: head.mean(known[stored.test.attributes])}
    return {
        f"stress.{name}_accuracy": head.mean,
        f"stress.{name}_worst_group_accuracy": head.worst_group,
    }


def rescore(stored: Predictions, train_counts: np.ndarray) -> Recipes:
    """Every figure that counts a head's hits on the test split."""
    by_head = (_of_head(name, stored, train_counts) for name in stored.heads)
    return {name: recipe for recipes in by_head for name, recipe in recipes.items()}
