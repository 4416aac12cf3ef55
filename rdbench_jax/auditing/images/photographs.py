"""Lists a user's photographs with their classes, from a folder or a table as `custom` reads it."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from rdbench_jax import tables
from rdbench_jax._core.notes import note
from rdbench_jax.auditing.images.wording import with_flags
from rdbench_jax.data.images.class_folders import list_class_folders
from rdbench_jax.data.images.store import open_images
from rdbench_jax.data.splitting import named_parts
from rdbench_jax.data.tabular.labelling import find_column, read_labels, with_targets
from rdbench_jax.data.tabular.roles import USUAL, Roles, table_roles, unused_image_columns
from rdbench_jax.errors import UserError

MOST_MEGABYTES = 2_400  # of decoded photographs, which is 51,200 at 128 px
NO_PREDICTION = -1

_FLAGS = {"data.target": "--target", "data.path": "--images"}
_USUAL_TARGETS = ("y", "label")
_SKIPPING = ", or leave them out with --config.data.skip_damaged"


class Photographs(NamedTuple):
    folder: Path
    names: list[str]  # paths from the folder
    labels: np.ndarray  # [N]
    class_names: tuple[str, ...]
    target: str  # the column of classes, or "" for a folder
    parts: np.ndarray | None  # [N], if the user gave splits
    predicted: np.ndarray | None  # [N] classes or NO_PREDICTION, if the user gave predictions

    @property
    def paths(self) -> list[str]:
        folder = self.folder.resolve()
        return [os.path.join(folder, name) for name in self.names]

    def decode(self, side: int) -> np.ndarray:
        """uint8 [N, side, side, 3]."""
        try:
            (pixels,), _ = open_images(self.folder, [self.names], side, MOST_MEGABYTES)
        except UserError as error:
            raise UserError(str(error).replace(_SKIPPING, ", or remove them")) from error
        assert isinstance(pixels, np.ndarray)
        return pixels


def _roles(path: Path, target: str | None) -> Roles:
    if target is None:
        with tables.open_table(path) as table:
            target = next((t for t in _USUAL_TARGETS if find_column(t, table.names)), "y")
    data = USUAL | {"target": target, "attribute": "", "text": "", "ignore": "", "categorical": ""}
    roles = table_roles(path, data)
    found = roles.filename or unused_image_columns(path, data, roles)
    if len(found) != 1:
        raise UserError(
            f"{path} has {len(found) or 'no'} columns of image files. Call the one to audit "
            "'filename', or use --table for a table without photographs."
        )
    return roles._replace(filename=found)


def _read_predictions(cells: pd.Series, class_names: tuple[str, ...]) -> np.ndarray:
    codes, spellings = tables.categories(cells)
    classes = {tables.category_key(name): label for label, name in enumerate(class_names)}
    if strays := [word for word in spellings if tables.category_key(word) not in classes]:
        raise UserError(
            f"The predictions in {cells.name!r} include {strays[0][:40]!r}, which names no class. "
            "Give classes, not scores, written as in the target: "
            f"{', '.join(repr(name[:40]) for name in class_names[:5])}."
        )
    if not spellings:
        raise UserError(f"The column {cells.name!r} is empty. Fill it, or leave --predictions out.")
    if missing := np.count_nonzero(codes < 0):
        note(f"{missing:,} row(s) have no prediction in {cells.name!r}, and aren't audited.")
    # An empty cell's code, -1, takes the last entry.
    known = [*(classes[tables.category_key(word)] for word in spellings), NO_PREDICTION]
    return np.array(known)[codes]


def _read_table(
    path: Path, target: str | None, predictions: str | None, folder: Path
) -> tuple[pd.DataFrame, Roles]:
    roles = _roles(path, target)
    wanted = [roles.target, *roles.filename, *roles.split]
    if predictions is not None and find_column(predictions, wanted):
        raise UserError(f"The column {predictions!r} has another role. Change --predictions.")
    wanted += [] if predictions is None else [predictions]
    frame = with_targets(tables.read_table(path, wanted=wanted), roles.target)
    names = frame[roles.filename[0]].str.strip()
    if len(empty := np.flatnonzero(names == "")):
        raise UserError(f"{path}, row {frame.index[empty[0]] + 1:,} has no file name. Add it.")
    if not any((folder / name).exists() for name in names):
        raise UserError(
            f"The image {folder / names.iloc[0]} is missing, like all in the column "
            f"{names.name!r}. File names start from the table's folder, or from --image-dir."
        )
    return frame.assign(**{roles.filename[0]: names}), roles


def list_photographs(
    path: Path, target: str | None, predictions: str | None, image_dir: Path | None, side: int
) -> Photographs:
    """It opens no image. An attribute that the folders or the table may have is never read."""
    if not path.exists():
        raise UserError(f"There is no {path}. --images takes a folder of images, or a table.")
    with with_flags(_FLAGS):
        if path.is_dir():
            if target or predictions or image_dir:
                raise UserError(
                    f"{path} is a folder, whose subfolders name the classes. --target, "
                    "--predictions and --image-dir need a table that lists the files."
                )
            folder, frame = path, list_class_folders(path)
            roles = Roles("y", [], ["split"] * ("split" in frame), ["filename"], [])
        else:
            folder = image_dir or path.parent
            frame, roles = _read_table(path, target, predictions, folder)
        if len(frame) > (most := MOST_MEGABYTES * 2**20 // (3 * side**2)):
            raise UserError(
                f"{path} has {len(frame):,} photographs, and the limit at {side} px is {most:,}. "
                "List a random sample of them in a table."
            )
        labels, _, class_names, *_ = read_labels(frame, roles.target, [])
    if len(class_names) == 1:
        remedy = "Give each class its own subfolder" if path.is_dir() else "Choose another --target"
        raise UserError(
            f"{path} has only one class, {class_names[0][:40]!r}, and an audit needs at least two. "
            f"{remedy}."
        )
    return Photographs(
        folder,
        frame[roles.filename[0]].tolist(),
        labels,
        class_names,
        "" if path.is_dir() else roles.target,
        named_parts(frame[roles.split[0]]) if roles.split else None,
        None if predictions is None else _read_predictions(frame[predictions], class_names),
    )
