"""Keeps tables by group from being combined when their rows or columns mean different things.

A table made from words belongs to a subclass that holds those words. As part of its type they
survive `jit`, `_replace`, `jax.tree.map` and a checkpoint, and its fields stay arrays.
"""

import dataclasses
import functools
import weakref
from typing import Any

import jax
import numpy as np

from rdbench_jax._core.checks import is_concrete, is_frame, unwrappable
from rdbench_jax._core.names import Combination, Names

NO_NAMES: Names = ((), ())

# `group_counts` returns a bare array, which has no room for its words. By the array's id.
_WORDS_OF_COUNTS: dict[int, Names] = {}


@dataclasses.dataclass(frozen=True, eq=False)
class _Shape:
    """Differs from another only where arithmetic would silently broadcast one over the other.

    Any stricter, and a table would no longer match its own stack under `vmap` or `scan`.
    """

    sizes: tuple[int, ...]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Shape) and all(
            (mine == 1) == (theirs == 1)
            for mine, theirs in zip(self.sizes[::-1], other.sizes[::-1], strict=False)
        )

    def __hash__(self) -> int:
        return 0

    def __repr__(self) -> str:
        return f"<groups {self.sizes}; give every batch the same num_classes and num_attributes>"


def register_table(kind: Any) -> None:
    """Makes a NamedTuple with `counts` a pytree that `jax.tree.map` won't broadcast or wrap."""
    keys = [jax.tree_util.GetAttrKey(field) for field in kind._fields]

    def flatten(table: Any) -> tuple[list[tuple[Any, Any]], _Shape]:
        is_array = isinstance(table.counts, np.ndarray | jax.Array)
        shape = _Shape(table.counts.shape if is_array else ())
        return list(zip(keys, map(unwrappable, table), strict=True)), shape

    jax.tree_util.register_pytree_with_keys(kind, flatten, lambda _, fields: kind(*fields))


@functools.cache
def _named_type(kind: type, names: Names) -> type:
    def reduce(table: Any) -> tuple[Any, ...]:
        return with_names, (kind(*table), names)

    # JAX prints the qualified name when it refuses to combine two types.
    title = f"{kind.__name__} of the words {names[0]} x {names[1]}"
    members = {"__slots__": (), "__module__": kind.__module__, "__qualname__": title}
    named = type(kind.__name__, (kind,), {**members, "__reduce__": reduce, "names": names})
    register_table(named)
    return named


def with_names(table: Any, names: Names) -> Any:
    """A table without words, as one that remembers these."""
    kind: type = type(table)
    return _named_type(kind, names)(*table) if any(names) else table


def names_of(table: Any) -> Names:
    """Its words, on each axis that still has their number of entries."""
    names, shape = getattr(table, "names", NO_NAMES), np.shape(table.counts)[-2:]
    if len(shape) < 2:
        return NO_NAMES
    return tuple(words if len(words) == n else () for words, n in zip(names, shape, strict=True))


def remember_words(counts: jax.Array, names: Names) -> None:
    """Lets `in_order_of` refuse these counts for a table of other words."""
    if any(names) and is_concrete(counts):
        _WORDS_OF_COUNTS[id(counts)] = names
        weakref.finalize(counts, _WORDS_OF_COUNTS.pop, id(counts))


def words_of_counts(counts: Any) -> Names:
    return _WORDS_OF_COUNTS.get(id(counts), NO_NAMES)


def _as_in_pandas(name: Any) -> Any:
    """As `pandas.crosstab` labels it."""
    if not isinstance(name, Combination):
        return name
    return name.values if len(name.values) > 1 else name.values[0]


def _as_labels_of(frame: Any, names: Names) -> Names:
    """An axis without words gets its codes, if the frame has just those, in whatever order."""
    codes = (
        tuple(range(len(axis))) if set(axis) == set(range(len(axis))) else ()
        for axis in (frame.index, frame.columns)
    )
    return tuple(
        tuple(map(_as_in_pandas, words)) or own for words, own in zip(names, codes, strict=True)
    )


def _refuse_transposed(name: str, names: Names, given: Any) -> None:
    for words, own, other in zip(map(set, names), given, given[::-1], strict=True):
        if words and words == set(other) and words.isdisjoint(own):
            raise ValueError(f"{name} needs a row for each class, not a column. Transpose it.")


def in_order_of(table: Any, name: str, value: Any) -> Any:
    """An argument [K, A] that goes with `table`, matched by words where both have them."""
    has_labels = is_frame(value)
    given = (value.index, value.columns) if has_labels else words_of_counts(value)
    names = names_of(table)
    if has_labels:
        names = _as_labels_of(value, names)
        _refuse_transposed(name, names, given)
    for axis, (ours, theirs) in enumerate(zip(names, map(list, given), strict=True)):
        # A frame's labels may be mere captions, so they count only if they share a word.
        if not ours or not theirs or (has_labels and set(ours).isdisjoint(theirs)):
            continue
        if len(ours) != len(theirs) or set(ours) != set(theirs):
            raise ValueError(
                f"{name} is for the words {theirs}, but the examples have {list(ours)}. Number "
                "the words yourself, in the same way for both."
            )
        if has_labels:
            value = value.take([theirs.index(word) for word in ours], axis=axis)
    return value
