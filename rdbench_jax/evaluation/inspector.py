"""Measures a run's networks: on validation data while they train, and in full at the end."""

import copy
import functools
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from rdbench_jax import metrics
from rdbench_jax._core.fields import Field
from rdbench_jax._core.ranges import between
from rdbench_jax._platform.compilation import quick_jit, table_jit
from rdbench_jax.data.dataset import Dataset, Split
from rdbench_jax.diagnostics.linear import SIZE_LIMITS, fits_the_solver
from rdbench_jax.diagnostics.mlp_probe import compile_mlp_probe
from rdbench_jax.diagnostics.monitor import capture_layers, head_reliance, layer_geometry
from rdbench_jax.diagnostics.shared_noise import shared_noise
from rdbench_jax.evaluation.forward import forward, watched_layers
from rdbench_jax.evaluation.probability_scores import score_probabilities
from rdbench_jax.evaluation.scores import Figures, Scores, figure, score
from rdbench_jax.evaluation.stress_scores import StressTester, check_stress_settings
from rdbench_jax.methods.networks import Networks, Variables
from rdbench_jax.methods.stage import AUXILIARY, MAIN, as_is
from rdbench_jax.models import FEATURE_LAYER

FIELDS = {
    "train.eval_batch_size": Field(512, "Any size; the last batch is padded.", between(1, 2**16)),
    "monitor.layers": Field(
        (),
        "The layers whose geometry is logged, such as backbone/block2. A wrong one lists them all. "
        "The backbone's output is always watched.",
    ),
    "monitor.every": Field(
        0,
        "Steps between two further validations, which are logged but never selected; 0 is none.",
        between(0, 2**31 - 1),
        free=True,
    ),
}

Layers = dict[str, np.ndarray]

_log = logging.getLogger(__name__)
_group_centroids = quick_jit(metrics.group_centroids, ("num_classes", "num_attributes"))
_head_reliance, _layer_geometry = quick_jit(head_reliance), table_jit(layer_geometry)


class Assessment(NamedTuple):
    scores: dict[str, Scores]  # of each head, on the test and the validation split
    geometry: dict[str, Figures]  # by layer
    auxiliary: Figures | None
    test_logits: np.ndarray
    fresh_predictions: dict[str, np.ndarray]  # of each fresh head and probe, on the test split


