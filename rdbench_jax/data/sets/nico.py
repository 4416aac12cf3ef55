"""NICO: animals or vehicles in labelled contexts, some of which a class has only at test time.

Training sees seven of a class's ten contexts, thinned to a long tail. Wang et al. (2021) fixed the
split and the contexts for the debiasing form. For the original release they are our choice.
"""

import json
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from rdbench_jax._core import ranges
from rdbench_jax._core.fields import Field
from rdbench_jax._core.notes import note
from rdbench_jax.data.dataset import Dataset, Source, incomplete_data
from rdbench_jax.data.images.photos import Photos, locate, photo_dataset, photo_settings, photos_in
from rdbench_jax.data.splitting import hold_out
from rdbench_jax.errors import UserError

_LAYOUT = """\
  DIR/nico/multi_classification/{train,val,test}/LABEL_CONTEXT_INDEX.jpg
  DIR/nico/label_file/{Animal,Context}_name2label.json
(the debiasing form, from https://github.com/Wangt-CN/CaaM), or the original release:
  DIR/nico/Animal/CONCEPT/CONTEXT/*.jpg"""
_FOLDERS = ("nico", "NICO", "nico/NICO", "NICO/NICO")
# Each animal's training contexts in the debiasing form, from the head of the tail to its end.
_TRAINING_CONTEXTS = {
    "bear": "in_forest black brown eating_grass in_water lying on_snow",
    "bird": "on_ground in_hand on_branch flying eating on_grass standing",
    "cat": "on_snow at_home in_street walking in_river in_cage eating",
    "cow": "in_river lying standing eating in_forest on_grass on_snow",
    "dog": "on_grass in_water in_cage eating on_beach lying running",
    "elephant": "in_zoo in_circus in_forest in_river eating standing on_grass",
    "horse": "on_beach aside_people running lying on_grass on_snow in_forest",
    "monkey": "sitting walking in_water on_snow in_forest eating on_grass",
    "rat": "at_home in_hole in_cage in_forest in_water on_grass eating",
    "sheep": "eating on_road walking on_snow on_grass lying in_forest",
}
_SEEN_SHARE, _TEST_SHARE, _VALIDATION_SHARE = 0.7, 0.2, 0.125  # the last of what test leaves


class _Listing(NamedTuple):
    photos: Photos
    classes: tuple[str, ...]
    contexts: tuple[str, ...]


def _settings(bias: str) -> dict[str, Any]:
    return photo_settings(bias) | {
        "superclass": Field("animal", "The part to use.", ranges.one_of("animal", "vehicle")),
        "tail_share": Field(
            0.02, "The size of a class's last training context, beside its first.", ranges.UP_TO_ONE
        ),
    }


def _number(rows: Sequence[tuple[str, str, str]]) -> _Listing:
    """Numbers the classes and contexts of (file, class, context) rows."""
    names, *columns = zip(*rows, strict=True)
    (classes, labels), (contexts, attributes) = (
        np.unique([re.sub(r"\s+", "_", name.lower()) for name in column], return_inverse=True)
        for column in columns
    )
    photos = Photos(np.array(names), labels, attributes)
    return _Listing(photos, tuple(classes.tolist()), tuple(contexts.tolist()))


def _long_tail(train: Photos, ranked: Sequence[Sequence[int]], tail_share: float) -> Photos:
    """Keeps each class's `ranked` contexts, at shares that fall geometrically to `tail_share`."""
    kept = np.zeros(len(train.labels), bool)
    for label, contexts in enumerate(ranked):
        for rank, context in enumerate(contexts):
            members = np.flatnonzero((train.labels == label) & (train.attributes == context))
            count = max(int(len(members) * tail_share ** (rank / max(len(contexts) - 1, 1))), 1)
            kept[np.random.RandomState(0).permutation(members)[:count]] = True
    return train.take(kept)


def _read_names(folder: Path, kind: str) -> dict[str, str] | None:
    """What the numbers in the file names stand for, if the table of them is at hand."""
    places = (folder.parent / "label_file", folder.parent, folder.parent.parent, folder)
    for path in (place / f"{kind}_name2label.json" for place in places):
        if path.is_file():
            try:
                return {str(int(n)): name for name, n in json.loads(path.read_bytes()).items()}
            except (ValueError, TypeError, AttributeError) as error:
                raise UserError(
                    f"{path} is damaged: it must map names to numbers. Download it again."
                ) from error
    return None


