"""A user's own data: a folder of images, a table of file names, texts or numbers, or features."""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from rdbench_jax._core import ranges
from rdbench_jax._core.fields import Field
from rdbench_jax._core.notes import note
from rdbench_jax.data.copies import note_shared, text_copies
from rdbench_jax.data.dataset import Dataset, Source
from rdbench_jax.data.examples import Examples, read_examples
from rdbench_jax.data.features.examples import feature_dataset
from rdbench_jax.data.images.photos import SQUASH, Photos, photo_dataset, photo_settings
from rdbench_jax.data.roles import GUESSED, USUAL
from rdbench_jax.data.splitting import members
from rdbench_jax.data.tabular.labelling import describe_task, find_column
from rdbench_jax.data.tabular.rows import table_dataset, table_settings
from rdbench_jax.data.text.texts import require_text_model, text_dataset, text_settings
from rdbench_jax.errors import MissingData, UserError

_log = logging.getLogger(__name__)


def settings(bias: str) -> dict[str, Any]:
    return {
        "dir": "",  # so that a stored run looks where it did, whatever $RDBENCH_DATA_DIR says
        "path": Field(
            "", "Your folder of images, table or features. A relative one starts from data.dir."
        ),
        "images": Field("", "Where a table's file names start; by default the table's folder."),
        **table_settings(USUAL["target"], USUAL["attribute"]),
        "filename": Field(USUAL["filename"], "The column of image files."),
        "text": Field(USUAL["text"], "The column of texts, or two columns for pairs."),
        "word": Field("", "Makes the attribute whether a text has this word."),
        "classes": Field((), "The classes' names, in the order of the model's outputs."),
        "split": Field(USUAL["split"], "A column of train, val and test, or of 0, 1 and 2."),
        "split_seed": Field(0, "Decides a split that is drawn.", ranges.between(0, 2**31 - 1)),
        # The next four are free, since the data's digests show whether they mattered.
        "keep_copies_together": Field(
            True,
            "Whether a drawn split keeps the copies of an example on one side.",
            free=True,
            before=False,
        ),
        "near_copies": Field(
            True,
            "Whether images that look the same are copies. If not, they need the same bytes.",
            free=True,
            before=False,
        ),
        "score_copies": Field(
            False,
            "Keeps held-out examples that have a copy in another split, as a published split may.",
            free=True,
            before=True,
        ),
        "white": Field(
            0,
            "The level of white in images of over 8 bits; 0 finds it from the images.",
            ranges.NOT_NEGATIVE,
            free=True,
            before=2**16 - 1,
        ),
        **photo_settings(bias),
        "squash": SQUASH,
        "crop": Field(
            1.0, "The share of a photograph's short side that is kept.", ranges.UP_TO_ONE
        ),
        "resample": Field(
            "bilinear",
            "The filter that resizes a photograph before it is cropped. Empty crops it first.",
            ranges.Range("bilinear, bicubic or empty", ("bilinear", "bicubic", "").__contains__),
            before="",
        ),
        **text_settings(max_tokens=128),
    }


def locate(data: Mapping[str, Any]) -> Path:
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


def _load_table(config: ConfigDict, examples: Examples, task: str) -> Dataset:
    return table_dataset(
        config,
        examples.inputs,
        examples.labels,
        examples.split(),
        inputs=examples.input_columns,
        attributes=examples.roles.attributes,
        task=task,
        copies=examples.copies,
    )


def _load_texts(config: ConfigDict, examples: Examples, task: str) -> Dataset:
    require_text_model(config)
    texts, parts = examples.inputs, examples.split()
    by_row = texts.reshape(len(texts), -1)
    if empty := sum(not all(map(str.strip, row)) for row in by_row):
        note(f"kept {empty:,} row(s) with an empty text.")
    if texts.ndim == 2:
        firsts = text_copies(by_row[:, 0])
        note_shared([firsts[rows] for rows in members(parts)], "their first text")
    task, columns = f"{task}, {len(texts):,} rows", examples.roles.text
    return text_dataset(config, texts, examples.labels, parts, task=task, columns=columns)


def _load_images(config: ConfigDict, examples: Examples, task: str) -> Dataset:
    if not examples.path.is_dir():
        column = examples.roles.filename[0]
        _log.debug(f"The model reads the images that {column!r} names, and no other column.")
    elif examples.roles.attributes:
        note(
            "the folders within each class are read as its attribute's values. If they aren't, "
            "pass --config.data.attribute= with no value."
        )
    if examples.in_several_classes:
        note(f"{examples.describe_torn()} Each copy keeps its class, so correct them.")
    labels, splits = examples.labels, members(examples.split())
    photos = Photos(np.asarray(examples.inputs), labels.labels, labels.attributes)
    return photo_dataset(
        config,
        examples.folder,
        [photos.take(rows) for rows in splits],
        task=task,
        white=examples.white,
        copies=[examples.copies[rows] for rows in splits],
        **labels.names(),
    )


def load(config: ConfigDict) -> Dataset:
    if config.data.source == "tfds":
        raise UserError("custom can't read TFDS. Leave --config.data.source out.")
    examples = read_examples(path := locate(config.data), config.data.to_dict())
    target, attributes, *_ = examples.roles
    if not attributes:
        note(
            "the data has no attribute, so there are no figures by group. "
            "--config.data.attribute names one."
        )
    if is_guessed := bool(find_column(GUESSED, attributes)):
        note(
            f"the groups were guessed by a model (the column {GUESSED}), so every figure by group "
            "is by guessed groups. The true worst group may do worse."
        )
    if examples.modality == "features":
        dataset = feature_dataset(config, path, examples.inputs, examples.labels, examples.split())
    else:
        task = path.resolve().name
        task += "" if path.is_dir() else f": {describe_task(target, attributes)}"
        loaders = {"table": _load_table, "text": _load_texts, "image": _load_images}
        dataset = loaders[examples.modality](config, examples, task)
    return dataclasses.replace(
        dataset, guessed_groups=is_guessed, trained_on=examples.recipe_of_split()
    )


SOURCE = Source(load, settings)
