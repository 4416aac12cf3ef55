"""CelebA's text files: a count, the names, then rows split by runs of spaces."""

import contextlib
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from rdbench_jax.errors import UserError
from rdbench_jax.tables.source import CELLS_PER_BATCH, Batch, Source, to_batch

_NAMES = ("list_attr_celeba.txt", "list_eval_partition.txt")
# No name or value holds a separator or a quote, so one pattern reads them however they were saved.
_CELL = re.compile(r'[^\s,;|"]+')
_ROW = re.compile(rb"^[^\s,;]+\.(jpe?g|png)( +-?\d)+ *\r?$", re.MULTILINE | re.IGNORECASE)
_IMAGE = re.compile(r".+\.(jpe?g|png)", re.IGNORECASE)
_IMAGE_COLUMN = re.compile("^(image|img|file|name$|id$|path$)", re.IGNORECASE)

_Lines = Iterator[tuple[int, list[str]]]


def is_celeba(path: Path, start: bytes) -> bool:
    if path.name in _NAMES:
        return True
    row = _ROW.search(start)
    return row is not None and not re.search(rb'[,;\t"]', start[row.start() :])


def _batches(path: Path, lines: _Lines, width: int, announced: int | None) -> Iterator[Batch]:
    total = 0
    while block := list(itertools.islice(lines, CELLS_PER_BATCH // width)):
        for number, cells in block:
            if len(cells) != width:
                raise UserError(
                    f"{path}, line {number:,} has {len(cells)} cell(s), but the table has {width} "
                    "columns. Correct the line or, if the file is cut short, download it again."
                )
        total += len(block)
        yield to_batch([cells for _, cells in block], width)
    if announced not in (None, total):
        raise UserError(
            f"{path} announces {announced:,} images but lists {total:,}. Download it again or, "
            "if you cut it on purpose, correct the count."
        )


@contextlib.contextmanager
def open_celeba(path: Path, names: list[str] | None) -> Iterator[Source]:
    with path.open(encoding="utf-8-sig") as file:
        lines = (line for line in enumerate(map(_CELL.findall, file), 1) if line[1])
        announced, header = None, []
        for first in lines:
            cells = first[1]
            if _IMAGE.fullmatch(cells[0]):
                break
            if len(cells) == 1 and cells[0].isdecimal():
                announced = int(cells[0])
            else:
                header = cells
        else:
            raise UserError(f"{path} lists no image, such as 000001.jpg. Download it again.")
        if not (header or names):
            raise UserError(f"{path} has no line with the columns' names. Add one.")
        if names or not _IMAGE_COLUMN.search(header[0]):
            header = names or ["image_id", *header]
        rows = itertools.chain([first], lines)
        yield Source(header, _batches(path, rows, len(header), announced))
