"""Keeps tables by group from being combined when their rows or columns mean different things.

A table that was made from words keeps them in its attribute `names`, beside its arrays. To JAX they
are static, so they survive `jit` and `jax.tree.map`, which refuses two tables of different words.
"""

import dataclasses
from typing import Any, Self

import jax
import numpy as np

from rdbench_jax._core.checks import is_frame, unwrappable
from rdbench_jax._core.names import Combination, Names
from rdbench_jax.metrics.display import Tabular

NO_NAMES: Names = ((), ())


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


class GroupTable(Tabular):
    """The first base of a named tuple of arrays by group, one of which is `counts`."""

    names: Names = NO_NAMES

    def __init_subclass__(cls) -> None:
        """Makes it a pytree that `jax.tree.map` won't broadcast, wrap around or mix up."""
        keys = [jax.tree_util.GetAttrKey(field) for field in cls._fields]  # type: ignore[attr-defined]

        def flatten(table: Any) -> tuple[list[tuple[Any, Any]], tuple[_Shape, Names]]:
            is_array = isinstance(table.counts, np.ndarray | jax.Array)
            shape = _Shape(table.counts.shape if is_array else ())
            return list(zip(keys, map(unwrappable, table), strict=True)), (shape, table.names)

        jax.tree_util.register_pytree_with_keys(
            cls, flatten, lambda static, fields: with_names(cls(*fields), static[1])
        )

    def _replace(self, **fields: Any) -> Self:
        return with_names(super()._replace(**fields), self.names)  # type: ignore[misc]


def with_names(table: Any, names: Names) -> Any:
    """Gives a new table its words."""
    table.names = names
    return table


def names_of(table: Any) -> Names:
    """Its words, on each axis that still has their number of entries."""
    names, shape = getattr(table, "names", NO_NAMES), np.shape(table.counts)[-2:]
    if len(shape) < 2:
        return NO_NAMES
    return tuple(words if len(words) == n else () for words, n in zip(names, shape, strict=True))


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
    """An argument [K, A] that goes with `table`, whose labels are matched if it is a data frame."""
    if not is_frame(value):
        return value
    given, names = (value.index, value.columns), _as_labels_of(value, names_of(table))
    _refuse_transposed(name, names, given)
    for axis, (ours, theirs) in enumerate(zip(names, map(list, given), strict=True)):
        # A frame's labels may be mere captions, so they count only if they share a word.
        if set(ours).isdisjoint(theirs):
            continue
        if len(ours) != len(theirs) or set(ours) != set(theirs):
            raise ValueError(
                f"{name} is for the words {theirs}, but the examples have {list(ours)}. Number "
                "the words yourself, in the same way for both."
            )
        value = value.take([theirs.index(word) for word in ours], axis=axis)
    return value
