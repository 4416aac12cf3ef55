"""The one way in for a user's folder of images, table or features file.

`read_examples` gives examples with classes, attributes, splits and copies. What it is `asked` has
the names of the fields of `config.data`, and a role that isn't asked for is found.
Commands that stream a table too large for memory use its parts: `first_rows`, `roles`, `splitting`.
"""

import dataclasses
import functools
import hashlib
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rdbench_jax._core.notes import collect_notes, note
from rdbench_jax.data.copies import LEFT_OUT, first_copies, text_copies, without_shared
from rdbench_jax.data.dataset import NO_ATTRIBUTES, digest
from rdbench_jax.data.features.file import read_features
from rdbench_jax.data.features.stream import is_features_file
from rdbench_jax.data.images.checks import file_digests, file_white
from rdbench_jax.data.images.class_folders import list_class_folders
from rdbench_jax.data.images.decoding import list_some
from rdbench_jax.data.images.near_copies import near_copies
from rdbench_jax.data.images.pixels import short_side
from rdbench_jax.data.roles import USUAL, FirstRows, Roles, column_for, find_roles, with_every_role
from rdbench_jax.data.splitting import SPLIT_NAMES, TEST, TRAIN, VALIDATION, draw_parts, named_parts
from rdbench_jax.data.tabular.labelling import (
    Labels,
    match_classes,
    named_columns,
    predicted_classes,
    read_labels,
    with_targets,
)
from rdbench_jax.data.tabular.rows import list_columns
from rdbench_jax.errors import UserError

if TYPE_CHECKING:
    import pandas as pd

DEFAULTS = {
    **dict.fromkeys(("images", "ignore", "categorical", "suspect_columns"), ""),
    "split_seed": 0,
    "keep_copies_together": True,
    "near_copies": True,
    "score_copies": False,
    "white": 0,
    "word": "",
    "classes": (),
}

_HELD_OUT_SHARE = 0.15
_MARKS_KEPT, _SHORT_TEXT = 256, 60
_ROWS_SAMPLED, _IMAGES_SAMPLED = 1000, 100


