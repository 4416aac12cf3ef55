"""Divides examples within their strata: into splits (the parts 0, 1 and 2), and into subsets.

New code uses `random_share`. `draw_parts` and `hold_out` shuffle and round in their own ways, and
must go on doing so, since every stored run's data was split by one of them.
"""

import math
import re
from typing import Any

import numpy as np

from rdbench_jax.errors import UserError

TRAIN, VALIDATION, TEST = range(3)
SPLIT_NAMES = ("train", "validation", "test")
_PARTS_BY_WORD = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev"), VALIDATION),
    **dict.fromkeys(("test", "testing"), TEST),
}
_SPLIT_NAME = re.compile(rf"({'|'.join(_PARTS_BY_WORD)})[ _-]?(set|data|split|images)?[ _-]?\d*")


def part_named(name: str, numbers: bool = True) -> int | None:
    """The split that a cell, an array's entry or a folder names, if any.

    >>> [part_named(name) for name in ("Training_set", "val2017", "2.0", "trainer")]
    [0, 1, 2, None]
    """
    name = name.strip().lower()
    if match := _SPLIT_NAME.fullmatch(name):
        return _PARTS_BY_WORD[match[1]]
    return int(name[0]) if numbers and re.fullmatch(r"[012]([.,]0+)?", name) else None


def named_parts(column: Any) -> np.ndarray:
    """Reads a table's column of split names or numbers."""
    from rdbench_jax.tables import categories

    codes, names = categories(column)
    # An empty cell's code, -1, takes the last entry.
    parts = np.array([-1 if p is None else p for p in map(part_named, [*names, ""])])[codes]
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


def ranks_within(
    groups: np.ndarray, rng: np.random.Generator | np.random.RandomState
) -> np.ndarray:
    """Numbers the examples of each group from 0, in a random order."""
    order = np.lexsort((rng.permutation(len(groups)), groups))
    ranks = np.empty(len(groups), int)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks


def balanced_subset(groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A random mask that keeps as many examples of each group as the smallest has."""
    return ranks_within(groups, rng) < np.unique(groups, return_counts=True)[1].min()


def shuffled_ranks(strata: np.ndarray) -> np.ndarray:
    """Each example's place, from 0, in a seeded shuffle of its stratum."""
    # RandomState's stream is frozen, so this is the same under every NumPy.
    return ranks_within(strata, np.random.RandomState(0))


def random_share(
    strata: np.ndarray, share: float, rng: np.random.Generator | np.random.RandomState
) -> np.ndarray:
    """Marks a random `share` of each stratum, to the nearest example, but never all: bool [N]."""
    sizes = np.bincount(strata)[strata]
    return ranks_within(strata, rng) < np.minimum(np.round(share * sizes), sizes - 1)


def hold_out(strata: np.ndarray, share: float) -> np.ndarray:
    """Marks a fixed `share` of each stratum, rounded up, but never all of it: bool [N]."""
    held = np.zeros(len(strata), bool)
    for stratum in np.unique(strata):
        members = np.flatnonzero(strata == stratum)
        count = min(math.ceil(round(share * len(members), 6)), len(members) - 1)
        # RandomState's stream is frozen, so the split is the same under every NumPy.
        held[np.random.RandomState(0).permutation(members)[:count]] = True
    return held