def _debiasing_form(folder: Path, tail_share: float) -> tuple[_Listing, list[Photos], str]:
    animals, places = _read_names(folder, "Animal"), _read_names(folder, "Context")
    rows, parts = [], []
    for part, split in enumerate(("train", "val", "test")):
        for name in photos_in(folder / split, "NICO", _LAYOUT):
            found = re.fullmatch(r"([^_]+)_(.+)_\d+\.\w+", name)
            label, context = found.groups() if found else (None, None)
            if found and animals and places:
                label, context = animals.get(found[1]), places.get(found[2])
            if not label or not context:
                raise UserError(
                    f"{folder / split / name} isn't named LABEL_CONTEXT_INDEX.jpg with a known "
                    "label and context. Rename or remove it."
                )
            rows.append((f"{split}/{name}", label, context))
            parts.append(part)
    listing = _number(rows)
    train, validation, test = (listing.photos.take(np.equal(parts, part)) for part in range(3))
    if not (animals and places):
        note(
            "without label_file/Animal_name2label.json and Context_name2label.json beside "
            f"{folder}, the published training contexts can't be picked out. All of train/ is "
            "used, whatever data.tail_share is. Figures aren't comparable with published ones."
        )
        return listing, [train, validation, test], "all of the training folder"
    ranked = []
    for animal in listing.classes:
        wanted = _TRAINING_CONTEXTS.get(animal, "").split()
        if not wanted or not set(wanted) <= set(listing.contexts):
            raise UserError(
                f"{folder} and its name2label.json files lack the published training contexts of "
                f"{animal!r} ({', '.join(wanted) or 'it has none'}). Download them again."
            )
        ranked.append([listing.contexts.index(context) for context in wanted])
    return listing, [_long_tail(train, ranked, tail_share), validation, test], "published split"


def _subfolders(folder: Path) -> list[Path]:
    return sorted(p for p in folder.iterdir() if p.is_dir() and not p.name.startswith((".", "__")))


def _original_release(folder: Path, tail_share: float) -> tuple[_Listing, list[Photos], str]:
    rows = [
        (f"{concept.name}/{context.name}/{name}", concept.name, context.name)
        for concept in _subfolders(folder)
        for context in _subfolders(concept)
        for name in photos_in(context, "NICO", _LAYOUT)
    ]
    if not rows:
        raise incomplete_data(
            f"NICO is incomplete: {folder} has no CONCEPT/CONTEXT folders.", _LAYOUT
        )
    listing = _number(rows)
    groups = listing.photos.labels * len(listing.contexts) + listing.photos.attributes
    in_test = hold_out(groups, _TEST_SHARE)
    rest, in_validation = (
        listing.photos.take(~in_test),
        hold_out(groups[~in_test], _VALIDATION_SHARE),
    )
    train = rest.take(~in_validation)
    ranked = []
    for label in range(len(listing.classes)):
        sizes = np.bincount(train.attributes[train.labels == label])
        seen = max(math.floor(round(_SEEN_SHARE * np.count_nonzero(sizes), 6)), 1)
        ranked.append(np.argsort(-sizes, kind="stable")[:seen].tolist())
    splits = [
        _long_tail(train, ranked, tail_share),
        rest.take(in_validation),
        listing.photos.take(in_test),
    ]
    return listing, splits, "our split of the original release"


def load(config: ConfigDict) -> Dataset:
    superclass = config.data.superclass
    names = ["multi_classification"] if superclass == "animal" else []
    names += [name + s for name in (superclass.title(), superclass) for s in ("", "s")]
    places = [f"{folder}/{name}" for name in names for folder in _FOLDERS]
    folder = locate(config, "NICO", places, _LAYOUT)
    read = _debiasing_form if folder.name == "multi_classification" else _original_release
    listing, splits, protocol = read(folder, config.data.tail_share)
    return photo_dataset(
        config,
        folder,
        splits,
        task=f"{superclass} against context, {protocol}",
        class_names=listing.classes,
        attribute_names=listing.contexts,
    )


SOURCE = Source(load, _settings)
