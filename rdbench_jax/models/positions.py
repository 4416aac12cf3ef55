"""Fits a square table of position embeddings to another grid of patches.

This is PyTorch's bicubic interpolation without aligned corners. `jax.image.resize` has another
cubic, treats the edges differently and smooths when it shrinks, so its features would differ.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np

_SLOPE = -0.75  # of the cubic, one sample from its centre


def resize_positions(table: jax.Array, rows: int, columns: int) -> jax.Array:
    """[rows * columns, D] from [side * side, D], both row by row."""
    side = math.isqrt(len(table))
    if rows == columns == side:
        return table
    grid = table.reshape(side, side, -1)
    down, across = _shares(side, rows), _shares(side, columns)
    resized = jnp.einsum("ri,cj,ijd->rcd", down, across, grid, precision="highest")
    return resized.reshape(rows * columns, -1)


def _shares(old: int, new: int) -> np.ndarray:
    """[new, old]: how much of each old sample is in each new one."""
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    neighbours = np.floor(centres).astype(int) + np.arange(-1, 3)
    t = np.abs(neighbours - centres)
    cubic = np.where(
        t < 1, (t - 1) * ((_SLOPE + 2) * t**2 - t - 1), _SLOPE * (t - 1) * (t - 2) ** 2
    )
    shares = np.zeros((new, old), np.float32)
    # A neighbour beyond the edge repeats the edge.
    np.add.at(shares, (np.arange(new)[:, None], neighbours.clip(0, old - 1)), cubic)
    return shares
