"""Looks at a run's networks: on validation data while they train, and in full at the end."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from rdbench_jax import metrics
from rdbench_jax.data.dataset import Dataset, Prepare, Split
from rdbench_jax.diagnostics.monitor import capture_layers, head_reliance, layer_geometry
from rdbench_jax.diagnostics.stress import check_stress_settings, stress_test
from rdbench_jax.errors import UserError
from rdbench_jax.methods.stage import AUXILIARY, MAIN, View, as_is
from rdbench_jax.models import FEATURE_LAYER, Classifier
from rdbench_jax.training.evaluation import Evaluator
from rdbench_jax.training.scores import Figures, Scores, figure, gaps, score
from rdbench_jax.training.selection import RULES
from rdbench_jax.training.step import Trainer, Variables

Layers = dict[str, np.ndarray]

_LOGITS = "/logits"  # no layer's path starts with a slash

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
        if RULES[config.train.selection].reads_groups and not dataset.has_attributes:
            raise UserError(
                f"train.selection={config.train.selection} needs attribute labels, and this data "
                "has none. Use val_accuracy or val_worst_class."
            )
        check_stress_settings(config.stress, dataset)

    def validate(self, variables: Variables) -> Figures:
        """The figures that are logged during training."""
        split = self._dataset.validation
        predictions, layers = self._run(variables[MAIN], split, self._layers)
        sections = {"validation": score(predictions, split, self._dataset).figures}
        for layer, figures in self._geometry(variables[MAIN], layers).items():
            sections[f"monitor/{layer}"] = figures
        if AUXILIARY in variables:
            sections["auxiliary"] = self._auxiliary(variables[AUXILIARY])
        return {
            f"{s}/{k}": value for s, figures in sections.items() for k, value in figures.items()
        }

    def assess(self, variables: Variables, with_stress_test: bool) -> dict[str, Any]:
        """The measured part of `results.json`."""
        dataset, main = self._dataset, variables[MAIN]
        scores: dict[str, Scores] = {}
        layers: dict[str, Layers] = {}
        held_out = {"test": dataset.test, "validation": dataset.validation}
        for name, split in held_out.items():
            kept = self._layers if name == "validation" else [FEATURE_LAYER]
            predictions, layers[name] = self._run(main, split, kept)
            scores[name] = score(predictions, split, dataset)
        if with_stress_test and dataset.has_attributes:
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
        self, network: Any, split: Split, kept: Sequence[str], view: View = as_is
    ) -> tuple[np.ndarray, Layers]:
        evaluate = _evaluator(
            self._trainer.model,
            view,
            self._layers,
            self._dataset.prepare,
            self._config.train.eval_batch_size,
        )
        layers = evaluate(network, split, [_LOGITS, *kept])
        logits = layers.pop(_LOGITS)
        # The argmax of NaN is a class, and would be scored like one.
        if not np.isfinite(logits).all():
            raise FloatingPointError("The model's outputs are not finite.")
        return logits.argmax(axis=1), layers

    def _geometry(self, network: Any, layers: Layers) -> dict[str, Figures]:
        dataset, split = self._dataset, self._dataset.validation
        if not dataset.has_attributes:
            return {}
        train_counts, head = dataset.train_counts, network["params"]["head"]
        geometry = {}
        for name in self._layers:
            features = layers[name]
            centroids = metrics.group_centroids(
                features, split.labels, split.attributes, **dataset.sizes
            )
            values = _layer_geometry(centroids, train_counts)
            if name == FEATURE_LAYER:
                key = jax.random.key(0)
                values |= _head_reliance(key, features, centroids, head["kernel"], head["bias"])
            geometry[name] = {key: figure(value) for key, value in values.items()}
        return geometry

    def _auxiliary(self, network: Any) -> Figures:
        """On conflicting examples, as it sees them: does it name the class or the attribute's?"""
        dataset, split = self._dataset, self._dataset.validation
        predictions, _ = self._run(network, split, [], self._trainer.stage.views[AUXILIARY])
        conflicting = dataset.group_kinds[split.labels, split.attributes] == metrics.CONFLICTING
        answers = {
            "follows_class": split.labels,
            "follows_attribute": dataset.bias_targets[split.attributes],
        }
        return {
            name: figure(np.mean((predictions == answer)[conflicting]))
            if conflicting.any()
            else None
            for name, answer in answers.items()
        }