@dataclasses.dataclass(frozen=True)
class Examples:
    """A user's examples. What takes long to find out is found on first use."""

    path: Path
    settings: Mapping[str, Any]
    modality: str  # "image", "text", "table" or "features"
    # File names [N] that start from `folder`; texts [N] or [N, 2]; a DataFrame; a `FeatureFile`.
    inputs: Any
    labels: Labels
    given: np.ndarray | None  # each example's part, if the user gave splits
    roles: Roles
    cells: "pd.DataFrame | None" = None  # a table's or a folder's rows
    folder: Path = Path()

    def __len__(self) -> int:
        return len(self.labels.labels)

    @functools.cached_property
    def white(self) -> int:
        """The level that stands for white in images of over 8 bits, or 0 if there are none."""
        return file_white(self.folder, self.inputs, self.settings["white"])

    @functools.cached_property
    def input_columns(self) -> list[str]:
        """Those of a table's columns that a model may read, before `ignore`."""
        from rdbench_jax.data.tabular.columns import is_identifier

        # Copies are alike in their inputs, so the inputs are chosen on a split that ignores copies.
        train = self.inputs[self._draw(self._given(), None) == TRAIN]
        inputs = [name for name in train if name not in (self.roles.target, *self.roles.split)]
        fields = ("ignore", "categorical", "suspect_columns")
        named = {c for field in fields for c in named_columns(self.settings, field, list(train))}
        named.update(self.roles.attributes)
        if identifiers := [n for n in inputs if n not in named and is_identifier(train[n])]:
            note(
                f"left out {list_columns(identifiers)}: row numbers, identifiers or free text. "
                "To train on a column of text or of image files, name it in --config.data.text or "
                "--config.data.filename."
            )
        return [name for name in inputs if name not in identifiers]

    @functools.cached_property
    def copies(self) -> np.ndarray:
        """A key [N] that each example shares with its copies, and with no other."""
        if self.modality == "features":
            return self.inputs.sources
        if self.modality == "text":
            return text_copies(self.inputs)
        if self.modality == "table":
            from rdbench_jax.data.tabular.row_copies import row_copies

            ignored = named_columns(self.settings, "ignore", list(self.inputs))
            read = [name for name in self.input_columns if name not in ignored]
            return row_copies(self.inputs[read], self.labels.labels)
        if self.settings["near_copies"]:
            return near_copies(self.folder, self.inputs, self.white)
        return file_digests(self.folder, self.inputs)

    @functools.cached_property
    def in_several_classes(self) -> list[np.ndarray]:
        """The rows of each example that is filed under more than one class."""
        keys, labels = self.copies, self.labels.labels
        torn = np.unique(keys[labels != labels[first_copies(keys)]])
        return [np.flatnonzero(keys == key) for key in torn]

    @functools.cached_property
    def identity(self) -> str:
        """A digest that tells these examples from others, wherever they lie."""
        if self.modality == "image":
            return digest([file_digests(self.folder, self.inputs)])
        if self.modality == "features":
            return digest([self.inputs.features[:, 0]])
        cells = self.inputs.iloc[:, :2].to_numpy() if self.modality == "table" else self.inputs
        return digest([], cells.tolist())

    def _marks(self, rows: np.ndarray) -> set[str]:
        """Digests of those that can't be guessed from one, nor occur twice by chance."""
        if self.modality == "image":
            contents = [each.tobytes() for each in file_digests(self.folder, self.inputs)[rows]]
        elif self.modality == "text":
            texts = map(" ".join, self.inputs[rows].reshape(len(rows), -1))
            contents = [text.encode(errors="replace") for text in texts if len(text) > _SHORT_TEXT]
        else:
            return set()
        return {hashlib.sha256(content).hexdigest()[:12] for content in contents}

    def recipe_of_split(self) -> dict[str, Any]:
        """What a model keeps, so that these examples can be known again and split alike."""
        with collect_notes():
            trained = self._marks(np.flatnonzero(self.split() == TRAIN))
        kept = {*USUAL, *DEFAULTS} - {"images"}
        return {
            "identity": self.identity,
            "sample": " ".join(sorted(trained)[:_MARKS_KEPT]),
            **{name: self.settings[name] for name in sorted(kept)},
        }

    def share_trained_on(self, rows: np.ndarray, recipe: Mapping[str, Any]) -> float:
        """An estimate for these rows, from the `recipe_of_split` of a model's data."""
        if not (sample := recipe.get("sample", "").split()):
            return 0.0
        # The sample has every training example up to its last digest, so any row there is known.
        known = {mark for mark in self._marks(rows) if mark <= sample[-1]}
        return len(known.intersection(sample)) / max(len(known), 1)

    def predictions(self, column: str) -> np.ndarray:
        """A column of a model's answers, as `predicted_classes`. A features file has only one."""
        from rdbench_jax.tables import categories

        if self.cells is None:
            return self.inputs.predictions
        return predicted_classes(column, *categories(self.cells[column]), self.labels.class_names)

    def describe_torn(self) -> str:
        """Of images. It may reach a page, so it names each file with only its own folder."""
        names = [
            " = ".join("/".join(Path(name).parts[-2:]) for name in self.inputs[rows])
            for rows in self.in_several_classes
        ]
        return (
            f"{len(names):,} picture(s) are filed under several classes: {list_some(names, '; ')}."
        )

    def split(self) -> np.ndarray:
        """Each example's part, or `LEFT_OUT`. A split that the user lacks is drawn from train."""
        given, labels = self._given(), self.labels
        if not self.settings["score_copies"]:
            given = without_shared(given, self.copies)
        parts = self._draw(given, self._units(np.flatnonzero(given == TRAIN)))
        if lacking := [part for part in (VALIDATION, TEST) if part not in given]:
            drawn = " and ".join(f"{np.sum(parts == p):,} for {SPLIT_NAMES[p]}" for p in lacking)
            keys = self.copies[given == TRAIN]
            note(
                f"of {len(keys):,} examples, drew {drawn}, at random within each group, since the "
                "data has no such split."
            )
            repeats = len(keys) - len(np.unique(keys))
            if repeats and self.settings["keep_copies_together"]:
                note(f"each of the {repeats:,} copies stayed in the split of its original.")
        if len(
            unseen := np.setdiff1d(labels.labels[parts != LEFT_OUT], labels.labels[parts == TRAIN])
        ):
            raise UserError(
                f"The class {labels.class_names[unseen[0]][:40]!r} has no training example. Add "
                "some, or correct its spelling in the other splits."
            )
        return parts

    def _given(self) -> np.ndarray:
        if self.given is None:
            return np.full(len(self), TRAIN)
        if TRAIN not in self.given:
            raise UserError(f"No split in {self.path} says train or 0. Mark the training rows.")
        return self.given

    def _units(self, train: np.ndarray) -> np.ndarray:
        """Examples with equal units stay together, or the test would reward memory."""
        units, keys = np.arange(len(self)), self.copies
        if self.modality == "image":
            units = self.inputs.copy()
        elif self.modality == "text":  # Pairs that share their first text are related.
            units = self.inputs.reshape(len(self), -1)[:, 0].copy()
            keys = text_copies(units)
        if self.settings["keep_copies_together"]:
            units[train] = units[train[first_copies(keys[train])]]
        return units[train]

    def _draw(self, given: np.ndarray, units: np.ndarray | None) -> np.ndarray:
        parts, train = given.copy(), given == TRAIN
        validation, test = (_HELD_OUT_SHARE * (part not in given) for part in (VALIDATION, TEST))
        if validation or test:
            strata, seed = self.labels.groups[train], self.settings["split_seed"]
            parts[train] = draw_parts(strata, validation, test, seed, units)
        return parts


