"""A user's own data: a folder of images, a table of file names, texts or numbers, or features."""

import dataclasses
import logging
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from ml_collections import ConfigDict

from rdbench_jax._core import ranges
from rdbench_jax._core.fields import Field
from rdbench_jax._core.notes import collect_notes, note
from rdbench_jax.data.copies import first_copies, note_shared, text_copies
from rdbench_jax.data.dataset import NO_ATTRIBUTES, Dataset, Source
from rdbench_jax.data.features.examples import feature_dataset
from rdbench_jax.data.features.file import read_features
from rdbench_jax.data.features.stream import is_features_file
from rdbench_jax.data.images.checks import file_digests
from rdbench_jax.data.images.class_folders import list_class_folders
from rdbench_jax.data.images.photos import Photos, photo_dataset, photo_settings
from rdbench_jax.data.splitting import (
    SPLIT_NAMES,
    TEST,
    TRAIN,
    VALIDATION,
    draw_parts,
    members,
    named_parts,
)
from rdbench_jax.data.tabular.labelling import (
    Labels,
    describe_task,
    find_column,
    named_columns,
    read_labels,
    with_targets,
)
from rdbench_jax.data.tabular.roles import (
    GUESSED,
    USUAL,
    Roles,
    find_roles,
    stand_ins,
    table_roles,
    unused_image_columns,
)
from rdbench_jax.data.tabular.rows import list_columns, table_copies, table_dataset, table_settings
from rdbench_jax.data.text.texts import require_text_model, text_dataset, text_settings
from rdbench_jax.errors import MissingData, UserError

if TYPE_CHECKING:
    import pandas as pd

_HELD_OUT_SHARE = 0.15

_log = logging.getLogger(__name__)


def settings(bias: str) -> dict[str, Any]:
    return {
        "dir": "",  # so that a stored run looks where it did, whatever $RDBENCH_DATA_DIR says
        "path": Field(
            "", "Your folder of images, table or features. A relative one starts from data.dir."
        ),
        "images": Field("", "Where a table's file names start; by default the table's folder."),
        **table_settings("y", USUAL["attribute"]),
        "filename": Field(USUAL["filename"], "The column of image files."),
        "text": Field(USUAL["text"], "The column of texts, or two columns for pairs."),
        "split": Field(USUAL["split"], "A column of train, val and test, or of 0, 1 and 2."),
        "split_seed": Field(0, "Decides a split that is drawn.", ranges.between(0, 2**31 - 1)),
        "keep_copies_together": Field(
            True,
            "Whether a drawn split keeps the copies of an example on one side.",
            free=True,  # The data's fingerprint shows whether it mattered.
            before=False,
        ),
        **photo_settings(bias),
        **text_settings(max_tokens=128),
    }


def _locate(data: Mapping[str, Any]) -> Path:
    if not data["path"]:
        raise MissingData(
            "The config custom needs your data. Set --config.data.path to a folder of images, a "
            "table or a features file; docs/custom.md has their forms."
        )
    given = Path(data["path"]).expanduser()
    for path in (Path(data["dir"]).expanduser() / given, given):
        if path.exists():
            return path
    raise MissingData(
        f"There is no {given}. data.path must be a local folder or file; a relative one is looked "
        f"for in data.dir ({data['dir'] or 'not set'}) and in the current folder."
    )


def _is_table(path: Path) -> bool:
    return not (path.is_dir() or is_features_file(path))


def modality(data: Mapping[str, Any]) -> str:
    """What the fields `data` of a config name. It reads no more than a table's header."""
    path = _locate(data)
    if is_features_file(path):
        return "features"
    with collect_notes():  # Loading the table gives them again.
        return "image" if path.is_dir() else table_roles(path, data).modality


def other_columns(data: Mapping[str, Any], unset: Collection[str]) -> dict[str, str]:
    """Values for the `unset` fields, in a table with `label` or `guessed_attribute`."""
    path = _locate(data)
    with collect_notes():
        return stand_ins(path, unset) if _is_table(path) else {}


def filename_column(data: Mapping[str, Any]) -> str:
    """`data.filename`, or the column of image files in a table that has them under another name."""
    path = _locate(data)
    with collect_notes():
        if not _is_table(path) or (roles := table_roles(path, data)).text:
            return data["filename"]
        found = unused_image_columns(path, data, roles)
    if len(found) > 1:
        raise UserError(
            f"The columns {list_columns(found)} name image files. Set --config.data.filename to "
            "the one to train on, or pass --config.data.filename= to use the other columns."
        )
    return found[0] if found else data["filename"]