class Inspector:
    def __init__(self, config: ConfigDict, dataset: Dataset, networks: Networks) -> None:
        self._config, self._dataset, self._networks = config, dataset, networks
        self._layers, model = watched_layers(config), networks.model
        # Tracing finds a misspelt layer before any training.
        jax.eval_shape(
            lambda x: capture_layers(model, model.init(jax.random.key(0), x), self._layers, x),
            networks.example,
        )
        check_stress_settings(config.stress, dataset)
        fits = fits_the_solver(max(dataset.sizes.values()), networks.num_features)
        self.can_stress_test = dataset.has_attributes and fits
        if config.stress.enabled and dataset.has_attributes and not fits:
            _log.warning(f"Note: the stress test is left out, since it takes {SIZE_LIMITS}.")

    def on(self, dataset: Dataset) -> "Inspector":
        """The same, for the same examples in another form."""
        other = copy.copy(self)
        other._dataset = dataset
        return other

    def rehearse(self) -> None:
        """Compiles the measurements, by taking them of zeros."""
        dataset, width = self._dataset, self._networks.num_features
        split, zeros = dataset.validation, functools.partial(np.zeros, dtype=np.float32)
        score(split.labels, split, dataset)
        head = {"kernel": zeros((width, dataset.num_classes)), "bias": zeros(dataset.num_classes)}
        self._geometry(head, {FEATURE_LAYER: zeros((len(split), width))})
        if self.can_stress_test and self._config.stress.enabled and self._config.stress.probes:
            compile_mlp_probe(width, dataset.num_attributes)
        score_probabilities(zeros((len(dataset.test), dataset.num_classes)), dataset)

    def validate(self, variables: Variables, inferred: np.ndarray | None = None) -> Figures:
        """The figures that are logged during training. `inferred` stand in for attributes."""
        split = self._dataset.validation
        logits, layers = self._predict(variables, split, self._layers)
        predictions = logits.argmax(axis=1)
        sections = {"validation": score(predictions, split, self._dataset).figures}
        sections["validation"] |= self._by_inferred_groups(predictions, inferred)
        for layer, figures in self._geometry(self._networks.head(variables), layers).items():
            sections[f"monitor/{layer}"] = figures
        sections["auxiliary"] = self._auxiliary(variables) or {}
        return {
            f"{s}/{k}": value for s, figures in sections.items() for k, value in figures.items()
        }

    def _by_inferred_groups(self, predictions: np.ndarray, inferred: np.ndarray | None) -> Figures:
        if inferred is None:
            return {}
        labels, size = self._dataset.validation.labels, self._dataset.num_classes
        worst = metrics.worst_group_accuracy(predictions, labels, inferred, num_classes=size)
        return {"worst_inferred_group_accuracy": figure(worst)}

    def assess(
        self, variables: Variables, with_stress_test: bool, tester: StressTester
    ) -> Assessment:
        dataset, scores, layers, logits = self._dataset, {}, {}, {}
        for name, kept in (("test", [FEATURE_LAYER]), ("validation", list(self._layers))):
            split = dataset.splits()[name]
            logits[name], layers[name] = self._predict(variables, split, kept)
            scores[name] = score(logits[name].argmax(axis=1), split, dataset)
        fresh: dict[str, np.ndarray] = {}
        if with_stress_test and self.can_stress_test:
            _, layers["train"] = self._predict(variables, dataset.train, [FEATURE_LAYER])
            features = {name: kept[FEATURE_LAYER] for name, kept in layers.items()}
            sections, fresh = tester.test(features, dataset, self._config.stress)
            scores |= sections
        geometry = self._geometry(self._networks.head(variables), layers["validation"])
        return Assessment(scores, geometry, self._auxiliary(variables), logits["test"], fresh)

    def _predict(
        self, variables: Variables, split: Split, kept: Sequence[str], network: str = MAIN
    ) -> tuple[np.ndarray, Layers]:
        predictor = self._networks.predictor(variables, network)
        view = as_is if network == MAIN else self._networks.last.views[network]
        logits, layers = forward(
            self._config, predictor, self._dataset.prepare, split, kept, view, network
        )
        # The argmax of NaN is a class, and would be scored like one.
        if not np.isfinite(logits).all():
            raise FloatingPointError("The model's outputs are not finite.")
        return logits, layers

    def _geometry(self, head: dict[str, Any], layers: Layers) -> dict[str, Figures]:
        dataset, split = self._dataset, self._dataset.validation
        if not dataset.has_attributes:
            return {}
        geometry = {}
        for name, features in layers.items():
            centroids = _group_centroids(features, split.labels, split.attributes, **dataset.sizes)
            noise = shared_noise(features, split, centroids)
            values = _layer_geometry(centroids, dataset.train_counts, noise=noise)
            if name == FEATURE_LAYER:
                key = jax.random.key(0)
                values |= _head_reliance(key, features, centroids, head["kernel"], head["bias"])
            geometry[name] = {key: figure(value) for key, value in values.items()}
        return geometry

    def _auxiliary(self, variables: Variables) -> Figures | None:
        """On conflicting examples, as it sees them: does it name the class or the attribute's?"""
        if AUXILIARY not in variables:
            return None
        dataset, split = self._dataset, self._dataset.validation
        predictions = self._predict(variables, split, [], AUXILIARY)[0].argmax(axis=1)
        conflicting = dataset.group_kinds[split.labels, split.attributes] == metrics.CONFLICTING
        predicted_kinds = dataset.group_kinds[predictions, split.attributes]
        follows = {
            "follows_class": predictions == split.labels,
            "follows_attribute": predicted_kinds == metrics.ALIGNED,
        }
        return {
            name: figure(np.mean(hits[conflicting])) if conflicting.any() else None
            for name, hits in follows.items()
        }
