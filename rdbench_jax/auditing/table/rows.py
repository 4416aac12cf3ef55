"""Which of a table's rows are audited: those that the user names, and those of the right split."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import pyarrow as pa

from rdbench_jax import tables
from rdbench_jax.auditing.report import with_flags
from rdbench_jax.auditing.table.texts import SAMPLED_CELLS
from rdbench_jax.data.roles import column_for
from rdbench_jax.data.splitting import TRAIN, part_named
from rdbench_jax.data.tabular.labelling import find_column
from rdbench_jax.errors import UserError


class Splits(NamedTuple):
    column: str | None
    classes_by_part: Mapping[int | None, set[object]]  # None is for cells that name no split
    usable_parts: set[int | None]  # those with a row that has a class and any prediction

    @property
    def are_named(self) -> bool:
        return bool(self.classes_by_part.keys() - {None})

    @property
    def suit_training(self) -> bool:
        parts = self.classes_by_part
        return None not in parts and parts.get(TRAIN) == set().union(*parts.values())

    @property
    def hold_out_rows(self) -> bool:
        parts = self.usable_parts
        return None not in parts and TRAIN in parts and len(parts) > 1


def _keep(table: tables.Table, name: str, fits: Callable[[str], bool], wanted: str) -> tables.Table:
    def batches() -> Iterator[list[pa.Array]]:
        index, found, example = table.names.index(name), 0, ""
        for batch in table.batches:
            encoded = batch[index].dictionary_encode()
            spellings = encoded.dictionary.to_pylist()
            kept = pa.array(map(fits, spellings), pa.bool_()).take(encoded.indices)
            found += kept.true_count
            example = example or ", ".join(repr(cell[:40]) for cell in spellings[:5])
            yield [column.filter(kept) for column in batch]
        if not found:
            raise UserError(f"No row has {wanted} in {name!r}. Its values include {example}.")

    return table._replace(batches=batches())


def rows_where(table: tables.Table, name: str, value: str, split: str | None) -> tables.Table:
    is_part = find_column(name, [split or "split"]) and part_named(value) is not None
    meaning = part_named if is_part else tables.category_key
    return _keep(table, name, lambda cell: meaning(cell) == meaning(value), repr(value))


def rows_of_split(table: tables.Table, column: str, held_out: bool) -> tables.Table:
    def fits(cell: str) -> bool:
        return (part := part_named(cell)) is not None and (part != TRAIN) == held_out

    return _keep(table, column, fits, "such a split")


def find_splits(table: tables.Table, class_columns: Sequence[str], split: str | None) -> Splits:
    """The column is the one that training would read. Without one, only the first rows are read."""
    first = next(batch for batch in table.batches if len(batch[0]))
    cells = {
        name: own[:SAMPLED_CELLS].to_pylist()
        for name, own in zip(table.names, first, strict=True)
        if name not in class_columns
    }
    with with_flags({"data.split": "--split"}):
        column = find_column(column_for("split", cells) if split is None else split, cells)
    parts: dict[int | None, set[object]] = defaultdict(set)
    usable = set()
    for batch in chain([first], table.batches) if column else ():
        read = {name: batch[table.names.index(name)] for name in (str(column), *class_columns)}
        for row in pa.table(read).group_by(list(read)).aggregate([]).to_pylist():
            part, label = part_named(row[column]), row[class_columns[0]]
            if label.strip():
                parts[part].add(tables.category_key(label))
            if all(row[name].strip() for name in class_columns):
                usable.add(part)
    return Splits(column, dict(parts), usable)
