"""What a method gives the training loop."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from ml_collections import ConfigDict

from rdbench_jax._core.arrays import AxisName, total
from rdbench_jax._core.ranges import Range
from rdbench_jax.models import Outputs

MAIN, AUXILIARY = "main", "auxiliary"
# The share of a network's logits that comes from the other's features; see `Stage.linked`.
MAIN_LINK, AUXILIARY_LINK = "main_link", "auxiliary_link"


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


class Examples(NamedTuple):
    """What a method knows of training examples, beside its networks' outputs."""

    indices: jax.Array  # rows of the training set
    labels: jax.Array
    attributes: jax.Array | None  # None unless the stage reads attributes
    marks: Any = None  # of the stage's `Guide`, if it has one
    key: Any = None  # for random draws: new at each step, and the same on every device


class Evaluation(NamedTuple):
    loss: jax.Array  # of the global batch
    state: Any
    # Scalars, or one value per example, which the loop logs by aligned, conflicting and neutral.
    diagnostics: dict[str, jax.Array]


class Evidence(NamedTuple):
    """What is known of a whole split before a stage starts."""

    labels: np.ndarray
    attributes: np.ndarray | None  # None unless the stage reads attributes
    logits: Callable[[str], np.ndarray]  # a network of the previous stage -> its [N, K]


class Guide(NamedTuple):
    """What a stage is told about each training example."""

    marks: np.ndarray  # [N] flags or numbers, which `init` and `loss` find in `Examples.marks`
    repeats: np.ndarray | None = None  # int [N]: how often the sampler counts each; 0 drops it
    validation_marks: np.ndarray | None = None  # if the stage infers groups
    warning: str = ""  # shown, and kept in the results


class Head(NamedTuple):
    kernel: np.ndarray  # [D, K]
    bias: np.ndarray  # [K]


View = Callable[[jax.Array, jax.Array], jax.Array]


def as_is(key: jax.Array, inputs: jax.Array) -> jax.Array:
    return inputs


@dataclasses.dataclass(frozen=True)
class Stage:
    """A stretch of training from fresh networks, as pure functions.

    Attributes:
        init: the whole training set -> the first state.
        loss: (each network's outputs, state, this device's batch) -> `Evaluation`.
        views: the networks to train, each with what it sees: (key, inputs) -> inputs. The last
            stage's `MAIN` is the one that is evaluated; `+did` changes what all others see.
        reads_attributes: without it, attributes are withheld from `guide`, `init` and `loss`.
        previous: the stage to train first. It needs a `name` and `steps`.
        guide: (training split, validation split, generator) -> `Guide`. It runs once, on the
            host, between `previous` and this stage.
        infers_groups: the guide's marks stand in for attributes in sampling and selection.
        linked: the heads of `MAIN` and `AUXILIARY` also read each other's features, without
            gradient. Those parts of the logits are the outputs `MAIN_LINK` and `AUXILIARY_LINK`.
        refit: the validation split's (features, labels, attributes), and a generator -> a `Head`
            that replaces the selected checkpoint's.
        name: an earlier stage's folder.
        steps: an earlier stage's length. The last one's is `train.steps`.
        sampler: an earlier stage's, if it isn't to be `train.sampler`.
    """

    init: Callable[[Examples], Any]
    loss: Callable[[Mapping[str, Outputs], Any, Examples], Evaluation]
    views: Mapping[str, View] = dataclasses.field(default_factory=lambda: {MAIN: as_is})
    reads_attributes: bool = False
    previous: "Stage | None" = None
    guide: Callable[[Evidence, Evidence, np.random.Generator], Guide] | None = None
    infers_groups: bool = False
    linked: bool = False
    refit: Callable[[np.ndarray, np.ndarray, np.ndarray, np.random.Generator], Head] | None = None
    name: str = ""
    steps: int = 0
    sampler: str = ""

    def earlier(self) -> list["Stage"]:
        """The stages before this one, in the order of training."""
        return [*self.previous.earlier(), self.previous] if self.previous else []


class Method(NamedTuple):
    """How a config becomes a method."""

    build: Callable[[ConfigDict, Task], Stage]  # gives the last stage
    sampler: str = "uniform"  # the default of train.sampler
    has_auxiliary: bool = False  # a network that is meant to learn the bias, as +did needs
    settings: Mapping[str, Any] = {}  # the config section of the method's name, with its defaults
    ranges: Mapping[str, Range] = {}  # of those fields
    selection: str = "last"  # the default of train.selection
    builds_on: tuple[str, ...] = ()  # other methods whose config sections it reads
    needs_did: bool = False


def stateless(train: Examples) -> None:
    """The `init` of a stage that carries nothing from step to step."""


def cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels)


def global_mean(values: jax.Array, task: Task) -> jax.Array:
    return total(jnp.sum(values), task.axis_name) / total(len(values), task.axis_name)


def global_batch(tree: Any, task: Task) -> Any:
    """Joins all devices' rows, in the order that one device would have them."""
    return tree if task.axis_name is None else jax.lax.all_gather(tree, task.axis_name, tiled=True)
