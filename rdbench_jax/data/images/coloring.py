"""Turns grey digits into a data set whose spurious attribute is their colour."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from rdbench_jax._core.arrays import materialize
from rdbench_jax.data.dataset import Dataset, Split, fingerprint
from rdbench_jax.data.images.decoding import Normalization
from rdbench_jax.data.images.encoder import PhotoEncoder
from rdbench_jax.data.images.pixels import Framing
from rdbench_jax.data.quotas import assign_attributes, bias_settings, designed_bias

COLORS = {
    "red": (1.0, 0.0, 0.0),
    "green": (0.0, 1.0, 0.0),
    "blue": (0.0, 0.0, 1.0),
    "yellow": (1.0, 1.0, 0.0),
    "magenta": (1.0, 0.0, 1.0),
    "cyan": (0.0, 1.0, 1.0),
    "orange": (1.0, 0.5, 0.0),
    "violet": (0.5, 0.0, 1.0),
    "mint": (0.0, 1.0, 0.5),
    "white": (1.0, 1.0, 1.0),
}
NUM_DIGITS = 10
_COLOR_NOISE = 0.005
_COLORING_STREAM = 3


class GreyDigits(NamedTuple):
    images: np.ndarray  # uint8 [N, H, W]
    labels: np.ndarray  # [N]

    def take(self, rows: np.ndarray) -> "GreyDigits":
        return GreyDigits(self.images[rows], self.labels[rows])


def settings(bias: str) -> dict[str, Any]:
    return bias_settings(bias, len(COLORS))


def tint_digits(inputs: Mapping[str, jax.Array]) -> jax.Array:
    grey, tint = inputs["grey"], materialize(inputs["tint"] / 255)
    # On a CPU, broadcasting over one long axis of pixels is faster than over rows and columns.
    tinted = materialize(grey.reshape(len(grey), -1, 1) * tint[:, None])
    return tinted.reshape(*grey.shape, 3)


def color_digits(
    config: ConfigDict,
    train: GreyDigits,
    validation: GreyDigits,
    test: GreyDigits,
    *,
    held_out_in_every_color: bool = False,
    class_names: Sequence[str] = tuple("0123456789"),
) -> Dataset:
    """Colours the training split with the config's bias, and the others without bias.

    There are as many colours as classes.
    """
    count = len(class_names)
    joint, targets = designed_bias(config, count, count)
    palette = np.array(list(COLORS.values()))[:count]
    # One stream for each split, so that the held-out ones are the same under every bias.
    rngs = np.random.default_rng([config.seed, _COLORING_STREAM]).spawn(3)

    def paint(digits: GreyDigits, colors: np.ndarray, rng: np.random.Generator) -> Split:
        tint = np.clip(palette[colors] + rng.normal(0, _COLOR_NOISE, (len(colors), 3)), 0, 1)
        inputs = {"grey": digits.images, "tint": tint.astype(np.float32)}
        return Split(inputs, digits.labels.astype(np.int32), colors.astype(np.int32))

    def held_out(digits: GreyDigits, rng: np.random.Generator) -> Split:
        if not held_out_in_every_color:
            return paint(digits, assign_attributes(digits.labels, np.ones_like(joint), rng), rng)
        rows, colors = np.indices((len(digits.labels), count)).reshape(2, -1)
        painted = paint(digits.take(rows), colors, rng)
        return dataclasses.replace(painted, copies=count, sources=rows)

    return Dataset(
        train=paint(train, assign_attributes(train.labels, joint, rngs[0]), rngs[0]),
        validation=held_out(validation, rngs[1]),
        test=held_out(test, rngs[2]),
        class_names=tuple(class_names),
        attribute_names=tuple(COLORS)[:count],
        prepare=tint_digits,
        fingerprint=fingerprint([*train, *validation, *test]),
        task=f"{config.data.num_biased} of {count} colours biased"
        + (f" at {config.data.correlation}" if config.data.num_biased else ""),
        designed_targets=targets,
        debiased_validation=True,
        # A new image is coloured already, and is only scaled to run from 0 to 1.
        encode=PhotoEncoder(Framing(train.images.shape[1]), Normalization((0, 0, 0), (1, 1, 1))),
    )
