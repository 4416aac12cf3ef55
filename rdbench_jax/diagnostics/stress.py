"""BiasFlow's stress test: what fresh heads and probes get out of frozen features. Reconstructed."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from rdbench_jax import metrics
from rdbench_jax.data.dataset import Dataset, Split
from rdbench_jax.diagnostics.linear import Target, fit_linear_heads
from rdbench_jax.diagnostics.mlp_probe import fit_mlp_probe
from rdbench_jax.errors import UserError
from rdbench_jax.training.scores import Scores, figure, for_pooling, interval, score, tally_by_group


class StressScores(NamedTuple):
    biased_head: Scores  # with the probes' figures
    balanced_head: Scores


def _standardizer(features: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    mean = features.mean(axis=0, dtype=np.float64).astype(np.float32)
    centred = features - mean
    spread = np.sqrt(np.einsum("nd,nd->d", centred, centred, dtype=np.float64) / len(features))
    # A unit that is constant in training, up to rounding, is switched off.
    varies = spread > 8 * np.finfo(np.float32).eps * np.abs(mean)
    scale = (varies / np.where(varies, spread, 1)).astype(np.float32)
    return lambda rows: (rows - mean) * scale


class StressTest:
    """Fits on the training split's features, and never sees the examples that it is scored on."""

    def __init__(self, train_features: np.ndarray, dataset: Dataset, inverse_l2: float) -> None:
        self._dataset = dataset
        self._standardize = _standardizer(train_features)
        features = self._standardize(train_features)
        labels, attributes = dataset.train.labels, dataset.train.attributes
        counts = dataset.train_counts
        # As the data comes, and with all groups weighted equally.
        weightings = (np.ones(len(labels)), 1 / counts[labels, attributes])
        classes = [Target(labels, weights, dataset.num_classes) for weights in weightings]
        values = [Target(attributes, weights, dataset.num_attributes) for weights in weightings]

        heads = [head.predict for head in fit_linear_heads(features, classes + values, inverse_l2)]
        self._biased_head, self._balanced_head = heads[:2]
        # Each probe is fitted for the score that it is given: plain, or group-balanced.
        self._probes: dict[str, Sequence[Callable[[np.ndarray], np.ndarray]]] = {
            "probe": heads[2:],
            "mlp_probe": [fit_mlp_probe(features, *target) for target in values],
        }
        self._likeliest_value = counts.argmax(axis=1)

    def score(self, features: np.ndarray, split: Split) -> StressScores:
        features = self._standardize(features)
        guesses = {name: [p(features) for p in pair] for name, pair in self._probes.items()}
        guesses["class_guess"] = [self._likeliest_value[split.labels]] * 2

        def tally(guess: np.ndarray) -> metrics.GroupAccuracy:
            return for_pooling(
                tally_by_group(guess == split.attributes, split, self._dataset), split
            )

        biased = score(self._biased_head(features), split, self._dataset)
        for name, (plain, balanced) in guesses.items():
            for key, estimate in (
                (f"{name}_accuracy", tally(plain).mean()),
                (f"{name}_balanced_accuracy", tally(balanced).balanced()),
            ):
                biased.figures[key], biased.intervals[key] = (
                    figure(estimate.value),
                    interval(estimate),
                )
        return StressScores(biased, score(self._balanced_head(features), split, self._dataset))


def check_stress_settings(settings: ConfigDict, dataset: Dataset) -> None:
    for name in settings.cross_targets:
        if name not in dataset.train.other_labels:
            raise UserError(f"This data has no other target {name!r}. Clear stress.cross_targets.")


def stress_test(
    features: Mapping[str, np.ndarray], dataset: Dataset, settings: ConfigDict
) -> dict[str, Scores]:
    """The sections of the results, from the features of each split."""
    test = StressTest(features["train"], dataset, settings.inverse_l2)
    scores = {}
    for name, prefix in (("test", ""), ("validation", "validation_")):
        heads = test.score(features[name], dataset.splits()[name])
        scores[f"{prefix}stress"], scores[f"{prefix}balanced_head"] = heads
    return scores
