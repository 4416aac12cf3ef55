"""Sets a config's networks and stages up, and steps them on all devices."""

import copy
import functools
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from ml_collections import ConfigDict

from rdbench_jax._platform import devices
from rdbench_jax.data.dataset import Dataset, Prepare
from rdbench_jax.errors import UserError
from rdbench_jax.evaluation.label_use import check_stages, stage_config
from rdbench_jax.methods import build_method
from rdbench_jax.methods.networks import Predictor, Variables, main_predictor
from rdbench_jax.methods.stage import Examples, Guide, Stage, Task
from rdbench_jax.models import BACKBONES, Classifier, build_model, load_backbone, trainable
from rdbench_jax.training.optimizers import build_optimizer
from rdbench_jax.training.step import Batch, TrainState, Update, links


@functools.partial(jax.jit, static_argnames=("model", "example"))
def _random_variables(model: Classifier, example: jax.ShapeDtypeStruct, key: jax.Array) -> Any:
    """Slow to compile, so all networks, stages and methods share it."""
    return dict(model.init(key, jnp.zeros_like(example)))


def _check_modality(config: ConfigDict, modality: str) -> None:
    if modality not in BACKBONES[config.model].MODALITIES:
        suitable = [name for name, kind in BACKBONES.items() if modality in kind.MODALITIES]
        raise UserError(
            f"model={config.model} cannot read {modality} data. Use one of: {', '.join(suitable)}."
        )
    if modality != "image" and any(config.augment.values()):
        raise UserError(f"augment.flip and augment.shift are for images, not {modality} data.")


class Trainer:
    """The programs of a config's last stage, with those of the stage before it in `previous`.

    They don't depend on the config's seed, so seeds can share them.
    """

    def __init__(self, config: ConfigDict, dataset: Dataset) -> None:
        _check_modality(config, dataset.modality)
        self._prepare: Prepare = dataset.prepare
        self.model = build_model(
            config.model, dataset.num_classes, devices.AXIS, config.train.dtype, **config.backbone
        )
        self._weights = config.backbone.weights
        inputs = jax.eval_shape(dataset.prepare, dataset.train.read(np.zeros(1, int)))
        outputs, shapes = jax.eval_shape(self.model.init_with_output, jax.random.key(0), inputs)
        self.example = jax.ShapeDtypeStruct(inputs.shape, inputs.dtype)
        if self._weights:
            load_backbone(self.model, self._weights, shapes)  # to refuse a bad file now
        self.task = Task(
            dataset.num_classes,
            dataset.num_attributes,
            inputs.shape[1:],
            outputs.features.shape[1],
            devices.AXIS,
            dataset.modality,
            () if dataset.suspect_columns is None else tuple(dataset.suspect_columns.tolist()),
            dataset.attribute_shape,
        )
        stage = build_method(config, self.task)
        check_stages(config, stage, dataset)
        self._take_on(stage, config, dict(shapes), depth=0)

    def _take_on(
        self, stage: Stage, config: ConfigDict, shapes: dict[str, Any], depth: int
    ) -> None:
        self.previous = None
        if stage.previous:
            self.previous = copy.copy(self)
            self.previous._take_on(stage.previous, config, shapes, depth + 1)
        self.stage, self._depth = stage, depth
        self._links = links(stage)
        link = {"params": {"kernel": shapes["params"]["head"]["kernel"]}}
        self.variable_shapes = dict.fromkeys(stage.views, shapes) | dict.fromkeys(self._links, link)
        optimizer = build_optimizer(config.optimizer, stage_config(config, stage).train.steps)
        if config.backbone.frozen:
            frozen = jax.tree.map(operator.not_, trainable(self.model, shapes["params"]))
            mask = dict.fromkeys(stage.views, frozen) | dict.fromkeys(self._links, False)
            optimizer = optax.selective_transform(optimizer, freeze_mask=mask)
        update = Update(config, self._prepare, self.model, stage, optimizer)
        self._init = jax.jit(update.first_state)
        self._on_devices = devices.data_parallel(update.dispatch, donate=True)

    def predictor(self, variables: Variables) -> Predictor:
        return main_predictor(self.model, variables)

    def read_batch(
        self, dataset: Dataset, indices: np.ndarray, guide: Guide | None = None
    ) -> Batch:
        train = dataset.train
        kinds = dataset.group_kinds[train.labels[indices], train.attributes[indices]]
        return Batch(train.read(indices), self._examples(dataset, indices, guide), kinds)

    def init(self, dataset: Dataset, seed: int, guide: Guide | None = None) -> TrainState:
        everything = self._examples(dataset, np.arange(len(dataset.train)), guide)
        sample = self.read_batch(dataset, np.zeros(1, int), guide)
        key = jax.random.key(seed)
        if self._depth:
            # The last stage starts from the weights that every other method has at this seed.
            key = jax.random.fold_in(key, 2**16 + self._depth)
        model_key, step_key = jax.random.split(key)
        variables = {
            name: self._first_variables(jax.random.fold_in(model_key, index))
            for index, name in enumerate(self.stage.views)
        }
        for link in self._links:
            variables[link] = jax.tree.map(jnp.zeros_like, self.variable_shapes[link])
        method_key = jax.random.fold_in(model_key, len(self.stage.views))
        state = self._init(step_key, variables, everything._replace(key=method_key), sample)
        return state._replace(variables=variables)

    def advance(
        self, states: list[TrainState], batches: list[Batch], count: int, wants_stop: bool
    ) -> tuple[list[TrainState], jax.Array]:
        """Takes `count` steps of each run, and tells whether any host wants to stop.

        A batch's arrays are [local devices, steps per dispatch, examples, ...]. The states that
        are passed in cannot be used again.
        """
        orders = np.tile(np.array([count, wants_stop], np.int32), (len(batches[0].kinds), 1))
        return self._on_devices(states, (batches, orders))

    def _examples(self, dataset: Dataset, indices: np.ndarray, guide: Guide | None) -> Examples:
        marks = guide.marks[indices] if guide else None
        attributes = dataset.train.attributes[indices] if self.stage.reads_attributes else None
        return Examples(indices.astype(np.int32), dataset.train.labels[indices], attributes, marks)  # type: ignore[arg-type]

    def _first_variables(self, key: jax.Array) -> dict[str, Any]:
        variables = _random_variables(self.model, self.example, key)
        return load_backbone(self.model, self._weights, variables) if self._weights else variables
