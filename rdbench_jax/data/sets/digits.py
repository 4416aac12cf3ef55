"""scikit-learn's 1,797 bundled 8 x 8 digits, coloured. Nothing is downloaded."""

import numpy as np
from ml_collections import ConfigDict

from rdbench_jax.data.dataset import Dataset, Source
from rdbench_jax.data.images.coloring import GreyDigits, color_digits, settings

_TRAIN_SIZE, _VALIDATION_SIZE = 1200, 200


def load(config: ConfigDict) -> Dataset:
    from sklearn.datasets import load_digits

    bundled = load_digits()
    digits = GreyDigits(np.round(bundled.images * 255 / 16).astype(np.uint8), bundled.target)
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
    )


SOURCE = Source(load, settings, depends_on_seed=True, generates_bias=True)
