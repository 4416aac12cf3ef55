"""Turns a labelled table of numbers and categories into a data set."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from ml_collections import ConfigDict

from rdbench_jax._core.fields import Field
from rdbench_jax.data.copies import with_copies_marked
from rdbench_jax.data.dataset import Dataset, Split, digest, fingerprint
from rdbench_jax.data.splitting import members
from rdbench_jax.data.tabular.labelling import Labels, named_columns
from rdbench_jax.errors import UserError

if TYPE_CHECKING:
    import pandas as pd

    from rdbench_jax.data.tabular.columns import Encoding

_MOST_COLUMNS_LISTED = 20

_log = logging.getLogger(__name__)


def table_settings(target: str, attribute: str, ignore: str = "") -> dict[str, Any]:
    return {
        "target": Field(target, "The column of classes."),
        "attribute": Field(attribute, "The attribute's column, or several with commas between."),
        "ignore": Field(ignore, "Columns that the model mustn't read."),
        "categorical": Field("", "Columns of numbers that are codes, such as postcodes."),
        "suspect_columns": Field(
            "", "The inputs that +did keeps while it shuffles the others; by default the attribute."
        ),
    }


def stored_rows(inputs: Mapping[str, jax.Array]) -> jax.Array:
    return inputs["row"]


@dataclasses.dataclass(frozen=True)
class TableEncoder:
    """`Dataset.encode` for a DataFrame."""

    columns: Sequence["Encoding"]

    prepare = staticmethod(stored_rows)

    def __call__(self, frame: "pd.DataFrame") -> dict[str, np.ndarray]:
        from rdbench_jax.data.tabular.columns import encode_columns

        return {"row": encode_columns(self.columns, frame)}


def list_columns(names: Sequence[str]) -> str:
    more = len(names) - _MOST_COLUMNS_LISTED
    listed = ", ".join(repr(name[:40]) for name in names[:_MOST_COLUMNS_LISTED]) or "none"
    return f"{listed} and {more:,} more" if more > 0 else listed


def _suspects(
    config: ConfigDict, columns: Sequence[str], inputs: Sequence[str], attributes: Sequence[str]
) -> Sequence[str]:
    named = named_columns(config.data, "suspect_columns", columns)
    if strays := [name for name in named if name not in inputs]:
        raise UserError(
            f"The model doesn't read {list_columns(strays)}. Set --config.data.suspect_columns to "
            f"some of the inputs: {list_columns(inputs)}."
        )
    return named or attributes


def table_dataset(
    config: ConfigDict,
    frame: "pd.DataFrame",
    labels: Labels,
    parts: np.ndarray,
    *,
    inputs: Sequence[str],
    attributes: Sequence[str],
    task: str,
    copies: np.ndarray | None = None,
) -> Dataset:
    """The model reads the columns `inputs`, less those in `data.ignore`.

    `copies` are the rows' keys, if they are known already.
    """
    from rdbench_jax.data.tabular.columns import Numbers, encode_columns, fit_columns
    from rdbench_jax.data.tabular.row_copies import row_copies

    columns, rows = list(frame), members(parts)
    ignored = named_columns(config.data, "ignore", columns)
    inputs = [name for name in inputs if name not in ignored]
    if not set(inputs) - set(attributes):
        raise UserError(
            "The table has no column to learn from, beside its labels and the ignored ones. For "
            "text, set --config.data.text=COLUMN; for images, --config.data.filename=COLUMN."
        )
    suspects = _suspects(config, columns, inputs, attributes)
    categorical = [*attributes, *named_columns(config.data, "categorical", columns)]
    encodings = fit_columns(frame[inputs], rows[0], categorical)
    numeric = [encoding.column for encoding in encodings if isinstance(encoding, Numbers)]
    _log.info(
        f"Inputs as numbers: {list_columns(numeric)}. As categories: "
        f"{list_columns([name for name in inputs if name not in numeric])}."
    )
    encoded = encode_columns(encodings, frame)
    everything = Split({"row": encoded}, labels.labels, labels.attributes)
    train, validation, test = map(everything.take, rows)
    # The fingerprint sees standardised numbers and codes: neither units nor names.
    meanings = [encoding.meaning() for encoding in encodings]
    dataset = Dataset(
        train,
        validation,
        test,
        prepare=stored_rows,
        fingerprint=fingerprint([encoded, labels.groups, parts]),
        task=f"{task}, {len(frame):,} rows",
        modality="table",
        suspect_columns=np.array([e.column in suspects for e in encodings for _ in e.names()]),
        column_names=tuple(name for encoding in encodings for name in encoding.names()),
        encode=TableEncoder(encodings),
        contents=digest([], meanings, labels.class_names, labels.attribute_names),
        **labels.names(),
    )
    copies = row_copies(frame[inputs], labels.labels) if copies is None else copies
    return with_copies_marked(dataset, [copies[split] for split in rows])