def _read(path: Path, data: ConfigDict) -> tuple["pd.DataFrame", Roles]:
    from rdbench_jax.tables import read_table

    if path.is_dir():
        frame = list_class_folders(path)
        roles = find_roles(data, list(frame))
        if roles.attributes:
            note(
                "the folders within each class are read as its attribute's values. If they "
                "aren't, pass --config.data.attribute= with no value."
            )
        return frame, roles
    roles = table_roles(path, data)
    wanted = [roles.target, *(column for columns in roles[1:] for column in columns)]
    frame = with_targets(read_table(path, wanted=wanted), roles.target)
    if unused := unused_image_columns(path, data, roles):
        note(
            f"the model doesn't see the images in the column {unused[0]!r}. To train on them, set "
            f"--config.data.filename={unused[0]}."
        )
    return frame, roles


def _read_labels(frame: "pd.DataFrame", roles: Roles) -> tuple[Labels, Roles]:
    labels = read_labels(frame, roles.target, roles.attributes)
    if not roles.attributes:
        note(
            "the data has no attribute, so there are no figures by group. "
            "--config.data.attribute names a table's column."
        )
    elif len(labels.attribute_names) == 1:
        note(
            f"every example has the attribute value {labels.attribute_names[0][:40]!r}, so there "
            "are no figures by group. --config.data.attribute names another column."
        )
        labels, roles = (
            labels._replace(attribute_names=NO_ATTRIBUTES, factors={}),
            roles._replace(attributes=[]),
        )
    return labels, roles


def _given_parts(frame: "pd.DataFrame", roles: Roles) -> np.ndarray:
    parts = named_parts(frame[roles.split[0]]) if roles.split else np.full(len(frame), TRAIN)
    if TRAIN not in parts:
        raise UserError(f"No row of {roles.split[0]!r} says train or 0. Mark the training rows.")
    return parts


def _draw(given: np.ndarray, labels: Labels, seed: int, units: np.ndarray | None) -> np.ndarray:
    """Takes the splits that `given` lacks from its training rows."""
    parts, train = given.copy(), given == TRAIN
    validation, test = (_HELD_OUT_SHARE * (part not in given) for part in (VALIDATION, TEST))
    if validation or test:
        own_units = None if units is None else units[train]
        parts[train] = draw_parts(labels.groups[train], validation, test, seed, own_units)
    return parts


def _split(
    data: ConfigDict, given: np.ndarray, labels: Labels, units: np.ndarray, copies: np.ndarray
) -> np.ndarray:
    """Rows with equal `units` stay together, or the test would reward memory. So do `copies`."""
    train, units = np.flatnonzero(given == TRAIN), units.copy()
    if together := data.keep_copies_together:
        units[train] = units[train[first_copies(copies[train])]]
    parts = _draw(given, labels, data.split_seed, units)
    if lacking := [part for part in (VALIDATION, TEST) if part not in given]:
        drawn = " and ".join(f"{np.sum(parts == p):,} for {SPLIT_NAMES[p]}" for p in lacking)
        repeats = len(train) - len(np.unique(copies[train]))
        kept = f" Each of the {repeats:,} copies among them stayed in the split of its original."
        note(
            f"of {len(train):,} examples, drew {drawn}, at random within each group "
            f"(data.split_seed={data.split_seed}), since the data has no such split."
            + kept
            * bool(together and repeats)
        )
    if len(unseen := np.setdiff1d(labels.labels, labels.labels[parts == TRAIN])):
        raise UserError(
            f"The class {labels.class_names[unseen[0]][:40]!r} has no training example. Add some, "
            "or correct its spelling in the other splits."
        )
    return parts


def _table_inputs(train: "pd.DataFrame", roles: Roles, data: ConfigDict) -> list[str]:
    from rdbench_jax.data.tabular.columns import is_identifier

    columns = list(train)
    inputs = [name for name in columns if name not in (roles.target, *roles.split)]
    fields = ("ignore", "categorical", "suspect_columns")
    named = {*roles.attributes, *(c for f in fields for c in named_columns(data, f, columns))}
    if identifiers := [name for name in inputs if name not in named and is_identifier(train[name])]:
        note(
            f"left out {list_columns(identifiers)}: row numbers, identifiers or free text. "
            "To train on a column of text or of image files, name it in --config.data.text or "
            "--config.data.filename."
        )
    return [name for name in inputs if name not in identifiers]


