"""What a method gives the training loop."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from rdbench_jax._arrays import AxisName, total
from rdbench_jax.models import Outputs

MAIN, AUXILIARY = "main", "auxiliary"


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


class Evaluation(NamedTuple):
    loss: jax.Array  # of the global batch
    state: Any
    # Scalars, or one value per example, which the loop logs by aligned, conflicting and neutral.
    diagnostics: dict[str, jax.Array]


View = Callable[[jax.Array, jax.Array], jax.Array]


def as_is(key: jax.Array, inputs: jax.Array) -> jax.Array:
    return inputs


@dataclasses.dataclass(frozen=True)
class Stage:
    """A stretch of training, as pure functions.

    Attributes:
        init: the whole training set -> the first state.
        loss: (each network's outputs, state, this device's batch) -> `Evaluation`.
        views: the networks to train, each with what it sees: (key, inputs) -> inputs. `MAIN` is
            the one that is evaluated.
        reads_attributes: without it, attributes are withheld from `init` and `loss`.
    """

    init: Callable[[Examples], Any]
    loss: Callable[[Mapping[str, Outputs], Any, Examples], Evaluation]
    views: Mapping[str, View] = dataclasses.field(default_factory=lambda: {MAIN: as_is})
    reads_attributes: bool = False


def cross_entropy(outputs: Outputs, batch: Examples) -> jax.Array:
    return optax.softmax_cross_entropy_with_integer_labels(outputs.logits, batch.labels)


def global_mean(values: jax.Array, task: Task) -> jax.Array:
    return total(jnp.sum(values), task.axis_name) / total(len(values), task.axis_name)


def global_batch(tree: Any, task: Task) -> Any:
    """Joins all devices' rows, in the order that one device would have them."""
    return tree if task.axis_name is None else jax.lax.all_gather(tree, task.axis_name, tiled=True)
