"""Results as tables: printed, in a notebook, and as data frames."""

import html
import numbers
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from rdbench_jax._core import escape
from rdbench_jax._core.names import Combination, Names

if TYPE_CHECKING:
    import pandas as pd

_MOST_ROWS_SHOWN = 60
_HEADERS = {"low": "95% from", "high": "to"}
_AXES = {0: (), 1: ("group",)}


def _cell(value: Any) -> str:
    if isinstance(value, numbers.Integral):
        return f"{value:,}"
    if value is None or value != value:
        return "-"
    if isinstance(value, numbers.Real):
        return f"{value:.1e}" if 0 < abs(float(value)) < 0.001 else f"{value:.3f}"
    return escape.terminal(str(value))


class Rows(NamedTuple):
    """A table whose rows are named."""

    levels: Sequence[str]  # what each part of a row's name is
    names: Sequence[tuple[Any, ...]]
    columns: Mapping[str, np.ndarray]
    footer: str = ""

    @classmethod
    def of_records(cls, levels: Sequence[str], records: Sequence[Mapping[str, Any]]) -> "Rows":
        """From dictionaries that have the same keys, of which `levels` name the row."""
        names = [tuple(record[level] for level in levels) for record in records]
        keys = [key for record in records[:1] for key in record if key not in levels]
        return cls(levels, names, {k: np.array([record[k] for record in records]) for k in keys})

    def frame(self) -> "pd.DataFrame":
        import pandas as pd

        index = None
        if self.levels:
            index = pd.MultiIndex.from_tuples(self.names, names=self.levels)
            index = index if len(self.levels) > 1 else index.get_level_values(0)
        return pd.DataFrame(dict(self.columns), index)

    def text(self) -> str:
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        sides = "<" * len(self.levels) + ">" * len(self.columns)
        lines = ["  ".join(map("{:{}{}}".format, row, sides, widths)) for row in cells]
        return "\n".join([*lines, *self._remarks()])

    def html(self) -> str:
        def line(cells: list[str], tag: str) -> str:
            return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

        head, *body = self._cells()
        lines = line(head, "th") + "".join(line(cells, "td") for cells in body)
        remarks = "".join(f"<p>{html.escape(remark)}</p>" for remark in self._remarks())
        # The class keeps a notebook from typesetting a name such as "$5 to $9".
        return f'<table class="tex2jax_ignore mathjax_ignore">{lines}</table>{remarks}'

    def _cells(self) -> list[list[str]]:
        headers = [*self.levels, *(_HEADERS.get(name, name) for name in self.columns)]
        body = [
            [*map(str, name), *(_cell(column[row]) for column in self.columns.values())]
            for row, name in enumerate(self.names[:_MOST_ROWS_SHOWN])
        ]
        return [list(map(escape.terminal, row)) for row in (headers, *body)]

    def _remarks(self) -> list[str]:
        hidden = len(self.names) - _MOST_ROWS_SHOWN
        more = f"{hidden:,} more row(s) are in to_frame()." * (hidden > 0)
        return [remark for remark in (more, self.footer) if remark]


def rows_by_group(
    columns: Mapping[str, Any],
    names: Names = (),
    counts: Any = None,
    axes: Sequence[str] | None = None,
) -> Rows:
    """A row for each position of arrays that have one shape.

    `axes` and `names` describe the last axes; any before them are those of a stack. A class or
    value that has no name and no example in `counts` is left out, since codes may have gaps.
    """
    arrays = {title: np.asarray(array) for title, array in columns.items()}
    (shape,) = {array.shape for array in arrays.values()}
    axes = _AXES.get(len(shape), ("class", "attribute")) if axes is None else axes
    stacked = len(shape) - len(axes)
    names = names if len(names) == len(axes) else ((),) * len(axes)

    levels: list[str] = []
    kept, parts = [], []
    stack = [(f"axis {axis}", ()) for axis in range(stacked)]
    for axis, (title, known) in enumerate([*stack, *zip(axes, names, strict=True)]):
        places = np.arange(shape[axis])
        if not known and counts is not None and title in ("class", "attribute"):
            places = np.unique(np.nonzero(np.asarray(counts))[axis])
        is_combined = bool(known) and isinstance(known[0], Combination)
        own: list[Any] = [known[place] if known else place for place in places.tolist()]
        levels += known[0].columns if is_combined else [title]
        parts.append([name.values if is_combined else (name,) for name in own])
        kept.append(places)
    row_names = [
        tuple(part for axis, i in enumerate(index) for part in parts[axis][i])
        for index in np.ndindex(*map(len, kept))
    ]
    return Rows(levels, row_names, {k: np.ravel(a[np.ix_(*kept)]) for k, a in arrays.items()})


class Tabular:
    """Shows a named tuple of arrays as a table. It must come first among a class's bases."""

    __slots__ = ()

    def to_frame(self) -> "pd.DataFrame":
        """The table that is printed, as a pandas DataFrame whose index names the groups."""
        return self._rows().frame()

    def __repr__(self) -> str:
        if (rows := self._rows_if_any()) is None:
            return super().__repr__()
        if rows.levels:
            return rows.text()
        fields = (f"{title}={_cell(column[0])}" for title, column in rows.columns.items())
        return f"{type(self).__name__}({', '.join(fields)})"

    def _repr_html_(self) -> str | None:
        rows = self._rows_if_any()
        return rows and rows.html()

    def _rows(self) -> Rows:
        raise NotImplementedError

    def _rows_if_any(self) -> Rows | None:
        """A pytree may hold anything: tracers, shapes, axes for `vmap`, or donated arrays."""
        fields: Any = self
        if not all(isinstance(f, jax.Array | np.ndarray | np.number | float) for f in fields):
            return None
        try:
            return self._rows()
        except (TypeError, ValueError, IndexError, RuntimeError):
            return None
