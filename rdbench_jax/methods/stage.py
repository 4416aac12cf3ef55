"""What a method gives the training loop."""

import copy
import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from ml_collections import ConfigDict

from rdbench_jax._core.arrays import AxisName, total
from rdbench_jax.data.dataset import Dataset, Split
from rdbench_jax.data.splitting import random_share
from rdbench_jax.errors import UserError
from rdbench_jax.models.classifier import Outputs

MAIN, AUXILIARY = "main", "auxiliary"
# The share of a network's logits that comes from the other's features; see `Stage.linked`.
MAIN_LINK, AUXILIARY_LINK = "main_link", "auxiliary_link"

_HOLD_OUT_STREAM = 103  # keeps this draw apart from the others made from the same seed


class Task(NamedTuple):
    """The static facts that a method is built from."""

    num_classes: int
    num_attributes: int
    input_shape: tuple[int, ...]
    num_features: int
    axis_name: AxisName
    modality: str = "image"
    suspect_columns: tuple[bool, ...] = ()  # of a table
    attribute_shape: tuple[int, ...] = ()  # if attributes are the joint code of several
    train_size: int = 0
    has_pairs: bool = False  # of texts

    @classmethod
    def of(
        cls, dataset: Dataset, input_shape: tuple[int, ...], num_features: int, axis_name: AxisName
    ) -> "Task":
        """The task of a data set, for a model of these sizes."""
        suspects = () if dataset.suspect_columns is None else dataset.suspect_columns.tolist()
        sizes = dataset.num_classes, dataset.num_attributes, input_shape, num_features
        of_data = dataset.modality, tuple(suspects), dataset.attribute_shape, len(dataset.train)
        return cls(*sizes, axis_name, *of_data, dataset.has_pairs)


class Examples(NamedTuple):
    """What a method knows of training examples, beside its networks' outputs."""

    indices: jax.Array  # rows of the training set
    labels: jax.Array
    attributes: jax.Array | None  # None unless the stage reads attributes
    marks: Any = None  # of the stage's `Guide`, if it has one
    key: Any = None  # for random draws: new at each step, and the same on every device
    draw: Any = None  # what the stage's `batch_view` returned beside the inputs


class Evaluation(NamedTuple):
    """What a stage's `loss` returns."""

    loss: jax.Array  # of the global batch
    state: Any
    # Scalars, or one value per example, which the loop logs by aligned, conflicting and neutral.
    diagnostics: dict[str, jax.Array]


class Evidence(NamedTuple):
    """What is known of a whole split before a stage starts."""

    labels: np.ndarray
    attributes: np.ndarray | None  # None unless the stage reads attributes
    logits: Callable[[str], np.ndarray]  # a network of the previous stage -> its [N, K]
    held_out: np.ndarray | None = None  # bool [N]: what the previous stage didn't train on
    state: Any = None  # the previous stage's last


class Guide(NamedTuple):
    """What a stage is told about each training example."""

    # [N] flags or numbers, whose means the results report, or rows [N, M] of anything else. `init`
    # and `loss` find them in `Examples.marks`.
    marks: np.ndarray
    repeats: np.ndarray | None = None  # int [N]: how often the sampler counts each; 0 drops it
    validation_marks: np.ndarray | None = None  # if the stage infers groups
    warning: str = ""  # shown, and kept in the results


class Head(NamedTuple):
    """A linear head: logits = features @ kernel + bias."""

    kernel: np.ndarray  # [D, K]
    bias: np.ndarray  # [K]


class HeadData(NamedTuple):
    """What a new head is fitted from."""

    features: np.ndarray  # [N, D]
    labels: np.ndarray
    attributes: np.ndarray | None  # None unless the refit reads attributes
    head: Head  # the one that it replaces
    marks: Any = None  # of the last stage's `Guide`, if it has one and these are training examples


class Refit(NamedTuple):
    """How a new head replaces the selected checkpoint's, on the host, once training has ended.

    Attributes:
        fit: (the examples and the old head, a generator) -> the new head.
        split: "validation", "train", or "held_out" for the examples that the stage held out.
        reads_attributes: only with it does `fit` get them, and count as using group labels.
        calibrate: the validation examples, with the new head -> what multiplies its logits.
    """

    fit: Callable[[HeadData, np.random.Generator], Head]
    split: str = "validation"
    reads_attributes: bool = False
    calibrate: Callable[[HeadData], float] | None = None


