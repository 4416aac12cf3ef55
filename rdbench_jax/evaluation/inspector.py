"""Looks at a run's networks: on validation data while they train, and in full at the end."""

import functools
import logging
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from rdbench_jax import metrics
from rdbench_jax.data.dataset import Dataset, Prepare, Split
from rdbench_jax.diagnostics.monitor import capture_layers, head_reliance, layer_geometry
from rdbench_jax.diagnostics.shared_noise import shared_noise
from rdbench_jax.evaluation.forward import Evaluator
from rdbench_jax.evaluation.scores import Figures, Scores, figure, gaps, score
from rdbench_jax.evaluation.stress_test import check_stress_settings, fits_the_solver, stress_test
from rdbench_jax.methods.networks import Predictor, Reading, Variables
from rdbench_jax.methods.stage import AUXILIARY, View
from rdbench_jax.models import FEATURE_LAYER, Classifier
from rdbench_jax.training.trainer import Trainer

Layers = dict[str, np.ndarray]

_LOGITS = "/logits"  # no layer's path starts with a slash

_log = logging.getLogger(__name__)
_head_reliance = jax.jit(head_reliance)
_layer_geometry = jax.jit(layer_geometry)


@functools.lru_cache(maxsize=4)
def _evaluator(
    model: Classifier, view: View, layers: tuple[str, ...], prepare: Prepare, batch_size: int
) -> Evaluator:
    """Cached, so that the runs of a sweep compile it once."""

    def forward(variables: Any, key: jax.Array, inputs: jax.Array) -> Any:
        outputs, captured = capture_layers(model, variables, layers, view(key, inputs))
        return {_LOGITS: outputs.logits, **captured}

    return Evaluator(forward, prepare, batch_size)


class Inspector:
    def __init__(self, config: ConfigDict, trainer: Trainer, dataset: Dataset) -> None:
        self._config, self._trainer, self._dataset = config, trainer, dataset
        self._layers = tuple(dict.fromkeys([*config.monitor.layers, FEATURE_LAYER]))
        # Tracing finds a misspelt layer before any training.
        jax.eval_shape(
            lambda x: capture_layers(
                trainer.model, trainer.model.init(jax.random.key(0), x), self._layers, x
            ),
            trainer.example,
        )
        check_stress_settings(config.stress, dataset)
        width = trainer.task.num_features * (2 if trainer.stage.linked else 1)
        fits = fits_the_solver(max(dataset.sizes.values()), width)
        self.can_stress_test = dataset.has_attributes and fits
        if config.stress.enabled and dataset.has_attributes and not fits:
            _log.warning("Note: the stress test is left out: classes x features^2 exceeds 2^27.")

    def validate(self, variables: Variables, inferred: np.ndarray | None = None) -> Figures:
        """The figures that are logged during training. `inferred` stands in for attributes."""
        split, main = self._dataset.validation, self._trainer.predictor(variables)
        predictions, layers = self._run(main, split, self._layers)
        sections = {"validation": score(predictions, split, self._dataset).figures}
        if inferred is not None:
            sections["validation"]["worst_inferred_group_accuracy"] = figure(
                metrics.worst_group_accuracy(predictions, split.labels, inferred.astype(np.int32))
            )
        for layer, figures in self._geometry(main, layers).items():
            sections[f"monitor/{layer}"] = figures
        if AUXILIARY in variables:
            sections["auxiliary"] = self._auxiliary(variables[AUXILIARY])
        return {
            f"{s}/{k}": value for s, figures in sections.items() for k, value in figures.items()
        }

    def assess(self, variables: Variables, with_stress_test: bool) -> dict[str, Any]:
        """The measured part of `results.json`."""
        dataset, main = self._dataset, self._trainer.predictor(variables)
        scores: dict[str, Scores] = {}
        layers: dict[str, Layers] = {}
        held_out = {"test": dataset.test, "validation": dataset.validation}
        for name, split in held_out.items():
            kept = self._layers if name == "validation" else [FEATURE_LAYER]
            predictions, layers[name] = self._run(main, split, kept)
            scores[name] = score(predictions, split, dataset)
        if with_stress_test and self.can_stress_test:
            _, layers["train"] = self._run(main, dataset.train, [FEATURE_LAYER])
            features = {name: kept[FEATURE_LAYER] for name, kept in layers.items()}
            scores |= stress_test(features, dataset, self._config.stress)
        return {
            **dict.fromkeys(("test", "validation", "stress", "balanced_head")),
            **{name: section.figures for name, section in scores.items()},
            "gaps": gaps(scores["test"].figures, dataset),
            "geometry": self._geometry(main, layers["validation"]),
            "auxiliary": self._auxiliary(variables[AUXILIARY]) if AUXILIARY in variables else None,
            "intervals": {name: section.intervals for name, section in scores.items()},
            "groups": {name: section.groups for name, section in scores.items()},
        }

    def _run(
        self,
        predictor: Predictor,
        split: Split,
        kept: Sequence[str],
        reading: Reading | None = None,
    ) -> tuple[np.ndarray, Layers]:
        reading = reading or Reading.of(self._config)
        evaluate = _evaluator(
            predictor.model,
            reading.view,
            tuple(map(predictor.path, self._layers)),
            self._dataset.prepare,
            reading.batch_size,
        )
        names = [_LOGITS, *map(predictor.path, kept)]
        arrays = evaluate(predictor.variables, split, names, reading.rng())
        logits, layers = arrays[_LOGITS], {name: arrays[predictor.path(name)] for name in kept}
        # The argmax of NaN is a class, and would be scored like one.
        if not np.isfinite(logits).all():
            raise FloatingPointError("The model's outputs are not finite.")
        return logits.argmax(axis=1), layers

    def _geometry(self, predictor: Predictor, layers: Layers) -> dict[str, Figures]:
        dataset, split = self._dataset, self._dataset.validation
        if not dataset.has_attributes:
            return {}
        train_counts, head = dataset.train_counts, predictor.variables["params"]["head"]
        geometry = {}
        for name in self._layers:
            features = layers[name]
            centroids = metrics.group_centroids(
                features, split.labels, split.attributes, **dataset.sizes
            )
            noise = shared_noise(features, split, centroids)
            values = _layer_geometry(centroids, train_counts, noise=noise)
            if name == FEATURE_LAYER:
                key = jax.random.key(0)
                values |= _head_reliance(key, features, centroids, head["kernel"], head["bias"])
            geometry[name] = {key: figure(value) for key, value in values.items()}
        return geometry

    def _auxiliary(self, network: Any) -> Figures:
        """On conflicting examples, as it sees them: does it name the class or the attribute's?"""
        dataset, split = self._dataset, self._dataset.validation
        alone = Predictor(self._trainer.model, network)
        reading = Reading.of(self._config, AUXILIARY, self._trainer.stage.views[AUXILIARY])
        predictions, _ = self._run(alone, split, [], reading)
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
