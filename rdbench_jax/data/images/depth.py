"""Decides which level is white in images of more than 8 bits.

A 16-bit file may hold 10, 12 or 14 bits and doesn't say so. One dark picture can't show which, so
the level is decided for all the images together.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rdbench_jax.data.images import pixels
from rdbench_jax.errors import UserError

_BITS = (8, 10, 12, 14, 16, 24, 31, 32)
_DIMMEST = 1 / 8  # of white, for the brightest pixel of a typical image
_REMEDY = "Save the images with 8 bits, in the range that you want the model to see."


def find_white(ranges: np.ndarray, names: Sequence[Any], known: int = 0) -> int:
    """`known`, or the level that fits the images' `pixels.level_range`; 0 if none needs one."""
    kinds, lows, peaks = ranges.T

    def refuse(rows: np.ndarray, problem: str) -> None:
        for row in np.flatnonzero(rows)[:1]:
            raise UserError(
                f"The image {names[row]} has levels from {lows[row]:g} to {peaks[row]:g}, "
                f"{problem}. {_REMEDY}"
            )

    whites = pixels.float_white(peaks)
    fits = (lows >= -whites / 4) & (peaks <= 1.25 * whites) & ((whites == 1) | (peaks > 16))
    refuse((kinds == pixels.FLOATS) & ~fits, "and floats must run from 0 to 1 or from 0 to 255")
    is_whole = kinds == pixels.INTEGERS
    if not known:
        refuse(is_whole & (lows < 0), "so it isn't clear which is black")
        is_colour = kinds == pixels.UPPER_BYTES
        if is_colour.any() and peaks[is_colour].max() < _DIMMEST * 255:
            refuse(is_colour, "since only the upper 8 of its 16 bits of colour can be read")
    if not is_whole.any():
        return known
    white = known or next(2**bits - 1 for bits in _BITS if peaks[is_whole].max() < 2**bits)
    typical = np.median(peaks[is_whole])
    if typical > white:
        refuse(is_whole & (peaks > white), f"but white is {white:,} (data.white)")
    if not known and typical < _DIMMEST * white:
        problem = f"and the brightest reaches {peaks[is_whole].max():g}, so white isn't clear"
        refuse(is_whole & (peaks <= typical), problem)
    return white
