"""COCO's instances_*.json as a table: a row for each image, and 0 or 1 for each category."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from rdbench_jax.errors import UserError
from rdbench_jax.tables.source import (
    CELLS_PER_BATCH,
    MOST_CELLS,
    Batch,
    Source,
    check_limit,
)

_MOST_MEGABYTES = 1_000
_KEYS = {"images", "annotations", "categories", "id", "file_name", "name"}
_KEYS |= {"image_id", "category_id"}


def _without_outlines(entry: dict[str, Any]) -> dict[str, Any]:
    """Outlines would take several times the file's size in memory."""
    return {key: value for key, value in entry.items() if key in _KEYS}


def _batches(files: list[str], present: np.ndarray) -> Iterator[Batch]:
    digits, step = pa.array(["0", "1"]), CELLS_PER_BATCH // (len(present) + 1)
    for start in range(0, len(files), step):
        rows = slice(start, start + step)
        yield [pa.array(files[rows]), *(digits.take(flags) for flags in present[:, rows])]


def _positions(path: Path, entries: list[dict[str, Any]], kind: str) -> dict[Any, int]:
    positions = {entry["id"]: index for index, entry in enumerate(entries)}
    if len(positions) < len(entries):
        raise UserError(f"{path} gives two {kind} the same id. Give each its own.")
    return positions


def _source(path: Path, content: dict[str, Any]) -> Source:
    images, categories = content["images"], content["categories"]
    check_limit(path, len(images) * len(categories), MOST_CELLS, "cells")
    rows, columns = _positions(path, images, "images"), _positions(path, categories, "categories")
    present = np.zeros((len(columns), len(rows)), np.int8)
    for annotation in content["annotations"]:
        image, category = annotation["image_id"], annotation["category_id"]
        if image not in rows or category not in columns:
            raise UserError(
                f"{path} has an annotation of image {image!r} and category {category!r}, but "
                "doesn't list both. Add what is missing, or remove the annotation."
            )
        present[columns[category], rows[image]] = 1
    files = [str(image.get("file_name", image["id"])) for image in images]
    header = ["file_name", *(str(category["name"]) for category in categories)]
    return Source(header, _batches(files, present))


def read_coco(path: Path) -> Source:
    check_limit(path, path.stat().st_size / 1e6, _MOST_MEGABYTES, "MB of JSON")
    text = path.read_text(encoding="utf-8-sig")
    try:
        return _source(path, json.loads(text, object_hook=_without_outlines))
    except (json.JSONDecodeError, RecursionError) as error:
        raise UserError(
            f"{path} is not one JSON document ({error}). JSON is read only as COCO instance "
            "annotations: save other tables as CSV or Parquet."
        ) from error
    except (KeyError, TypeError, AttributeError) as error:
        lack = f": it lacks {error}" if isinstance(error, KeyError) else ""
        raise UserError(
            f"{path} is not a COCO instances file{lack}. That has the lists images, annotations "
            "and categories. Save other tables as CSV or Parquet."
        ) from error
