"""Waterbirds: land and water birds, pasted on land and water backgrounds."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from ml_collections import ConfigDict

from rdbench_jax.data.dataset import Dataset, Source, incomplete_data, note_unofficial_counts
from rdbench_jax.data.images.photos import SQUASH, Photos, locate, photo_dataset, photo_settings
from rdbench_jax.errors import UserError

if TYPE_CHECKING:
    import pandas as pd

_IMAGES = "waterbird_complete95_forest2water2"
_LAYOUT = f"""\
  DIR/waterbirds/{_IMAGES}/metadata.csv
  DIR/waterbirds/{_IMAGES}/001.Black_footed_Albatross/ ...
Unpack https://nlp.stanford.edu/data/dro/{_IMAGES}.tar.gz in DIR/waterbirds.
SubpopBench's DIR/waterbirds/metadata_waterbirds.csv can stand in for metadata.csv."""
_TABLES = [
    f"{folder}/{table}"
    for table in ("metadata.csv", "metadata_waterbirds.csv")
    for folder in (f"waterbirds/{_IMAGES}", _IMAGES, "waterbirds", "waterbirds_v1.0")
]
# The columns for the file and for the background.
_COLUMNS = {"metadata.csv": ("img_filename", "place"), "metadata_waterbirds.csv": ("filename", "a")}
_OFFICIAL_COUNTS = [
    [[3498, 184], [56, 1057]],
    [[467, 466], [133, 133]],
    [[2255, 2255], [642, 642]],
]
_CROP = 224 / 256


def _codes(path: Path, column: "pd.Series", names: "pd.Series", count: int) -> np.ndarray:
    from rdbench_jax.tables import numbers

    try:
        codes = numbers(column)
    except UserError as error:
        raise UserError(f"{path}: {error}") from error
    for row in np.flatnonzero(~np.isin(codes, range(count)))[:1]:
        raise UserError(
            f"{path} has {column.name}={column.iloc[row]!r} for {names.iloc[row]!r}. "
            f"It must be a whole number from 0 to {count - 1}."
        )
    return codes.astype(np.int32)


def read_splits(path: Path) -> list[Photos]:
    """The training, validation and test rows of either form of the table."""
    from rdbench_jax.tables import read_table

    file_column, place_column = _COLUMNS[path.name]
    table = read_table(path, wanted=(file_column, "y", place_column, "split"))
    names = table[file_column].str.strip()
    if (names == "").any():
        raise UserError(f"{path} has a row without {file_column}. Fill it in or remove it.")
    for name in names[names.duplicated()]:
        raise UserError(f"{path} lists {name!r} twice. Keep one row for each image.")
    labels, places, splits = (
        _codes(path, table[column], names, count)
        for column, count in (("y", 2), (place_column, 2), ("split", 3))
    )
    photos = Photos(names.to_numpy(str), labels, places)
    # Sorted, so that the table's order doesn't change a run.
    order = np.argsort(photos.names)
    return [photos.take(order[splits[order] == split]) for split in range(3)]


def load(config: ConfigDict) -> Dataset:
    path = locate(config, "Waterbirds", _TABLES, _LAYOUT)
    splits = read_splits(path)
    folder = path.parent / _IMAGES if (path.parent / _IMAGES).is_dir() else path.parent
    if not any((folder / name).is_file() for split in splits for name in split.names):
        raise incomplete_data(f"None of the images that {path} lists is in {folder}.", _LAYOUT)
    dataset = photo_dataset(
        config,
        folder,
        splits,
        task="bird against background",
        crop=_CROP,
        class_names=("landbird", "waterbird"),
        attribute_names=("land", "water"),
        debiased_validation=True,
    )
    note_unofficial_counts(dataset, "Waterbirds", _OFFICIAL_COUNTS)
    return dataset


SOURCE = Source(load, lambda bias: photo_settings(bias) | {"squash": SQUASH.at(True)})
