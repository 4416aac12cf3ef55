"""The user's photographs, and which of them the audit may learn from."""

import os
from pathlib import Path

import numpy as np

from rdbench_jax._core.notes import note
from rdbench_jax.data.copies import first_copies
from rdbench_jax.data.examples import Examples, find_layout, read_examples
from rdbench_jax.data.images.pixels import Framing
from rdbench_jax.data.images.store import open_images
from rdbench_jax.data.tabular.labelling import find_column
from rdbench_jax.errors import UserError

MOST_MEGABYTES = 2_400  # of decoded photographs, which is 51,200 at 128 px

_SKIPPING = ", or leave them out with --config.data.skip_damaged"


def list_photographs(
    path: Path, columns: dict[str, str], predictions: str | None, side: int
) -> Examples:
    """It opens no image. An attribute that the folders or the table may have is never read."""
    if not path.exists():
        raise UserError(f"There is no {path}. --images takes a folder of images, or a table.")
    if path.is_dir() and (columns or predictions):
        raise UserError(
            f"{path} is a folder, whose subfolders name the classes. --target, --predictions, "
            "--split and --image-dir need a table that lists the files."
        )
    asked = {**columns, "attribute": "", "text": ""}
    modality, _, roles = find_layout(path, asked)
    if modality != "image":
        raise UserError(
            f"{path} has no column of image files. Audit it with --table or --features."
        )
    if roles and find_column(predictions or "", [roles.target, *roles.filename, *roles.split]):
        raise UserError(f"The column {predictions!r} has another role. Change --predictions.")
    photographs = read_examples(path, asked, also=[predictions] if predictions else [])
    if len(photographs) > (most := MOST_MEGABYTES * 2**20 // (3 * side**2)):
        raise UserError(
            f"{path} has {len(photographs):,} photographs, and the limit at {side} px is "
            f"{most:,}. List a random sample of them in a table."
        )
    if len(names := photographs.labels.class_names) == 1:
        remedy = "Give each class its own subfolder" if path.is_dir() else "Choose another --target"
        raise UserError(
            f"{path} has only one class, {names[0][:40]!r}, and an audit needs at least two. "
            f"{remedy}."
        )
    return photographs


def full_paths(photographs: Examples) -> list[str]:
    folder = photographs.folder.resolve()
    return [os.path.join(folder, name) for name in photographs.inputs]


def decode(photographs: Examples, side: int) -> np.ndarray:
    """uint8 [N, side, side, 3]."""
    folder, names = photographs.folder, photographs.inputs.tolist()
    try:
        (pixels,), _ = open_images(
            folder, [names], Framing(side, white=photographs.white), MOST_MEGABYTES
        )
    except UserError as error:
        raise UserError(str(error).replace(_SKIPPING, ", or remove them")) from error
    assert isinstance(pixels, np.ndarray)
    return pixels


def describe_copies(photographs: Examples) -> str:
    return f"{photographs.describe_torn()} They are left out of the search."


def without_copies(photographs: Examples, rows: np.ndarray) -> np.ndarray:
    """A copy would be predicted from its original, and count as fresh evidence in a test."""
    if torn := photographs.in_several_classes:
        note(describe_copies(photographs))
        rows = np.setdiff1d(rows, np.concatenate(torn))
    is_first = first_copies(photographs.copies[rows]) == np.arange(len(rows))
    if copies := np.count_nonzero(~is_first):
        note(f"{copies:,} photograph(s) are copies of others, and are audited only once.")
    return rows[is_first]