def _load_table(
    config: ConfigDict, frame: "pd.DataFrame", roles: Roles, labels: Labels, task: str
) -> Dataset:
    data, given = config.data, _given_parts(frame, roles)
    # Copies are alike in their inputs, so the inputs are chosen on a split that ignores copies.
    inputs = _table_inputs(frame[_draw(given, labels, data.split_seed, None) == TRAIN], roles, data)
    copies = table_copies(config, frame, labels, inputs)
    parts = _split(data, given, labels, np.arange(len(frame)), copies)
    return table_dataset(
        config,
        frame,
        labels,
        parts,
        inputs=inputs,
        attributes=roles.attributes,
        task=task,
        copies=copies,
    )


def _load_texts(
    config: ConfigDict, frame: "pd.DataFrame", roles: Roles, labels: Labels, task: str
) -> Dataset:
    require_text_model(config)
    cells = frame[roles.text]
    if empty := cells.apply(lambda column: column.str.strip() == "").any(axis=1).sum():
        note(f"kept {empty:,} row(s) with an empty text.")
    texts = first = cells.to_numpy(object)[:, 0]
    copies = text_copies(first)
    parts = _split(config.data, _given_parts(frame, roles), labels, first, copies)
    if len(roles.text) == 2:
        texts = cells.to_numpy(object)
        note_shared([copies[rows] for rows in members(parts)], "their first text")
    task = f"{task}, {len(frame):,} rows"
    return text_dataset(config, texts, labels, parts, task=task, columns=roles.text)


def _load_images(
    config: ConfigDict, frame: "pd.DataFrame", roles: Roles, labels: Labels, task: str
) -> Dataset:
    path, cells = _locate(config.data), frame[roles.filename[0]]
    if len(empty := np.flatnonzero(cells.str.strip() == "")):
        raise UserError(f"{path}, row {frame.index[empty[0]] + 1:,} has no file name. Add it.")
    folder = path if path.is_dir() else path.parent / Path(config.data.images).expanduser()
    names = (cells if path.is_dir() else cells.str.strip()).to_numpy(object)
    if not any((folder / name).exists() for name in names):
        raise UserError(
            f"The image {folder / names[0]} is missing, like all in the column {cells.name!r}. "
            "File names start from the table's folder, or from --config.data.images=FOLDER. To "
            "train on the other columns instead, pass --config.data.filename= with no value."
        )
    if not path.is_dir():
        _log.info(f"The model reads the images that {cells.name!r} names, and no other column.")
    given, copies = _given_parts(frame, roles), file_digests(folder, names)
    parts = _split(config.data, given, labels, cells.to_numpy(object), copies)
    photos = Photos(names, labels.labels, labels.attributes)
    splits = [photos.take(rows) for rows in members(parts)]
    return photo_dataset(config, folder, splits, task=task, **labels.names())


def _load_features(config: ConfigDict, path: Path) -> Dataset:
    named = config.data.attribute.split(",") if config.data.attribute != USUAL["attribute"] else []
    file = read_features(path, list(filter(str.strip, named)))
    for text in file.notes:
        note(text)
    classes, values = file.labels, file.attributes if config.data.attribute else None
    if values:
        each = {name: column.names for name, column in file.each_attribute.items()}
        factors = each if len(each) > 1 else {}
        labels = Labels(classes.codes, values.codes, classes.names, values.names, factors)
    else:
        labels = Labels(classes.codes, np.zeros_like(classes.codes), classes.names, NO_ATTRIBUTES)
        note("the data has no attributes, so there are no figures by group.")
    given = file.split if config.data.split else None
    given = np.full(len(file.features), TRAIN) if given is None else given
    if TRAIN not in given:
        raise UserError(f"No entry of split in {path} says train or 0. Mark the training rows.")
    parts = _split(config.data, given, labels, np.arange(len(given)), file.sources)
    return feature_dataset(config, path, file, labels, parts)


def load(config: ConfigDict) -> Dataset:
    if config.data.source == "tfds":
        raise UserError("custom can't read TFDS. Leave --config.data.source out.")
    path = _locate(config.data)
    if is_features_file(path):
        return _load_features(config, path)
    frame, roles = _read(path, config.data)
    labels, roles = _read_labels(frame, roles)
    task = path.resolve().name
    task += "" if path.is_dir() else f": {describe_task(roles.target, roles.attributes)}"
    loaders = {"table": _load_table, "text": _load_texts, "image": _load_images}
    if is_guessed := bool(find_column(GUESSED, roles.attributes)):
        note(
            f"the groups were guessed by a model (the column {GUESSED}), so every figure by group "
            "is by guessed groups. The true worst group may do worse."
        )
    dataset = loaders[roles.modality](config, frame, roles, labels, task)
    return dataclasses.replace(dataset, guessed_groups=is_guessed)


SOURCE = Source(load, settings)
