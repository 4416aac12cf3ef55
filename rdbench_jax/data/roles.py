"""Which columns of a user's table hold the class, the attributes, the split, images or text."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from rdbench_jax.data.images.decoding import is_image_name
from rdbench_jax.data.splitting import TRAIN, part_named
from rdbench_jax.data.tabular.labelling import find_column, named_columns, task_columns
from rdbench_jax.data.tabular.rows import list_columns
from rdbench_jax.errors import UserError

# SubpopBench's names. A table needn't have these columns, the class's aside.
USUAL = {"target": "y", "attribute": "a", "split": "split", "filename": "filename", "text": "text"}
GUESSED = "guessed_attribute"
# The names in the table that `audit --groups` writes. Each stands in where the usual one is absent.
_STAND_INS = {"target": "label", "attribute": GUESSED}
_MODEL_OUTPUT = re.compile(
    r"(^|[\W_])(prediction|predicted|pred|probability|proba?|logit|confidence)s?([\W_\d]|$)"
)

FirstRows = Mapping[str, Sequence[str]]  # the first cells of every column


class Roles(NamedTuple):
    """The columns that play each role."""

    target: str
    attributes: list[str]
    split: list[str]
    filename: list[str]
    text: list[str]

    @property
    def modality(self) -> str:
        return "image" if self.filename else "text" if self.text else "table"


def _are_image_names(cells: Iterable[str]) -> bool:
    filled = [cell.strip() for cell in cells if cell.strip()]
    return 2 * sum(is_image_name(cell) and "://" not in cell for cell in filled) > len(filled)


def _are_split_names(cells: Iterable[str]) -> bool:
    """Words only: under another name than `split`, 0, 1 and 2 could be anything."""
    parts = {part_named(cell, numbers=False) for cell in set(cells) if cell.strip()}
    return TRAIN in parts and None not in parts


_BY_THEIR_CELLS = {"filename": _are_image_names, "split": _are_split_names}


def column_for(role: str, first_rows: FirstRows) -> str:
    """The column for a role that the user gave none: by its usual name, or else by its cells."""
    if find_column(USUAL[role], first_rows):
        return USUAL[role]
    if role in _STAND_INS and find_column(_STAND_INS[role], first_rows):
        return _STAND_INS[role]
    fits = _BY_THEIR_CELLS.get(role)
    found = [name for name, cells in first_rows.items() if fits and fits(cells)]
    if len(found) > 1:
        raise UserError(
            f"The columns {list_columns(found)} could each be the {role}. Set "
            f"--config.data.{role} to one of them."
        )
    return found[0] if found else USUAL[role]


def with_every_role(asked: Mapping[str, Any], first_rows: FirstRows) -> dict[str, Any]:
    """`asked`, which has fields of `config.data`, and a column for each role that it lacks."""
    columns, fields = list(first_rows), dict(asked)
    named = [role for role in (*USUAL, "ignore", "categorical") if asked.get(role)]
    taken = {
        column
        for role in named
        if asked[role] != USUAL.get(role)
        for column in named_columns(asked, role, columns)
    }
    free = {name: cells for name, cells in first_rows.items() if name not in taken}
    has_text = bool(asked.get("text", find_column(USUAL["text"], free)))
    for role in USUAL.keys() - asked.keys():
        # Text comes before files under another name, which may be anything that goes with it.
        fields[role] = USUAL[role] if role == "filename" and has_text else column_for(role, free)
    return fields


def find_roles(data: Mapping[str, Any], columns: Sequence[str]) -> Roles:
    fields = {role: data[role] for role in USUAL}
    chosen = {role for role in USUAL if role == "target" or fields[role] != USUAL[role]}
    taken = {column for role in chosen for column in named_columns(fields, role, columns)}
    has_inputs = any(fields[role] for role in chosen & {"filename", "text"})
    for role in USUAL.keys() - chosen:
        is_overruled = has_inputs and role in ("filename", "text")
        if is_overruled or find_column(fields[role], columns) in (None, *taken):
            fields[role] = ""
    others = (named_columns(fields, role, columns) for role in ("split", "filename", "text"))
    roles = Roles(*task_columns(fields, columns), *others)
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


def model_outputs(columns: Sequence[str], has_predictions: bool) -> list[str]:
    """The columns that a model wrote, as `predict` and most programs name them.

    In a table without predictions, such a name may belong to an input.

    >>> model_outputs(["age", "prediction", "probability_cat", "predator"], False)
    ['prediction', 'probability_cat']
    """
    if not (has_predictions or find_column("prediction", columns)):
        return []
    return [name for name in columns if _MODEL_OUTPUT.search(name.lower())]