def first_rows(path: Path, wanted: Sequence[str] = ()) -> FirstRows:
    """Enough of a table to tell what its columns are for."""
    from rdbench_jax.tables import open_table

    # Reading the whole table gives its notes again.
    with collect_notes(), open_table(path, wanted=wanted) as table:
        cells = (column[:_ROWS_SAMPLED].to_pylist() for column in next(table.batches))
        return dict(zip(table.names, cells, strict=True))


def find_layout(path: Path, asked: Mapping[str, Any]) -> tuple[str, dict[str, Any], Roles | None]:
    """The modality, the whole settings and a table's roles. It reads only a table's beginning."""
    if path.is_dir() or is_features_file(path):
        return "image" if path.is_dir() else "features", {**DEFAULTS, **USUAL, **asked}, None
    try:
        target = asked.get("target") or column_for("target", first_rows(path))
        sample = first_rows(path, [target])
    except UserError as error:
        if "Unknown column" not in str(error):
            raise
        raise UserError(f"{error} --config.data.target names the class's column.") from error
    settings = with_every_role({**DEFAULTS, "target": target, **asked}, sample)
    roles = find_roles(settings, list(sample))
    return roles.modality, settings, roles


def _read_features(path: Path, settings: Mapping[str, Any]) -> Examples:
    named = settings["attribute"].split(",") if settings["attribute"] != USUAL["attribute"] else []
    file = read_features(path, list(filter(str.strip, named)))
    for text in file.notes:
        note(text)
    classes, values = file.labels, file.attributes if settings["attribute"] else None
    if values:
        each = {name: column.names for name, column in file.each_attribute.items()}
        factors = each if len(each) > 1 else {}
        labels = Labels(classes.codes, values.codes, classes.names, values.names, factors)
    else:
        labels = Labels(classes.codes, np.zeros_like(classes.codes), classes.names, NO_ATTRIBUTES)
    roles = Roles("labels", list(file.each_attribute) if values else [], [], [], [])
    given = file.split if settings["split"] else None
    return Examples(path, settings, "features", file, labels, given, roles)


