import itertools

import jax
import numpy as np
import pytest

from rdbench_jax.data.images.augmentation import augment


@pytest.mark.parametrize(
    ("flip", "shift", "border"), [(True, 0, None), (False, 1, None), (True, 1, None), (True, 1, -2)]
)
def test_the_results_are_exactly_the_shifted_and_mirrored_images(flip, shift, border):
    image = np.arange(4 * 5 * 3.0).reshape(4, 5, 3)
    padding = {"mode": "edge"} if border is None else {"constant_values": border}
    padded = np.pad(image, [(shift, shift), (shift, shift), (0, 0)], **padding)
    offsets = range(2 * shift + 1)
    expected = {
        tuple(padded[top : top + 4, left : left + 5][:, ::direction].ravel())
        for top, left, direction in itertools.product(offsets, offsets, [1, -1] if flip else [1])
    }
    found = augment(jax.random.key(0), np.stack([image] * 300), flip, shift, border=border)
    assert set(map(tuple, found.reshape(300, -1).tolist())) == expected
