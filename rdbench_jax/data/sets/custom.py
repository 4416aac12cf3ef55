"""A user's own data: a folder of images, or a table of file names, of texts or of numbers."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from rdbench_jax import ranges
from rdbench_jax.data.class_folders import list_class_folders
from rdbench_jax.data.dataset import Dataset, Source
from rdbench_jax.data.labelling import (
    Labels,
    describe_task,
    find_column,
    named_columns,
    read_labels,
    task_columns,
    with_targets,
)
from rdbench_jax.data.photo_folders import Photos, photo_dataset, photo_settings
from rdbench_jax.data.splitting import (
    SPLIT_NAMES,
    TEST,
    TRAIN,
    VALIDATION,
    draw_parts,
    members,
    named_parts,
)
from rdbench_jax.data.tabular import list_columns, table_dataset, table_settings
from rdbench_jax.data.texts import TEXT_RANGES, require_text_model, text_dataset, text_settings
from rdbench_jax.errors import UserError

if TYPE_CHECKING:
    import pandas as pd

# SubpopBench's names. A table needn't have a column that a field names by default.
_USUAL = {"attribute": "a", "split": "split", "filename": "filename", "text": "text"}
_HELD_OUT_SHARE = 0.15

_log = logging.getLogger(__name__)


def settings(bias: str) -> dict[str, Any]:
    return {
        "dir": "",  # so that a stored run looks where it did, whatever $RDBENCH_DATA_DIR says
        "path": "",
        "images": "",
        "split_seed": 0,
        **table_settings("y", _USUAL["attribute"]),
        **_USUAL,
        **photo_settings(bias),
        **text_settings(max_tokens=128),
    }


class _Roles(NamedTuple):
    """The columns that play each role."""

    target: str
    attributes: list[str]
    split: list[str]
    filename: list[str]
    text: list[str]

    @property
    def modality(self) -> str:
        return "image" if self.filename else "text" if self.text else "table"


def _roles(data: Mapping[str, Any], columns: Sequence[str]) -> _Roles:
    fields = {field: data[field] for field in ("target", *_USUAL)}
    chosen = [field for field, name in fields.items() if name != _USUAL.get(field)]
    taken = {column for field in chosen for column in named_columns(fields, field, columns)}
    for field in _USUAL.keys() - chosen:
        is_overruled = field in ("filename", "text") and any(
            fields[other] for other in {"filename", "text"} & {*chosen}
        )
        if is_overruled or find_column(fields[field], columns) in (None, *taken):
            fields[field] = ""
    others = (named_columns(fields, field, columns) for field in ("split", "filename", "text"))
    roles = _Roles(*task_columns(fields, columns), *others)
    if roles.filename and roles.text:
        raise UserError(
            f"The table has file names in {roles.filename[0]!r} and text in {roles.text[0]!r}. "
            "Pass --config.data.text= to train on the images, or --config.data.filename= for text."
        )
    if len(roles.split) > 1 or len(roles.filename) > 1 or len(roles.text) > 2:
        raise UserError("data.split and data.filename take one column, and data.text one or two.")
    if roles.target in (*roles.split, *roles.filename, *roles.text):
        raise UserError(f"The target {roles.target!r} has another role too. Change one of them.")
    return roles


def _locate(data: Mapping[str, Any]) -> Path:
    if not data["path"]:
        raise UserError(
            "The config custom needs your data. Set --config.data.path to a folder of images or "
            "to a table; docs/custom.md has their forms."
        )
    given = Path(data["path"]).expanduser()
    for path in (Path(data["dir"]).expanduser() / given, given):
        if path.exists():
            return path
    raise UserError(
        f"There is no {given}. data.path must be a local folder or table; a relative one is looked "
        f"for in data.dir ({data['dir'] or 'not set'}) and in the current folder."
    )


def _table_roles(path: Path, data: Mapping[str, Any]) -> _Roles:
    from rdbench_jax.tables import open_table

    try:
        with open_table(path, wanted=[data["target"]]) as table:
            columns = table.names
    except UserError as error:
        hint = " --config.data.target names the class's column." * ("Unknown column" in str(error))
        raise UserError(f"{error}{hint}") from error
    return _roles(data, columns)


def modality(data: Mapping[str, Any]) -> str:
    """What the fields `data` of a config name. It reads no more than a table's header."""
    path = _locate(data)
    return "image" if path.is_dir() else _table_roles(path, data).modality


def _read(path: Path, data: ConfigDict) -> tuple["pd.DataFrame", _Roles]:
    from rdbench_jax.tables import read_table

    if path.is_dir():
        frame = list_class_folders(path)
        roles = _roles(data, list(frame))
        if roles.attributes:
            _log.warning(
                "Note: the folders within each class are read as its attribute's values. If they "
                "aren't, pass --config.data.attribute= with no value."
            )
        return frame, roles
    roles = _table_roles(path, data)
    wanted = [roles.target, *(column for columns in roles[1:] for column in columns)]
    return with_targets(read_table(path, wanted=wanted), roles.target), roles