class Erasure(NamedTuple):
    """Directions that are taken out of the selected checkpoint's features, before any refit.

    Attributes:
        fit: the training examples, with their attributes -> rows [rank, D], orthonormal or zero.
        rank: how many rows that is.
    """

    fit: Callable[[HeadData], np.ndarray]
    rank: int


View = Callable[[jax.Array, jax.Array], jax.Array]


def as_is(key: jax.Array, inputs: jax.Array) -> jax.Array:
    """The view that changes nothing."""
    return inputs


def unscaled(key: jax.Array, inputs: jax.Array) -> jax.Array:
    """The same, except that at `scale=frozen` it shows the features before standardisation."""
    return inputs


def _unchanged(inputs: jax.Array, batch: Examples) -> tuple[jax.Array, None]:
    return inputs, None


@dataclasses.dataclass(frozen=True)
class Stage:
    """A stretch of training, as pure functions.

    Attributes:
        init: the whole training set -> the first state.
        loss: (each network's outputs, state, this device's batch) -> `Evaluation`.
        views: the networks to train, each with what it sees: (key, inputs) -> inputs. The last
            stage's `MAIN` is the one that is evaluated; `+did` changes what all others see.
        reads_attributes: without it, attributes are withheld from all of these functions.
        previous: the stage to train first. It needs a `name` and `steps`.
        guide: (training split, validation split, generator) -> `Guide`. It runs once, on the
            host, between `previous` and this stage.
        infers_groups: the guide's marks stand in for attributes in sampling and selection.
        linked: the heads of `MAIN` and `AUXILIARY` also read each other's features, without
            gradient. Those parts of the logits are the outputs `MAIN_LINK` and `AUXILIARY_LINK`.
        refit: how to replace the last stage's head.
        name: an earlier stage's folder.
        steps: an earlier stage's length. The last one's is `train.steps`.
        sampler: an earlier stage's, if it isn't to be `train.sampler`.
        batch_view: (inputs, this device's batch) -> (new inputs, a draw). It runs in training
            only, before each network's own view, and `loss` finds the draw in `Examples.draw`.
        starts_from: networks that start from one of the previous stage's, not afresh.
        held_out: the share of each class that this stage doesn't train on. The rows follow from
            the seed, so stages with the same share hold the same ones out.
        knows_attributes: its views rest on knowing the attribute, which results then report.
        erasure: what to take out of the last stage's features. It needs a `refit`.
        intact: the networks that `+did` leaves alone, as it does `MAIN`.
        chooses_on_validation: its guide reads the validation labels to choose a setting.
        zero_heads: its new networks' heads start at zero, so that at first they favour no class.
        heads_only: only the heads train. The backbones stay as they start, and run as in testing.
        own_batches: in an earlier stage, each of the M networks draws its own batch. `loss` gets
            all of them dealt into one, of which the i-th network has seen the rows `i::M`.
        optimizer: fields of the config's `optimizer` section that this stage sets otherwise.
        rate_factor: the step, from 0 -> what multiplies the learning rate, beside its schedule.
    """

    init: Callable[[Examples], Any]
    loss: Callable[[Mapping[str, Outputs], Any, Examples], Evaluation]
    views: Mapping[str, View] = dataclasses.field(default_factory=lambda: {MAIN: as_is})
    reads_attributes: bool = False
    previous: "Stage | None" = None
    guide: Callable[[Evidence, Evidence, np.random.Generator], Guide] | None = None
    infers_groups: bool = False
    linked: bool = False
    refit: Refit | None = None
    name: str = ""
    steps: int = 0
    sampler: str = ""
    batch_view: Callable[[jax.Array, Examples], tuple[jax.Array, Any]] = _unchanged
    starts_from: Mapping[str, str] = dataclasses.field(default_factory=dict)
    held_out: float = 0.0
    knows_attributes: bool = False
    erasure: Erasure | None = None
    intact: tuple[str, ...] = ()
    chooses_on_validation: bool = False
    zero_heads: bool = False
    heads_only: bool = False
    own_batches: bool = False
    optimizer: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    rate_factor: Callable[[jax.Array], jax.Array] | None = None

    def earlier(self) -> list["Stage"]:
        """The stages before this one, in the order of training."""
        return self.previous.stages() if self.previous else []

    def stages(self) -> list["Stage"]:
        """The earlier stages, and then this one."""
        return [*self.earlier(), self]

    @property
    def fits_on_validation(self) -> bool:
        """Whether the validation figures are no longer held out."""
        return self.refit is not None and self.refit.split == "validation"

    @property
    def batches_per_step(self) -> int:
        """How many batches of `train.batch_size` a step reads."""
        return len(self.views) if self.own_batches else 1

    def train_settings(self, config: ConfigDict) -> ConfigDict:
        """The config's `train` section, as it holds for this stage."""
        train = copy.deepcopy(config.train)
        if self.steps:
            train.update(steps=self.steps, sampler=self.sampler or train.sampler, selection="last")
        return train

    def held_out_rows(self, train: Split, seed: int) -> np.ndarray:
        """bool [N]"""
        rng = np.random.default_rng([seed, _HOLD_OUT_STREAM])
        return random_share(train.labels, self.held_out, rng)

    def population(self, train: Split, guide: Guide | None, seed: int) -> tuple[Split, np.ndarray]:
        """What the sampler draws from: the examples' groups, and how often it counts each."""
        repeats = np.ones(len(train), int) if not guide or guide.repeats is None else guide.repeats
        repeats = repeats * ~self.held_out_rows(train, seed) if self.held_out else repeats
        if not np.any(repeats):
            raise UserError("A stage holds out every example that its guide keeps. Change either.")
        values = guide.marks.astype(np.int32) if guide and self.infers_groups else train.attributes
        return Split({}, train.labels, values), repeats


