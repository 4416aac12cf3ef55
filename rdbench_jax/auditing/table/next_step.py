"""The command that a table audit's verdict offers, which must work on that very table."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa

from rdbench_jax import tables
from rdbench_jax.auditing.report import command_line, listed, short, training_command
from rdbench_jax.auditing.table.measures import Figures
from rdbench_jax.auditing.table.rows import Splits
from rdbench_jax.auditing.table.texts import is_free_text
from rdbench_jax.data.images.decoding import is_image_name
from rdbench_jax.data.tabular.labelling import MOST_GROUPS, MOST_VALUES, find_column

_MOST_TEXTS = 2
_FEWEST_ROWS_OF_A_CLASS = 20
_GAPS = {"(empty)", "na", "nan", "?"}
_NUMERAL = re.compile(r"[\W_]*\d[\W\d_]*")


class Request(NamedTuple):
    """What an audit was asked, and what its JSON doesn't say of the table."""

    flags: Sequence[tuple[str, object]]  # that repeat it, but for --attribute
    first_rows: Mapping[str, pa.Array]
    can_rank: bool  # whether it would work without --attribute
    splits: Splits


class Step(NamedTuple):
    about: str = ""
    command: str = ""


def _is_plain_number(value: str) -> bool:
    return not tables.category_key(value)[0] or value.lower() in _GAPS


def _can_be_attribute(audit: Figures, name: str | None) -> bool:
    figures = audit["attributes"].get(name)
    if not figures or figures["bins"]:
        return False
    most = min(MOST_VALUES, MOST_GROUPS // len(audit["classes"]), audit["rows"] // 2)
    return len(figures["counts"]) <= most


def _input_fields(audit: Figures, ignored: list[str], split: str | None) -> dict[str, str]:
    """Sets aside the columns that mix numbers with words, which training would refuse."""
    categorical = []
    for name, figures in audit["attributes"].items():
        values = list(figures["counts"])[figures["bins"] :]
        if all(map(_is_plain_number, values)):
            continue
        if figures["bins"]:
            ignored.append(name)
        elif any(map(_NUMERAL.fullmatch, values)):
            categorical.append(name)
    ignored += [name for name in audit["not_ranked"] if name != split]
    fields = {"ignore": ignored, "categorical": categorical}
    return {field: listed(names) for field, names in fields.items() if names}


def training_step(audit: Figures, request: Request, column: str | None) -> Step | None:
    """Training against `column`, or on the errors alone. None if the table doesn't suit it."""
    flags, cells = dict(request.flags), request.first_rows
    texts = [name for name in cells if name in audit["not_ranked"] and is_free_text(cells[name])]
    texts = [str(flags["text"])] if "text" in flags else texts
    split, has_split = request.splits.column, request.splits.are_named
    has_attribute = column != split and _can_be_attribute(audit, column)
    if (
        # Training can't use such a split, and drawing another in its place would flatter.
        (has_split and not request.splits.suit_training)
        or flags.keys() & {"where", "names"}
        or len(texts) > _MOST_TEXTS
        or min(audit["classes"].values()) < _FEWEST_ROWS_OF_A_CLASS
        or any(
            is_image_name(cell.strip()) for own in cells.values() for cell in own[:3].to_pylist()
        )
        or not (texts or len(audit["attributes"]) > 1)
        or not (has_attribute or audit["failures"])
    ):
        return None
    attribute = [str(column)] * has_attribute
    fields = {"path": flags["table"], "target": audit["target"], "attribute": listed(attribute)}
    ignored = [str(flags["predictions"])] if audit["failures"] else []
    if split or "split" in flags:
        fields["split"] = listed([str(split)]) if has_split else ""
        ignored += [split] if split and not has_split else []
    # Training gives these names a role unless it is told otherwise.
    fields |= {role: "" for role in ("filename", "text") if find_column(role, cells)}
    fields |= {"text": listed(texts)} if texts else _input_fields(audit, ignored, split)

    name = short(str(column))
    if not audit["failures"]:
        method, aim = "erm", f"and reports its accuracy for each class and value of {name}"
    elif has_attribute:
        method, aim = "group_dro", f"to do well in every class whatever the value of {name}"
    else:
        method, aim = "jtt", "with more weight on the rows that a first model gets wrong"
    model = "a classifier on a pretrained text model" if texts else "a small network"
    return Step(
        f"The command trains {model} with this table, {aim}."
        + " Name any column that copies the class in --config.data.ignore." * (not texts),
        training_command("scale=frozen," * bool(texts) + f"method={method}", **fields),
    )


def closer_look(request: Request, columns: Sequence[str]) -> Step:
    if not columns:
        return Step()
    return Step(
        f"The command gives every figure for {' and '.join(map(short, columns))}.",
        command_line("audit", [*request.flags, ("attribute", listed(columns))]),
    )


def wider_look(request: Request) -> Step:
    if not request.can_rank:
        return Step()
    return Step(
        "The command searches all the other columns too.", command_line("audit", request.flags)
    )
