"""Parquet files. Nulls and NaN become empty cells."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rdbench_jax.errors import UserError
from rdbench_jax.tables.header import count_found
from rdbench_jax.tables.source import (
    CELLS_PER_BATCH,
    MOST_CELLS,
    MOST_MEGABYTES,
    Batch,
    Source,
    check_limit,
)

_MOST_BATCH_MEGABYTES = 500


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise UserError(
            f"{path} is a damaged or incomplete Parquet file. Copy or write it again."
        ) from error


def is_plain(kind: pa.DataType) -> bool:
    is_binary = kind in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(kind)
    return not (is_binary or pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType))


def _expanded_bytes(column: pa.Array) -> int:
    if pa.types.is_dictionary(column.type):
        lengths = pc.binary_length(column.dictionary.cast(pa.large_string()))
        return pc.sum(lengths.take(column.indices), min_count=0).as_py()
    return column.nbytes


def as_text(column: pa.Array) -> pa.Array:
    if pa.types.is_floating(column.type):
        column = column.cast(pa.float32()) if column.type == pa.float16() else column
        column = pc.if_else(pc.is_nan(column), None, column)
    elif pa.types.is_boolean(column.type):
        column = pc.if_else(column, "True", "False")
    return column.cast(pa.string()).fill_null("")


def _batches(path: Path, file: Any, header: list[str]) -> Iterator[Batch]:
    rows = min(CELLS_PER_BATCH // len(header), 65_536)
    with _reading(path):
        for batch in file.iter_batches(rows, columns=header, use_threads=False):
            size = sum(map(_expanded_bytes, batch.columns))
            check_limit(path, size / 1e6, _MOST_BATCH_MEGABYTES, f"MB in {rows:,} rows")
            yield [as_text(column) for column in batch.columns]


@contextlib.contextmanager
def open_parquet(path: Path, wanted: Sequence[str], only_wanted: bool) -> Iterator[Source]:
    import pyarrow.parquet as pq

    with _reading(path), pq.ParquetFile(path) as file:
        schema, metadata = file.schema_arrow, file.metadata
    fields = [field for field in schema if count_found([field.name], wanted)]
    if nested := [field.name for field in fields if not is_plain(field.type)]:
        raise UserError(f"{path}: the column {nested[0]!r} holds lists, records or bytes.")
    if not only_wanted or count_found(schema.names, wanted) < len(set(wanted)):
        fields = list(schema)
    header = [field.name for field in fields if is_plain(field.type)]
    if not header or len(set(header)) < len(header):
        raise UserError(f"{path} needs columns of text or numbers, each with its own name.")
    if nested := [field.name for field in fields if not is_plain(field.type)]:
        logging.getLogger(__name__).warning(
            f"Note: left out {len(nested)} column(s) of lists, records or bytes: {nested[:5]}."
        )
    check_limit(path, metadata.num_rows * len(header), MOST_CELLS, "cells")
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    size = sum(group.total_byte_size for group in groups)
    check_limit(path, size / 1e6, MOST_MEGABYTES, "MB once decompressed")
    # As dictionaries, long repeated strings can be measured before they are expanded.
    texts = [field.name for field in fields if field.type in (pa.string(), pa.large_string())]
    with pq.ParquetFile(path, read_dictionary=texts, buffer_size=2**16, pre_buffer=False) as file:
        yield Source(header, _batches(path, file, header))
