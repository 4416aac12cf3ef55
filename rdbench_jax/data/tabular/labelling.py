"""Classes and attributes from the named columns of a table."""

import csv
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rdbench_jax._core.notes import note
from rdbench_jax.data.dataset import NO_ATTRIBUTES
from rdbench_jax.errors import UserError, unknown

if TYPE_CHECKING:
    import pandas as pd

MISSING = "(missing)"
NO_PREDICTION, NO_SUCH_CLASS = -1, -2

MOST_CLASSES, MOST_VALUES, MOST_GROUPS = 1000, 100, 10_000
_FEWEST_ROWS_TO_JUDGE = 20


class Labels(NamedTuple):
    labels: np.ndarray
    attributes: np.ndarray
    class_names: tuple[str, ...]
    attribute_names: tuple[str, ...]
    factors: Mapping[str, tuple[str, ...]] = {}

    @property
    def groups(self) -> np.ndarray:
        return self.labels * len(self.attribute_names) + self.attributes

    def names(self) -> dict[str, Any]:
        """The fields that `Dataset` takes."""
        return {key: getattr(self, key) for key in ("class_names", "attribute_names", "factors")}


def _key(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name.strip()).casefold()


def find_column(name: str, columns: Iterable[str]) -> str | None:
    """The column that `name` means, whatever its letter case, hyphens and underscores."""
    matches = [column for column in columns if _key(column) == _key(name)]
    return name if name in matches else next(iter(matches), None)


def named_columns(settings: Mapping[str, Any], field: str, columns: Sequence[str]) -> list[str]:
    """The columns that a field of `config.data` lists, with commas between them."""
    text = settings[field]
    rows = csv.reader(text.splitlines(), skipinitialspace=True)
    names = [text] if find_column(text, columns) else [name for row in rows for name in row]
    found = []
    for name in filter(str.strip, names):
        if (column := find_column(name, columns)) is None:
            raise UserError(f"data.{field}: {unknown('column', name, columns)}")
        found.append(column)
    return list(dict.fromkeys(found))


def task_columns(settings: Mapping[str, Any], columns: Sequence[str]) -> tuple[str, list[str]]:
    """The column of `data.target`, and those of `data.attribute`."""
    targets, attributes = (named_columns(settings, f, columns) for f in ("target", "attribute"))
    if len(targets) != 1:
        raise UserError("data.target must name one column. Set --config.data.target.")
    if targets[0] in attributes:
        raise UserError(
            f"data.target and data.attribute are both {targets[0]!r}. Change one of them."
        )
    return targets[0], attributes


def describe_task(target: str, attributes: Sequence[str]) -> str:
    return f"{target} against {' and '.join(attributes)}" if attributes else target


def with_targets(frame: "pd.DataFrame", target: str) -> "pd.DataFrame":
    """Without the rows that have no class, which can be neither trained on nor scored."""
    empty = frame[target].str.strip() == ""
    if empty.all():
        raise UserError(f"The column {target!r} is empty. Set --config.data.target to another.")
    if empty.any():
        note(f"left out {empty.sum():,} row(s) whose {target!r} is empty.")
    return frame[~empty]