def _file_names(path: Path, cells: "pd.Series", folder: Path) -> np.ndarray:
    names = cells.str.strip()
    if len(empty := np.flatnonzero(names == "")):
        raise UserError(f"{path}, row {cells.index[empty[0]] + 1:,} has no file name. Add it.")
    if not any((folder / name).exists() for name in names):
        raise UserError(
            f"The image {folder / names.iloc[0]} is missing, like all in the column "
            f"{cells.name!r}. File names start from the table's folder, or from "
            "--config.data.images."
        )
    return names.to_numpy(object)


def _has_word(texts: np.ndarray, word: str) -> np.ndarray:
    """An attribute's values. Words are the audit's: runs of letters, digits and apostrophes."""
    pattern = re.compile(rf"(?<![^\W_])(?<!\w'){re.escape(word)}(?!'?[^\W_])", re.IGNORECASE)
    rows = (" ".join(row).replace("\u2019", "'") for row in texts.reshape(len(texts), -1))
    return np.array([f"{'with' if pattern.search(row) else 'without'} {word}" for row in rows])


def _in_order(examples: Examples, names: Sequence[str]) -> Examples:
    """With a model's own names and order for the classes."""
    if examples.modality == "features":
        raise UserError("data.classes is not for a features file. Number its labels in order.")
    labels = examples.labels
    classes = match_classes(names, labels.class_names)
    if classes is None or len(names) != len(labels.class_names):
        raise UserError(
            f"data.classes must list the data's classes, which are {labels.class_names}."
        )
    codes = np.argsort(classes).astype(np.int32)[labels.labels]
    return dataclasses.replace(
        examples, labels=labels._replace(labels=codes, class_names=(*names,))
    )


def read_examples(path: Path, asked: Mapping[str, Any], also: Sequence[str] = ()) -> Examples:
    """`also` names further columns that a table must have. It opens no image."""
    examples = _read(path, asked, also)
    return _in_order(examples, names) if (names := examples.settings["classes"]) else examples


def _read(path: Path, asked: Mapping[str, Any], also: Sequence[str]) -> Examples:
    from rdbench_jax.tables import read_table

    modality, settings, roles = find_layout(path, asked)
    if modality == "features":
        return _read_features(path, settings)
    if roles is None:
        cells, folder = list_class_folders(path), path
        roles, inputs = find_roles(settings, list(cells)), cells["filename"].to_numpy(object)
    else:
        wanted = [roles.target, *(column for columns in roles[1:] for column in columns), *also]
        inputs = cells = with_targets(read_table(path, wanted=wanted), roles.target)
        folder = path.parent / Path(settings["images"]).expanduser()
        if modality == "image":
            inputs = _file_names(path, cells[roles.filename[0]], folder)
        elif modality == "text":
            inputs = cells[roles.text if len(roles.text) > 1 else roles.text[0]].to_numpy(object)
    if word := settings["word"]:
        if modality != "text":
            raise UserError("data.word makes groups of texts. Name their column in data.text.")
        roles = roles._replace(attributes=[name := f"the word {word}"])
        cells = cells.assign(**{name: _has_word(inputs, word)})
    labels = read_labels(cells, roles.target, roles.attributes)
    if roles.attributes and len(labels.attribute_names) == 1:
        note(f"every example has the attribute value {labels.attribute_names[0][:40]!r}.")
        labels = labels._replace(attribute_names=NO_ATTRIBUTES, factors={})
        roles = roles._replace(attributes=[])
    given = named_parts(cells[roles.split[0]]) if roles.split else None
    return Examples(path, settings, modality, inputs, labels, given, roles, cells, folder)


def usual_side(examples: Examples) -> int:
    """The median short side, in pixels, of a sample of the images."""
    names = np.sort(examples.inputs)[:: math.ceil(len(examples) / _IMAGES_SAMPLED)]
    return int(np.median([short_side(str(examples.folder / name)) for name in names]))
