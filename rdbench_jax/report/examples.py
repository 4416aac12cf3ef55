"""Training examples beside their destroyed versions: the one part of a report that reads data."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import jax
import numpy as np
from ml_collections import ConfigDict

from rdbench_jax._core.table import Table
from rdbench_jax.data import DATASETS, DatasetCache
from rdbench_jax.data.dataset import Dataset
from rdbench_jax.errors import UserError
from rdbench_jax.methods import did
from rdbench_jax.methods.stage import Task
from rdbench_jax.report.names import data as data_name
from rdbench_jax.report.page import Block, Note, plot
from rdbench_jax.runs.pooling import Row
from rdbench_jax.runs.provenance import find_data

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The prepared inputs, as they are and under each transform.
Versions = Mapping[str, np.ndarray]

_BATCH = 64  # a column shuffle needs other rows to draw from
_IMAGES, _TEXTS, _TABLE_ROWS, _TABLE_COLUMNS = 8, 4, 3, 12
_ORIGINAL = "original"


def _describe_transform(config: ConfigDict) -> str:
    sizes = {
        "patch_shuffle": f" {config.did.patch_size} px",
        "thumbnail": f" {config.did.thumbnail_size} px",
        "center_occlusion": f" {config.did.occlusion}",
    }
    return config.did.transform + sizes.get(config.did.transform, "")


def _load(row: Row, data_dir: str | None) -> Dataset:
    if row.config.data.name not in DATASETS:
        raise UserError("It isn't one of the built-in data sets.")
    datasets, folders = DatasetCache(), [row.config.data.dir, data_dir or ""]
    return datasets.load(find_data(row.config, row.runs[0].digests, folders, datasets))


def _choose(dataset: Dataset) -> np.ndarray:
    """Random training rows, starting with one of each group so that rare ones are seen."""
    order = np.random.default_rng(0).permutation(len(dataset.train))
    groups = dataset.train.labels * dataset.num_attributes + dataset.train.attributes
    firsts = np.sort(np.unique(groups[order], return_index=True)[1])
    return np.concatenate([order[firsts], np.delete(order, firsts)])[:_BATCH]


def _images(versions: Versions, names: Sequence[str], caption: str) -> Block:
    shown = versions[_ORIGINAL][:_IMAGES]
    low, high = 0.0, 1.0
    if shown.min() < 0 or shown.max() > 1:  # normalised
        low, high = shown.min(axis=(0, 1, 2)), shown.max(axis=(0, 1, 2)) + 1e-6

    def draw(figure: "Figure") -> None:
        grid = figure.subplots(len(versions), len(shown), squeeze=False)
        for line, (title, images) in zip(grid, versions.items(), strict=True):
            line[0].set_ylabel(title.replace(" ", "\n", 1), rotation=0, ha="right", va="center")
            for axes, image in zip(line, images, strict=False):
                axes.imshow(((image - low) / (high - low)).clip(0, 1), interpolation="none")
                axes.set(xticks=[], yticks=[], frame_on=False)
        for axes, name in zip(grid[0], names, strict=False):
            axes.set_title(textwrap.fill(name, 16, max_lines=3, placeholder="…"), fontsize=8)

    return plot(draw, caption, (1.4 + 1.05 * len(shown), 0.5 + 1.05 * len(versions)))


def _texts(versions: Versions, names: Sequence[str], caption: str, weights: str) -> Block:
    from rdbench_jax.models.tokenizer import decode

    columns = [decode(weights, inputs[:_TEXTS]) for inputs in versions.values()]
    rows = list(zip(names, *columns, strict=False))
    return Table(["Example", *versions], rows, 1 + len(columns), caption)


def _table(versions: Versions, names: Sequence[str], caption: str, dataset: Dataset) -> Block:
    original, *_, destroyed = (inputs[:_TABLE_ROWS] for inputs in versions.values())
    titles = dataset.column_names or [f"column {i}" for i in range(original.shape[1])]
    kept = (
        np.zeros(len(titles), bool) if dataset.suspect_columns is None else dataset.suspect_columns
    )
    changed = (original != destroyed).any(axis=0)
    columns = [*np.flatnonzero(kept)[:_TABLE_COLUMNS], *np.flatnonzero(changed)[:_TABLE_COLUMNS]]
    rows = [
        [
            titles[column],
            "kept" if kept[column] else "shuffled",
            *(
                f"{a[column]:.2f} → {b[column]:.2f}"
                for a, b in zip(original, destroyed, strict=True)
            ),
        ]
        for column in columns
    ]
    caption += " Some of the columns, as the model reads them, before and after."
    return Table(["Column", "", *names[: len(original)]], rows, 2, caption)


def _show(rows: Sequence[Row], data_dir: str | None) -> Block:
    first = rows[0]
    dataset = _load(first, data_dir)
    train = dataset.train
    chosen = _choose(dataset)
    inputs = dataset.prepare(jax.device_put(train.read(chosen)))
    task = Task.of(dataset, inputs.shape[1:], num_features=0, axis_name=None)
    versions = {_ORIGINAL: np.asarray(inputs)}
    for title, settings in {_describe_transform(r.config): r.config.did for r in rows}.items():
        versions[title] = np.asarray(did.transform(settings, task)(jax.random.key(0), inputs))

    names = [
        dataset.class_names[y]
        + (f", {dataset.attribute_names[a]}" if dataset.has_attributes else "")
        for y, a in zip(train.labels[chosen], train.attributes[chosen], strict=True)
    ]
    caption = (
        f"Training examples of {data_name(first.config.data)}, and the destroyed versions "
        "that DiD's auxiliary network sees. These should show the attribute, and hide the class."
    )
    if dataset.modality == "text":
        return _texts(versions, names, caption, first.config.backbone.weights)
    if dataset.modality == "table":
        return _table(versions, names, caption, dataset)
    return _images(versions, names, caption)


def show_examples(rows: Sequence[Row], data_dir: str | None) -> list[Block]:
    """For rows with +did: a block for each data set, or a note on why there is none."""
    by_data: dict[tuple[object, ...], list[Row]] = {}
    for row in rows:
        data = row.config.data
        key = data.name, data.get("image_size"), row.data
        by_data.setdefault(key, []).append(row)
    blocks = []
    for (name, *_), same_data in by_data.items():
        try:
            blocks.append(_show(same_data, data_dir))
        except (UserError, OSError) as error:
            cause = str(error).partition("\n")[0]
            blocks.append(
                Note(f"No examples of {name}. {cause} --data-dir says where its files are.")
            )
    return blocks
