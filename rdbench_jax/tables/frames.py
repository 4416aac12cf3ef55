"""pandas DataFrames. Missing values become empty cells, and the index is ignored."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa

from rdbench_jax.errors import UserError
from rdbench_jax.tables.header import count_found
from rdbench_jax.tables.parquet import as_text, is_plain
from rdbench_jax.tables.source import CELLS_PER_BATCH, Source

FRAME = Path("the DataFrame")  # stands in for a file in messages


def _holds_containers(column: pd.Series) -> bool:
    return column.dtype == object and any(map(pd.api.types.is_list_like, column.dropna()[:100]))


def _cells(column: pd.Series) -> pa.Array:
    """Spelt as in a Parquet file. Intervals and mixed types are spelt as Python prints them."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes, names = column.cat.codes.to_numpy(), _cells(pd.Series(column.cat.categories))
        return names.take(pa.array(codes, mask=codes < 0)).fill_null("")
    with contextlib.suppress(pa.ArrowException, OverflowError, TypeError):
        cells = pa.chunked_array(pa.array(column)).combine_chunks()
        cells = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
        if is_plain(cells.type) and not pa.types.is_duration(cells.type):
            return as_text(cells)
    pairs = zip(column, column.isna(), strict=True)
    return pa.array(["" if is_missing else str(cell) for cell, is_missing in pairs], pa.string())


@contextlib.contextmanager
def open_frame(
    frame: pd.DataFrame, wanted: Sequence[str], names: Sequence[str] | None, only_wanted: bool
) -> Iterator[Source]:
    if names:
        raise UserError("A DataFrame names its own columns, so it takes no list of names.")
    columns = [(str(name), column.reset_index(drop=True)) for name, column in frame.items()]
    asked = [(name, column) for name, column in columns if count_found([name], wanted)]
    if nested := [name for name, column in asked if _holds_containers(column)]:
        raise UserError(f"The column {nested[0]!r} holds lists or records.")
    if only_wanted and count_found([name for name, _ in asked], wanted) == len(set(wanted)):
        columns = asked
    if nested := [name for name, column in columns if _holds_containers(column)]:
        logging.getLogger(__name__).warning(
            f"Note: left out {len(nested)} column(s) of lists or records: {nested[:5]}."
        )
    columns = [(name, column) for name, column in columns if name not in nested]
    size = max(CELLS_PER_BATCH // max(len(columns), 1), 1)
    batches = (
        [_cells(column.iloc[start : start + size]) for _, column in columns]
        for start in range(0, len(frame), size)
    )
    yield Source([name for name, _ in columns], batches)
