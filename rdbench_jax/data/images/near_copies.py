"""Finds photographs that show the same picture, though resized, re-encoded or tagged anew.

Thumbnails are compared directly. A 64-bit perceptual hash finds the same copies, but takes hundreds
of CelebA's aligned faces for each other. `python -m benchmarks.copies` measures both.
"""

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rdbench_jax.data.copies import first_copies
from rdbench_jax.data.images import pixels
from rdbench_jax.data.images.checks import file_digests, of_each_file

_MOST_DIFFERENCE = 0.12  # root mean square, as a share of the picture's own contrast
_MOST_IN_ONE_PLACE = 32  # levels of 255, so that a mark or another object makes another picture
_MOST_IN_OUTLINE, _NEIGHBOURS = 10, 25  # Only the nearest in 4 x 4 grey cells are compared.
# So many lookalikes are different pictures of one scene, as from a fixed camera.
_COMMON_SHARE, _COMMON_PICTURES = 0.1, 20
_PAIRS_AT_A_TIME = 10_000


def _look_alike(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    differences = np.abs(first.astype(np.float32) - second).reshape(len(first), first[0].size)
    variance = first.var(axis=(1, 2), dtype=np.float32).mean(axis=1)
    is_close = np.mean(differences**2, axis=1) <= _MOST_DIFFERENCE**2 * variance
    return is_close & (differences.max(axis=1) <= _MOST_IN_ONE_PLACE)


def lookalikes(thumbnails: np.ndarray) -> np.ndarray:
    """Numbers uint8 thumbnails [N, side, side, 3], with one number for those that look alike."""
    from scipy import sparse, spatial

    distinct, places = np.unique(first_copies(map(bytes, thumbnails)), return_inverse=True)
    thumbnails, size, cell = thumbnails[distinct], len(distinct), thumbnails.shape[1] // 4
    outlines = thumbnails.reshape(size, 4, cell, 4, cell * 3).mean(axis=(2, 4)).reshape(size, -1)
    _, nearest = spatial.KDTree(outlines).query(
        outlines, _NEIGHBOURS, p=np.inf, distance_upper_bound=_MOST_IN_OUTLINE
    )
    pairs = np.stack([np.repeat(np.arange(size), _NEIGHBOURS), nearest.ravel()], axis=1)
    pairs = pairs[pairs[:, 1] < size]
    pieces = np.split(pairs, range(_PAIRS_AT_A_TIME, len(pairs), _PAIRS_AT_A_TIME))
    pairs = np.concatenate([some[_look_alike(*thumbnails[some.T])] for some in pieces])
    graph = sparse.coo_array((np.ones(len(pairs)), pairs.T), shape=(size, size))
    return sparse.csgraph.connected_components(graph, directed=False)[1][places]


def near_copies(folder: Path, names: Sequence[str], white: int) -> np.ndarray:
    """Keys [N] for image files. An unreadable one is like no other."""
    read = functools.partial(pixels.thumbnail, white=white)
    thumbnails = of_each_file(folder, names, f"thumbnails-{white}", read)
    keys, files = lookalikes(thumbnails), first_copies(file_digests(folder, names))
    sizes = np.bincount(keys[np.unique(files)], minlength=len(names))[keys]
    is_common = sizes > max(_COMMON_SHARE * len(names), _COMMON_PICTURES)
    is_blank = ~thumbnails.any(axis=(1, 2, 3))
    return first_copies(np.where(is_common | is_blank, -1 - files, keys))
