"""Which columns of a user's table hold the class, the attributes, the split, images or text."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rdbench_jax.data.images.decoding import is_image_name
from rdbench_jax.data.tabular.labelling import find_column, named_columns, task_columns
from rdbench_jax.errors import UserError

# SubpopBench's names. A table needn't have a column that a field names by default.
USUAL = {"attribute": "a", "split": "split", "filename": "filename", "text": "text"}
GUESSED = "guessed_attribute"
# The names in the table that `audit --groups` writes. Each stands in where the usual one is absent.
_STAND_INS = {"target": ("y", "label"), "attribute": (USUAL["attribute"], GUESSED)}
_ROWS_SAMPLED = 100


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


def find_roles(data: Mapping[str, Any], columns: Sequence[str]) -> Roles:
    fields = {field: data[field] for field in ("target", *USUAL)}
    chosen = [field for field, name in fields.items() if name != USUAL.get(field)]
    taken = {column for field in chosen for column in named_columns(fields, field, columns)}
    for field in USUAL.keys() - chosen:
        is_overruled = field in ("filename", "text") and any(
            fields[other] for other in {"filename", "text"} & {*chosen}
        )
        if is_overruled or find_column(fields[field], columns) in (None, *taken):
            fields[field] = ""
    others = (named_columns(fields, field, columns) for field in ("split", "filename", "text"))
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


def stand_ins(path: Path, fields: Collection[str]) -> dict[str, str]:
    """For those of `fields` whose usual column the table lacks, another that it has."""
    from rdbench_jax.tables import open_table

    try:
        with open_table(path) as table:
            columns = table.names
    except UserError:
        return {}  # `table_roles` knows the class's column, and so says more.
    return {
        field: other
        for field, (usual, other) in _STAND_INS.items()
        if field in fields and not find_column(usual, columns) and find_column(other, columns)
    }


def table_roles(path: Path, data: Mapping[str, Any]) -> Roles:
    from rdbench_jax.tables import open_table

    try:
        with open_table(path, wanted=[data["target"]]) as table:
            columns = table.names
    except UserError as error:
        hint = " --config.data.target names the class's column." * ("Unknown column" in str(error))
        raise UserError(f"{error}{hint}") from error
    return find_roles(data, columns)


def _are_image_names(cells: Iterable[str]) -> bool:
    filled = [cell.strip() for cell in cells if cell.strip()]
    return 2 * sum(is_image_name(cell) and "://" not in cell for cell in filled) > len(filled)


def unused_image_columns(path: Path, data: Mapping[str, Any], roles: Roles) -> list[str]:
    """The columns of image files that no field names, in a table that is not read as images."""
    from rdbench_jax.tables import open_table

    if roles.filename or not data["filename"]:
        return []
    with open_table(path, wanted=[data["target"]]) as table:
        first_rows = (column[:_ROWS_SAMPLED].to_pylist() for column in next(table.batches))
        columns = dict(zip(table.names, first_rows, strict=True))
    named = [roles.target, *roles.attributes, *roles.text]
    for field in ("ignore", "categorical"):
        named += named_columns(data, field, list(columns))
    return [name for name in columns if name not in named and _are_image_names(columns[name])]
