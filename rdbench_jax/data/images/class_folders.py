"""Lists a folder of images, [SPLIT/]CLASS/[ATTRIBUTE/]FILE, as a table."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from rdbench_jax._core.notes import note
from rdbench_jax.data.images.decoding import list_images
from rdbench_jax.data.splitting import SPLIT_NAMES, TRAIN, part_named
from rdbench_jax.errors import UserError

if TYPE_CHECKING:
    import pandas as pd

_DEEPEST = 8  # which also ends a loop of links
_FORM = "Lay the images out as [SPLIT/]CLASS/[ATTRIBUTE/]FILE, or list them in a table."


def _subfolders(folder: Path) -> list[Path]:
    visible = (path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))
    return sorted(path for path in visible if path.is_dir())


def images_under(folder: Path, depth: int = 0) -> Iterator[Path]:
    """A folder's own images by name, and then those of each subfolder."""
    if depth > _DEEPEST:
        raise UserError(f"{folder} is more than {_DEEPEST} folders deep. {_FORM}")
    yield from (folder / name for name in list_images(folder))
    for subfolder in _subfolders(folder):
        yield from images_under(subfolder, depth + 1)


def _part_within(name: str) -> int | None:
    """The split that one word of a folder's name gives, as in `seg_train`."""
    parts = {part_named(word, numbers=False) for word in re.split(r"[\W_]+", name)} - {None}
    return parts.pop() if len(parts) == 1 else None


def _split_folders(root: Path) -> dict[Path, int]:
    folders = _subfolders(root)
    # Folders named 0, 1 and 2 are classes, and so is a lone `train_station`.
    named = {f: part for f in folders if (part := part_named(f.name, numbers=False)) is not None}
    hinted = {f: part for f in folders if (part := _part_within(f.name)) is not None}
    splits = hinted if len({*hinted.values()}) > 1 else named
    # A class may be called "train" too, but then it holds images and no folders of them.
    if not any(part == TRAIN and _subfolders(folder) for folder, part in splits.items()):
        if len(named) > 1:
            raise UserError(f"{root} has no folder train with a folder for each class. {_FORM}")
        return {}
    for other in folders:
        if other not in splits and any(images_under(other)):
            raise UserError(f"{other} holds images, but isn't train, val or test. Move it away.")
    # Unpacking an archive into a folder of its own name nests the two.
    return {
        folder / folder.name if _subfolders(folder) == [folder / folder.name] else folder: part
        for folder, part in splits.items()
    }


def list_class_folders(root: Path) -> "pd.DataFrame":
    """The columns `filename` and `y`, with `split` and `a` if the folders give them."""
    import pandas as pd

    splits, rows = _split_folders(root), []
    for base, part in (splits or {root: TRAIN}).items():
        for path in images_under(base):
            folders = path.relative_to(base).parts[:-1]
            if not folders:
                raise UserError(f"The image {path} is in no class's folder. {_FORM}")
            rows.append((str(path.relative_to(root)), SPLIT_NAMES[part], *(*folders, "")[:2]))
    if not rows:
        raise UserError(f"There are no images in {root}. {_FORM} data.path names either.")
    if splits and (loose := list_images(root)):
        note(f"left out {len(loose):,} image(s) beside the splits' folders.")
    frame = pd.DataFrame(rows, columns=["filename", "split", "y", "a"])
    classes = frame["y"].str.strip().str.casefold()
    if len(strays := frame[~classes.isin(classes[frame["split"] == SPLIT_NAMES[TRAIN]])]):
        name, _, label, _ = strays.iloc[0]
        raise UserError(
            f"{name} is in no class's folder, since {label[:40]!r} has no training example. Move "
            f"images without a class away, or correct the name. {_FORM}"
        )
    return frame[
        [name for name in frame if (frame[name] != "").any() and (splits or name != "split")]
    ]