def _read_values(column: "pd.Series", field: str, most: int) -> tuple[np.ndarray, tuple[str, ...]]:
    from rdbench_jax.tables import categories

    codes, names = categories(column)
    if len(names) > min(most, max(len(column), _FEWEST_ROWS_TO_JUDGE) // 2):
        raise UserError(
            f"The column {column.name!r} has {len(names):,} values in {len(column):,} rows, but "
            f"data.{field} takes at most {most:,}, and one for every two rows. Group its values "
            f"into fewer, or set --config.data.{field} to another column."
        )
    if missing := np.count_nonzero(codes < 0):
        note(f"{missing:,} row(s) lack {column.name!r}, and count as {MISSING}.")
        codes, names = np.where(codes < 0, len(names), codes), [*names, MISSING]
    return codes.astype(np.int32), tuple(names)


def read_labels(frame: "pd.DataFrame", target: str, attributes: Sequence[str]) -> Labels:
    labels, class_names = _read_values(frame[target], "target", MOST_CLASSES)
    if not attributes:
        return Labels(labels, np.zeros_like(labels), class_names, NO_ATTRIBUTES)
    columns = [_read_values(frame[name], "attribute", MOST_VALUES) for name in attributes]
    codes, values = zip(*columns, strict=True)
    shape = [len(names) for names in values]
    if (groups := len(class_names) * math.prod(shape)) > MOST_GROUPS:
        raise UserError(
            f"{describe_task(target, attributes)} makes {groups:,} groups, and the limit is "
            f"{MOST_GROUPS:,}. Name fewer attributes, or group their values."
        )
    return Labels(
        labels,
        np.asarray(np.ravel_multi_index(codes, shape), np.int32),
        class_names,
        tuple(" & ".join(names) for names in product(*values)),
        dict(zip(attributes, values, strict=True)) if len(attributes) > 1 else {},
    )


def predicted_classes(
    name: str, codes: np.ndarray, values: Sequence[str], class_names: Sequence[str]
) -> np.ndarray:
    """A column of predictions as classes [N], from its `values` and `codes` (-1 if empty).

    A model may know classes that the data lacks. Those are `NO_SUCH_CLASS`, and so always wrong.
    """
    from rdbench_jax.tables import category_key

    if not values:
        raise UserError(f"The column {name!r} is empty. Fill it, or leave --predictions out.")
    known = {category_key(value): code for code, value in enumerate(class_names)}
    classes = [known.get(category_key(value), NO_SUCH_CLASS) for value in values]
    predicted = np.array([*classes, NO_PREDICTION])[codes]
    if strays := np.count_nonzero(predicted == NO_SUCH_CLASS):
        example = values[classes.index(NO_SUCH_CLASS)][:40]
        problem = f"{strays:,} prediction(s) in {name!r} name no class, such as {example!r}"
        # A class that is never predicted beside a name that is no class suggests two spellings.
        if strays > np.sum(codes >= 0) / 2 or not {*classes} >= {*known.values()}:
            raise UserError(
                f"{problem}. Write each as a class of the target, not as a score or a code: "
                f"{', '.join(repr(value[:40]) for value in class_names[:5])}."
            )
        note(f"{problem}. They count as wrong.")
    if missing := np.count_nonzero(codes < 0):
        note(f"{missing:,} row(s) have no prediction in {name!r}, and are left out.")
    return predicted


def match_classes(model_names: Sequence[str], class_names: Sequence[str]) -> np.ndarray | None:
    """The data's class for each of a model's outputs, or None if the two don't correspond.

    >>> match_classes(["Dog", "Cat", "Fox"], ["cat", "dog"]).tolist()
    [1, 0, -2]
    >>> match_classes(["NEGATIVE", "POSITIVE"], ["0", "1"]).tolist()
    [0, 1]
    """
    from rdbench_jax.tables import category_key

    known = {category_key(name): code for code, name in enumerate(class_names)}
    numbers = [str(index) for index in range(len(model_names))]
    is_as_many = len(model_names) == len(class_names)
    is_unnamed = list(model_names) == [f"LABEL_{number}" for number in numbers]
    # A model with names of its own may be any model, so its numbers count only if they all occur.
    for names in (model_names, numbers) if is_as_many or is_unnamed else (model_names,):
        classes = [known.get(category_key(name), NO_SUCH_CLASS) for name in names]
        if {*classes} >= {*known.values()}:
            return np.array(classes)
    if not (is_unnamed and is_as_many):
        return None
    note(
        "the model doesn't name its classes, so they are taken in alphabetical order: "
        f"{', '.join(name[:40] for name in class_names[:5])}. id2label in its config sets another."
    )
    return np.arange(len(class_names))