def _split(frame: "pd.DataFrame", roles: _Roles, labels: Labels, seed: int) -> np.ndarray:
    parts = named_parts(frame[roles.split[0]]) if roles.split else np.full(len(frame), TRAIN)
    train = parts == TRAIN
    if not train.any():
        raise UserError(f"No row of {roles.split[0]!r} says train or 0. Mark the training rows.")
    # Rows with the same image or (first) text stay together, or the test would reward memory.
    units = next((frame[name].to_numpy(object) for name in (*roles.filename, *roles.text)), None)
    if lacking := [part for part in (VALIDATION, TEST) if part not in parts]:
        validation, test = (_HELD_OUT_SHARE * (part in lacking) for part in (VALIDATION, TEST))
        own_units = None if units is None else units[train]
        parts[train] = draw_parts(labels.groups[train], validation, test, seed, own_units)
        drawn = " and ".join(f"{np.sum(parts == p):,} for {SPLIT_NAMES[p]}" for p in lacking)
        _log.warning(
            f"Note: of {train.sum():,} examples, drew {drawn}, at random within each group "
            f"(data.split_seed={seed}), since the data has no such split."
        )
    if units is not None and (shared := set(units[parts == TRAIN]) & set(units[parts != TRAIN])):
        _log.warning(
            f"Note: {len(shared):,} {roles.modality}(s) occur both in training and in a held-out "
            "split, which flatters the figures."
        )
    if len(unseen := np.setdiff1d(labels.labels, labels.labels[parts == TRAIN])):
        raise UserError(
            f"The class {labels.class_names[unseen[0]][:40]!r} has no training example. Add some, "
            "or correct its spelling in the other splits."
        )
    return parts


def _table_inputs(train: "pd.DataFrame", roles: _Roles, data: ConfigDict) -> list[str]:
    from rdbench_jax.data.columns import is_identifier

    columns = list(train)
    inputs = [name for name in columns if name not in (roles.target, *roles.split)]
    fields = ("ignore", "categorical", "suspect_columns")
    named = {*roles.attributes, *(c for f in fields for c in named_columns(data, f, columns))}
    if identifiers := [name for name in inputs if name not in named and is_identifier(train[name])]:
        _log.warning(
            f"Note: left out {list_columns(identifiers)}: row numbers, identifiers or free text. "
            "To train on a column of text, set --config.data.text=COLUMN."
        )
    return [name for name in inputs if name not in identifiers]


def load(config: ConfigDict) -> Dataset:
    data = config.data
    if data.source == "tfds":
        raise UserError("custom can't read TFDS. Leave --config.data.source out.")
    path = _locate(data)
    frame, roles = _read(path, data)
    labels = read_labels(frame, roles.target, roles.attributes)
    if not roles.attributes:
        _log.warning(
            "Note: the data has no attribute, so there are no figures by group. "
            "--config.data.attribute names a table's column."
        )
    parts = _split(frame, roles, labels, data.split_seed)
    task = path.resolve().name
    task += "" if path.is_dir() else f": {describe_task(roles.target, roles.attributes)}"
    if roles.modality == "table":
        inputs = _table_inputs(frame[parts == TRAIN], roles, data)
        return table_dataset(
            config, frame, labels, parts, inputs=inputs, attributes=roles.attributes, task=task
        )

    cells = frame[roles.filename or roles.text]
    empty = np.flatnonzero(cells.apply(lambda column: column.str.strip() == "").any(axis=1))
    if roles.text:
        require_text_model(config)
        if len(empty):
            _log.warning(f"Note: kept {len(empty):,} row(s) with an empty text.")
        texts = cells.to_numpy(object) if len(roles.text) == 2 else cells.to_numpy(object)[:, 0]
        return text_dataset(config, texts, labels, parts, task=f"{task}, {len(frame):,} rows")
    if len(empty):
        raise UserError(f"{path}, row {frame.index[empty[0]] + 1:,} has no file name. Add it.")
    folder = path if path.is_dir() else path.parent / Path(data.images).expanduser()
    names = cells.iloc[:, 0] if path.is_dir() else cells.iloc[:, 0].str.strip()
    if not (first := folder / names.iloc[0]).exists():
        raise UserError(
            f"The image {first} is missing. File names start from the table's folder, or from "
            "--config.data.images=FOLDER."
        )
    photos = Photos(names.to_numpy(object), labels.labels, labels.attributes)
    splits = [photos.take(rows) for rows in members(parts)]
    return photo_dataset(config, folder, splits, task=task, **labels.names())


SOURCE = Source(load, settings, ranges=TEXT_RANGES | {"split_seed": ranges.between(0, 2**31 - 1)})
