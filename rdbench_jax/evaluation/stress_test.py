"""BiasFlow's stress test: what fresh heads and probes get out of frozen features. Reconstructed."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from rdbench_jax import metrics
from rdbench_jax.data.dataset import Dataset, Split
from rdbench_jax.diagnostics.fresh_heads import StressVariants
from rdbench_jax.diagnostics.linear import Target, fit_linear_heads
from rdbench_jax.diagnostics.mlp_probe import fit_mlp_probe
from rdbench_jax.errors import UserError
from rdbench_jax.evaluation.scores import Outcomes, Scores, figure, interval, score

MOST_CURVATURE_ENTRIES = 2**27

_log = logging.getLogger(__name__)


class StressScores(NamedTuple):
    biased_head: Scores  # with the probes' figures
    balanced_head: Scores


def standardizer(features: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    mean = features.mean(axis=0, dtype=np.float64).astype(np.float32)
    centred = features - mean
    spread = np.sqrt(np.einsum("nd,nd->d", centred, centred, dtype=np.float64) / len(features))
    # A unit that is constant in training, up to rounding, is switched off.
    varies = spread > 8 * np.finfo(np.float32).eps * np.abs(mean)
    scale = (varies / np.where(varies, spread, 1)).astype(np.float32)
    return lambda rows: (rows - mean) * scale


class StressTest:
    """Fits on the training split's features, and never sees the examples that it is scored on."""

    def __init__(
        self,
        train_features: np.ndarray,
        dataset: Dataset,
        inverse_l2: float,
        variants: ConfigDict | None = None,
    ) -> None:
        """`variants` is a config's `stress` section, which adds `StressVariants`' figures."""
        self._dataset = dataset
        self.standardize = standardizer(train_features)
        features = self.standardize(train_features)
        labels, attributes = dataset.train.labels, dataset.train.attributes
        counts = dataset.train_counts
        # As the data comes, and with all groups weighted equally.
        weightings = (np.ones(len(labels)), 1 / counts[labels, attributes])
        classes = [Target(labels, weights, dataset.num_classes) for weights in weightings]
        values = [Target(attributes, weights, dataset.num_attributes) for weights in weightings]

        heads = fit_linear_heads(features, classes + values, inverse_l2)
        self.biased_head, self._balanced_head = heads[:2]
        # Each probe is fitted for the score that it is given: plain, or group-balanced.
        self._probes: dict[str, Sequence[Callable[[np.ndarray], np.ndarray]]] = {
            "probe": [head.predict for head in heads[2:]],
            "mlp_probe": [fit_mlp_probe(features, *target) for target in values],
        }
        self._likeliest_value = counts.argmax(axis=1)
        self._variants = None if variants is None else StressVariants(features, dataset, variants)

    def score(self, features: np.ndarray, split: Split) -> StressScores:
        features = self.standardize(features)
        biased = score(self.biased_head.predict(features), split, self._dataset)
        estimates = self._score_probes(features, split)
        if self._variants:
            estimates |= self._score_variants(self._variants, features, split)
        biased.figures.update({key: figure(e.value) for key, e in estimates.items()})
        biased.intervals.update({key: interval(e) for key, e in estimates.items()})
        balanced = score(self._balanced_head.predict(features), split, self._dataset)
        return StressScores(biased, balanced)

    def _score_probes(self, features: np.ndarray, split: Split) -> dict[str, metrics.Estimate]:
        guesses = {name: [p(features) for p in pair] for name, pair in self._probes.items()}
        guesses["class_guess"] = [self._likeliest_value[split.labels]] * 2
        estimates = {}
        for name, pair in guesses.items():
            plain, balanced = (
                Outcomes(guess == split.attributes, split, self._dataset) for guess in pair
            )
            estimates[f"{name}_accuracy"] = plain.mean()
            estimates[f"{name}_balanced_accuracy"] = balanced.balanced()
        return estimates

    def _score_variants(
        self, variants: StressVariants, features: np.ndarray, split: Split
    ) -> dict[str, metrics.Estimate]:
        estimates, answers = {}, variants.answers(split)
        for key, predictions in variants.predict(features).items():
            hits = predictions == answers.get(key, split.labels)
            other_target = answers[key] if key.startswith("cross_") else None
            outcomes = Outcomes(hits, split, self._dataset, other_target)
            estimates[f"{key}_accuracy"] = outcomes.mean()
            if other_target is not None or key not in answers:
                estimates[f"{key}_worst_group_accuracy"] = outcomes.worst_group()
        return estimates


def check_stress_settings(settings: ConfigDict, dataset: Dataset) -> None:
    for name in settings.cross_targets:
        if name not in dataset.train.other_labels:
            raise UserError(f"This data has no other target {name!r}. Clear stress.cross_targets.")


def fits_the_solver(num_outputs: int, num_features: int) -> bool:
    """The linear solver keeps a [D, D] matrix for each class or attribute value."""
    return num_outputs * num_features**2 <= MOST_CURVATURE_ENTRIES


def stress_test(
    features: Mapping[str, np.ndarray], dataset: Dataset, settings: ConfigDict
) -> dict[str, Scores]:
    """The sections of the results, from the features of each split."""
    if not fits_the_solver(max(dataset.sizes.values()), features["train"].shape[1]):
        _log.warning("Note: the stress test is left out: classes x features^2 exceeds 2^27.")
        return {}
    test = StressTest(features["train"], dataset, settings.inverse_l2, settings)
    scores = {}
    for name, prefix in (("test", ""), ("validation", "validation_")):
        heads = test.score(features[name], dataset.splits()[name])
        scores[f"{prefix}stress"], scores[f"{prefix}balanced_head"] = heads
    return scores
