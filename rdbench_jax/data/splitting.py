"""Says which split each example belongs to, as a part: 0, 1 or 2."""

from typing import Any

import numpy as np

from rdbench_jax.errors import UserError

TRAIN, VALIDATION, TEST = range(3)
SPLIT_NAMES = ("train", "validation", "test")
PARTS_BY_NAME = {
    **dict.fromkeys(("0", "train", "training"), TRAIN),
    **dict.fromkeys(("1", "val", "valid", "validation", "dev"), VALIDATION),
    **dict.fromkeys(("2", "test", "testing"), TEST),
}


def named_parts(column: Any) -> np.ndarray:
    """Reads a table's column of split names or numbers."""
    from rdbench_jax.tables import categories

    codes, names = categories(column)
    # An empty cell's code, -1, takes the last entry.
    known = [PARTS_BY_NAME.get(name.lower().removesuffix(".0"), -1) for name in [*names, ""]]
    parts = np.array(known)[codes]
    if len(wrong := np.flatnonzero(parts < 0)):
        raise UserError(
            f"Row {column.index[wrong[0]] + 1:,} of the column {column.name!r} holds "
            f"{column.iloc[wrong[0]][:40]!r}, which names no split ({len(wrong):,} such row(s)). "
            "Write train, val or test, or 0, 1 or 2."
        )
    return parts


def _evenly(count: int, share: float) -> np.ndarray:
    """Marks `share` of `count` positions, and of every stretch of them."""
    return np.diff(np.floor(np.arange(count + 1) * share + 0.5)) > 0


def draw_parts(
    strata: np.ndarray, validation: float, test: float, seed: int = 0, units: Any = None
) -> np.ndarray:
    """A random split with these shares of every stratum, which always keeps a training example.

    Examples with the same value in `units` stay together, in the stratum of the first of them.
    """
    if units is not None:
        _, first, unit_of = np.unique(units, return_index=True, return_inverse=True)
        return draw_parts(strata[first], validation, test, seed)[unit_of]
    # RandomState's stream is frozen, so the split is the same under every NumPy.
    order = np.lexsort((np.random.RandomState(seed).random_sample(len(strata)), strata))
    held = order[_evenly(len(order), validation + test)]
    parts = np.full(len(strata), TRAIN)
    parts[held] = np.where(_evenly(len(held), test / (validation + test)), TEST, VALIDATION)
    parts[order[np.unique(strata[order], return_index=True)[1]]] = TRAIN
    return parts


def members(parts: np.ndarray) -> list[np.ndarray]:
    """The rows of each split."""
    return [np.flatnonzero(parts == part) for part in (TRAIN, VALIDATION, TEST)]