class Method(NamedTuple):
    """How a config becomes a method.

    Attributes:
        build: gives the last stage.
        sampler: the default of `train.sampler`.
        has_auxiliary: it has a network that is meant to learn the bias, as `+did` needs.
        settings: the config section of the method's name. Each is a `Field`, or a bare default.
        selection: the default of `train.selection`.
        builds_on: other methods whose config sections it reads.
        needs_did: it makes no sense on whole inputs.
        needs_attributes: it reads their labels anyway, so recipes and sweeps may choose by them.
    """

    build: Callable[[ConfigDict, Task], Stage]
    sampler: str = "uniform"
    has_auxiliary: bool = False
    settings: Mapping[str, Any] = {}
    selection: str = "last"
    builds_on: tuple[str, ...] = ()
    needs_did: bool = False
    needs_attributes: bool = False


class Modifier(NamedTuple):
    """What `+name` does to any method.

    Attributes:
        modify: (the method's last stage, the config, the task) -> the new last stage.
        settings, needs_attributes: as in `Method`.
        needs_auxiliary: it changes what an auxiliary network sees, so the method must have one.
        order: modifiers apply from the lowest up, and then by name. `+did` has 0 and `+bfr` 1.
    """

    modify: Callable[[Stage, ConfigDict, Task], Stage]
    settings: Mapping[str, Any] = {}
    needs_auxiliary: bool = False
    order: int = 2
    needs_attributes: bool = False


def stateless(train: Examples) -> None:
    """The `init` of a stage that carries nothing from step to step."""


def cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """The loss [N] of logits [N, K] for labels [N]."""
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels)


def global_mean(values: jax.Array, task: Task) -> jax.Array:
    """The mean of every device's `values` [N], which is the same on all of them."""
    return total(jnp.sum(values), task.axis_name) / total(len(values), task.axis_name)


def global_batch(tree: Any, task: Task) -> Any:
    """Joins all devices' rows, in the order that one device would have them."""
    return tree if task.axis_name is None else jax.lax.all_gather(tree, task.axis_name, tiled=True)


def in_steps(config: ConfigDict, train_size: int) -> ConfigDict:
    """The same run, with its length and the time between its validations given in steps."""
    if config.train.eval_every and not config.train.epochs:
        return config
    config, epoch = copy.deepcopy(config), math.ceil(train_size / config.train.batch_size)
    train = config.train
    train.update(
        steps=train.steps or train.epochs * epoch, epochs=0, eval_every=train.eval_every or epoch
    )
    return config
