"""Results as tables in a notebook."""

import html
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np


def html_table(headers: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    def cell(value: Any) -> str:
        if isinstance(value, str):
            return html.escape(value)
        if np.issubdtype(type(value), np.integer):
            return f"{value:,}"
        return "-" if np.isnan(value) else f"{value:.3f}"

    head = "".join(f"<th>{cell(header)}</th>" for header in headers)
    body = "".join(f"<tr>{''.join(f'<td>{cell(v)}</td>' for v in row)}</tr>" for row in rows)
    # The class keeps a notebook from typesetting a name such as "$5 to $9".
    return f'<table class="tex2jax_ignore mathjax_ignore"><tr>{head}</tr>{body}</table>'


def table_of_arrays(columns: dict[str, Any], names: Sequence[Sequence[str]] = ()) -> str:
    """A row for each position of arrays that have one shape; `names` name each axis' positions."""
    arrays = [np.asarray(array) for array in columns.values()]
    axes = {1: ["Group"], 2: ["Class", "Attribute"]}.get(arrays[0].ndim, [""] * arrays[0].ndim)
    names = names or [()] * len(axes)

    def row(index: tuple[int, ...]) -> list[Any]:
        place = [known[i] if known else str(i) for i, known in zip(index, names, strict=True)]
        return [*place, *(array[index] for array in arrays)]

    return html_table([*axes, *columns], map(row, np.ndindex(arrays[0].shape)))
