"""Reads the inputs that a finished model is to classify, in order and a few at a time."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from rdbench_jax.data.examples import first_rows
from rdbench_jax.data.features.examples import FeatureEncoder
from rdbench_jax.data.features.file import as_word
from rdbench_jax.data.features.stream import is_features_file, open_features
from rdbench_jax.data.images.class_folders import images_under
from rdbench_jax.data.images.decoding import is_image_name
from rdbench_jax.data.images.encoder import PhotoEncoder
from rdbench_jax.data.roles import column_for
from rdbench_jax.data.tabular.labelling import find_column
from rdbench_jax.data.tabular.rows import TableEncoder
from rdbench_jax.data.text.texts import TextEncoder
from rdbench_jax.errors import UserError

if TYPE_CHECKING:
    import pandas as pd

_EXAMPLES = 256  # images or texts at a time
_MOST_ROWS, _MOST_NUMBERS = 16_384, 2**22  # of a table or of features, at a time


class Piece(NamedTuple):
    inputs: Any  # as the model's encoder takes them, but None for a row that names no image
    shown: Mapping[str, Sequence[str]]  # columns that tell the rows apart


class Reading(NamedTuple):
    """How to read a table, where it isn't laid out as in training."""

    columns: Sequence[str] = ()  # of the image files or the texts
    images: str | None = None  # where the file names start
    keep: Sequence[str] = ()  # further columns to show


def _rows_at_a_time(width: int) -> int:
    return min(_MOST_ROWS, 2 ** max(_MOST_NUMBERS // width, 1).bit_length() // 2)


def _frames(path: Path, wanted: Sequence[str], rows: int) -> Iterator["pd.DataFrame"]:
    import pyarrow as pa

    from rdbench_jax.tables import open_table

    wanted = list(dict.fromkeys(wanted))
    with open_table(path, wanted=wanted, only_wanted=True, keep_empty=True) as table:
        for batch in table.batches:
            arrow = pa.table(batch, names=table.names).select(wanted)
            yield from (arrow.slice(row, rows).to_pandas() for row in range(0, len(arrow), rows))


def _shown(frame: "pd.DataFrame", columns: Sequence[str]) -> dict[str, list[str]]:
    return {name: frame[name].tolist() for name in columns}


def _image_files(path: Path) -> Iterator[Piece]:
    folder, files = (path, images_under(path)) if path.is_dir() else (path.parent, iter([path]))
    if not (some := list(itertools.islice(files, _EXAMPLES))):
        raise UserError(f"There are no images in {path}.")
    while some:
        yield Piece(some, {"filename": [str(file.relative_to(folder)) for file in some]})
        some = list(itertools.islice(files, _EXAMPLES))


def _listed_images(path: Path, data: Mapping[str, Any], reading: Reading) -> Iterator[Piece]:
    columns, folder = reading.columns, None
    if not columns:
        sample = first_rows(path)
        columns = [find_column(data.get("filename", ""), sample) or column_for("filename", sample)]
    if len(columns) != 1:
        raise UserError("This model reads one image at a time. Give --columns one name.")
    places = [path.parent, path.parent / Path(data.get("images", "")).expanduser()]
    places = places if reading.images is None else [Path(reading.images).expanduser()]
    for frame in _frames(path, [*columns, *reading.keep], _EXAMPLES):
        names = frame[columns[0]].str.strip().tolist()
        folder = folder or next((p for p in places if any((p / n).is_file() for n in names)), None)
        if not (folder or any(names)):
            raise UserError(f"The column {columns[0]!r} of {path} names no image. Check --columns.")
        if not folder:
            raise UserError(
                f"The image {places[0] / names[0]} is missing, like those after it. File names "
                "start from the table's folder, or from --images=FOLDER."
            )
        files = [folder / name if name else None for name in names]
        yield Piece(files, _shown(frame, [*columns, *reading.keep]))


def _texts(path: Path, encoder: TextEncoder, reading: Reading) -> Iterator[Piece]:
    columns = list(reading.columns or encoder.columns or ["text"])
    pairs = len(columns) == 2 if encoder.pairs is None else encoder.pairs
    if len(columns) != 1 + pairs:
        needed = "pairs of texts. Give --columns two" if pairs else "texts. Give --columns one"
        raise UserError(f"This model reads {needed} of the table's columns.")
    for frame in _frames(path, [*columns, *reading.keep], _EXAMPLES):
        texts = frame[columns if pairs else columns[0]].to_numpy(object)
        yield Piece(texts, _shown(frame, [*columns, *reading.keep]))


def _table_rows(path: Path, encoder: TableEncoder, reading: Reading) -> Iterator[Piece]:
    columns = [encoding.column for encoding in encoder.columns]
    rows = _rows_at_a_time(sum(len(encoding.names()) for encoding in encoder.columns))
    for frame in _frames(path, [*columns, *reading.keep], rows):
        yield Piece(frame, _shown(frame, reading.keep))


def _features(path: Path) -> Iterator[Piece]:
    with open_features(path) as (features, names):
        rows = _rows_at_a_time(features.shape[1])
        words = names.pieces(rows) if names else None
        for piece in features.pieces(rows):
            yield Piece(piece, {"name": list(map(as_word, next(words).flat))} if words else {})


def read_inputs(
    path: Path, encoder: object, data: Mapping[str, Any], reading: Reading
) -> Iterator[Piece]:
    """`encoder` is the model's, and `data` that section of its config."""
    if not path.exists():
        raise UserError(f"There is no {path}.")
    is_images, is_features = path.is_dir() or is_image_name(path.name), is_features_file(path)
    if (is_images or is_features) and reading != Reading():
        raise UserError(f"--columns, --images and --keep are for tables, and {path} is none.")
    if isinstance(encoder, PhotoEncoder):
        if not is_features:
            return _image_files(path) if is_images else _listed_images(path, data, reading)
        needed = "images: a folder of them, or a table of their file names"
    elif isinstance(encoder, FeatureEncoder):
        if is_features:
            return _features(path)
        needed = "features, in a .npz or .npy file"
    elif isinstance(encoder, TextEncoder):
        if not (is_images or is_features):
            return _texts(path, encoder, reading)
        needed = "a table with a column of texts"
    elif isinstance(encoder, TableEncoder):
        if not (is_images or is_features):
            return _table_rows(path, encoder, reading)
        needed = "a table with the columns that it was trained on"
    else:
        needed = f"only what the code of the data set {data['name']} prepares, in Python"
    raise UserError(f"This model can't read {path}. It reads {needed}.")
