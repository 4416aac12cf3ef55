"""What the reader of each format returns, and the limits on its size."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from rdbench_jax.errors import UserError

MOST_COLUMNS = 5_000
MOST_CELLS = 500_000_000
MOST_MEGABYTES = 4_000
CELLS_PER_BATCH = 1_000_000

Batch = list[pa.Array]  # columns of strings, without nulls


class Source(NamedTuple):
    header: list[str]
    batches: Iterator[Batch]


def check_limit(path: Path, amount: float, limit: int, unit: str) -> None:
    if amount > limit:
        raise UserError(
            f"{path} has more than {limit:,} {unit}, which is the limit. "
            "Save a copy with fewer rows or columns."
        )


def is_blank(row: Sequence[str]) -> bool:
    return not any(map(str.strip, row))


def to_batch(rows: Sequence[Sequence[str]], width: int) -> Batch:
    cells = pa.array([cell for row in rows for cell in row], pa.string())
    starts = pa.array(range(0, len(cells), width), pa.int64()).to_numpy()
    return [cells.take(starts + column) for column in range(width)]
