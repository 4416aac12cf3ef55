"""scikit-learn's 1,797 bundled 8 x 8 digits, coloured. Nothing is downloaded."""

from typing import Any

import numpy as np
from ml_collections import ConfigDict

from rdbench_jax._core.fields import Field
from rdbench_jax.data.dataset import Dataset, Source
from rdbench_jax.data.images import coloring
from rdbench_jax.data.images.coloring import GreyDigits, color_digits

_TRAIN_SIZE, _VALIDATION_SIZE = 1200, 200


def settings(bias: str) -> dict[str, Any]:
    halves = Field(False, "Has two classes, the low and the high digits, in two colours.")
    return coloring.settings(bias) | {"halves": halves}


def load(config: ConfigDict) -> Dataset:
    from sklearn.datasets import load_digits

    bundled = load_digits()
    labels, names = bundled.target, [str(digit) for digit in bundled.target_names]
    if config.data.halves:
        labels, names = labels // 5, ["0 to 4", "5 to 9"]
    digits = GreyDigits(np.round(bundled.images * 255 / 16).astype(np.uint8), labels)
    # RandomState's stream is frozen, so the split is the same under every NumPy.
    order = np.random.RandomState(0).permutation(len(digits.labels))
    train, validation, test = np.split(order, [_TRAIN_SIZE, _TRAIN_SIZE + _VALIDATION_SIZE])
    # With one colour a digit, a test group would hold four examples.
    return color_digits(
        config,
        digits.take(train),
        digits.take(validation),
        digits.take(test),
        held_out_in_every_color=True,
        class_names=names,
    )


SOURCE = Source(load, settings, depends_on_seed=True, generates_bias=True)
