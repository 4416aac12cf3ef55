"""Lists a folder of images, [SPLIT/]CLASS/[ATTRIBUTE/]FILE, as a table."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from rdbench_jax._core.notes import note
from rdbench_jax.data.images.decoding import list_images
from rdbench_jax.data.splitting import PARTS_BY_NAME, TRAIN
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


def _split_folders(root: Path) -> list[Path]:
    folders = _subfolders(root)
    # Folders named 0, 1 and 2 are classes.
    parts = {f: PARTS_BY_NAME.get(f.name.lower()) for f in folders if not f.name.isdecimal()}
    splits = [folder for folder, part in parts.items() if part is not None]
    # A class may be called "train" too, but then it holds images and no folders of them.
    if not any(parts[split] == TRAIN and _subfolders(split) for split in splits):
        if len(splits) > 1:
            raise UserError(f"{root} has no folder train with a folder for each class. {_FORM}")
        return []
    for other in folders:
        if other not in splits and any(images_under(other)):
            raise UserError(f"{other} holds images, but isn't train, val or test. Move it away.")
    return splits


def list_class_folders(root: Path) -> "pd.DataFrame":
    """The columns `filename` and `y`, with `split` and `a` if the folders give them."""
    import pandas as pd

    splits, rows = _split_folders(root), []
    for base in splits or [root]:
        for path in images_under(base):
            folders = path.relative_to(base).parts[:-1]
            if not folders:
                raise UserError(f"The image {path} is in no class's folder. {_FORM}")
            rows.append((str(path.relative_to(root)), base.name, *(*folders, "")[:2]))
    if not rows:
        raise UserError(f"There are no images in {root}. {_FORM} data.path names either.")
    if splits and (loose := list_images(root)):
        note(f"left out {len(loose):,} image(s) beside the splits' folders.")
    frame = pd.DataFrame(rows, columns=["filename", "split", "y", "a"])
    absent = ["split"] * (not splits) + ["a"] * bool((frame["a"] == "").all())
    return frame.drop(columns=absent)
