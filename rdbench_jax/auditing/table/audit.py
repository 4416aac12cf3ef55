"""How biased a table is, which columns give its classes away, and where a model fails."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rdbench_jax import tables
from rdbench_jax._core.notes import collect_notes
from rdbench_jax.auditing.report import listed
from rdbench_jax.auditing.table import measures, suspects
from rdbench_jax.auditing.table.columns import (
    EMPTY,
    MOST_UNBINNED,
    Column,
    ColumnReader,
    Unusable,
    note_unread_numbers,
)
from rdbench_jax.auditing.table.failures import Coded, find_failures
from rdbench_jax.auditing.table.measures import Figures
from rdbench_jax.auditing.table.next_step import Request
from rdbench_jax.auditing.table.rows import find_splits, rows_of_split, rows_where
from rdbench_jax.auditing.table.sections import TableReport, table_report
from rdbench_jax.auditing.table.texts import SAMPLED_CELLS, TextReader, Words, is_free_text
from rdbench_jax.auditing.table.verdict import ABOUT_FREE_TEXT, FREE_TEXT, table_verdict
from rdbench_jax.data.roles import model_outputs
from rdbench_jax.data.tabular.labelling import NO_PREDICTION, find_column, predicted_classes
from rdbench_jax.errors import UserError
from rdbench_jax.tables.frames import FRAME

FORMAT_VERSION = 1
MOST_CLASSES = 1_000
MOST_GROUPS = 250_000
MOST_BINS = 100
_FEWEST_ROWS_OF_A_CLASS = 5
_DEFAULTS = {"bins": 5, "threshold": 0.1, "smoothing": 0.0}


class _Outcomes(NamedTuple):
    predicted: np.ndarray  # bool [N]
    correct: np.ndarray  # bool [N]


class _Contents(NamedTuple):
    readers: dict[str, ColumnReader]
    texts: dict[str, TextReader]  # of the columns that may be free text
    first_rows: dict[str, pa.Array]
    unlabelled: int  # rows without a class, which are left out


def _read(
    table: tables.Table,
    class_columns: list[str],
    attributes: list[str],
    text: str | None,
    bins: int,
) -> _Contents:
    """`class_columns` are the target and, if there are any, the predictions."""
    named = [*class_columns, *attributes]
    readers = {
        name: ColumnReader(name, 0 if name in class_columns else bins)
        for name in (named if attributes else table.names)
        if name != text
    }
    texts = {} if text is None else {text: TextReader(is_text=True)}
    if not texts and len(class_columns) > 1:
        texts = {name: TextReader() for name in readers if name not in named}
    unlabelled = 0
    first_rows: dict[str, pa.Array] = {}
    for batch in table.batches:
        cells = dict(zip(table.names, batch, strict=True))
        labelled = pc.not_equal(pc.utf8_trim_whitespace(cells[class_columns[0]]), "")
        unlabelled += labelled.false_count
        if labelled.false_count:
            kept = (name for name in cells if name in readers or name in texts)
            cells = {name: cells[name].filter(labelled) for name in kept}
        if not first_rows and labelled.true_count:
            first_rows = {name: column[:SAMPLED_CELLS] for name, column in cells.items()}
        for name, reader in readers.items():
            reader.add(cells[name])
            if reader.problem and name in named:
                raise Unusable(name, reader.problem)
        for name, text_reader in texts.items():
            text_reader.add(cells[name])
    return _Contents(readers, texts, first_rows, unlabelled)


def _check_classes(target: str, labels: Column) -> None:
    size = len(labels.values)
    if size == 1:
        raise UserError(
            f"The column {target!r} has only one class, {labels.values[0][:40]!r}. "
            "A bias needs at least two: choose another --target."
        )
    if size > MOST_CLASSES:
        raise Unusable(target, f"it has {size:,} classes, and the limit is {MOST_CLASSES:,}")
    keys = [tables.category_key(name)[1] for name in labels.values]
    has_fractions = any(not isinstance(key, str) and key != int(key) for key in keys)
    if size > MOST_UNBINNED and (has_fractions or size > len(labels.codes) / 2):
        raise Unusable(target, f"its {size:,} values look like measurements or names")


def _note_small_classes(classes: dict[str, int]) -> list[str]:
    small = [f"{k[:40]!r} ({n})" for k, n in classes.items() if n < _FEWEST_ROWS_OF_A_CLASS]
    note = (
        f"{len(small):,} class(es) have under {_FEWEST_ROWS_OF_A_CLASS} rows, such as "
        f"{', '.join(small[:3])}. A value that never occurs with a class has an infinite "
        "magnitude: correct any stray labels, or pass --smoothing=0.5."
    )
    return [note] if small else []


def _note_empty_cells(figures: Mapping[str, Figures], classes: dict[str, int]) -> list[str]:
    """Says so if at least 1% of the rows count as biased only because a rare class misses them."""
    cases = {}
    for name, found in figures.items():
        sizes = {v: sum(found["counts"][v].values()) for v in found["biased_by_empty_cell"]}
        if sum(sizes.values()) >= sum(classes.values()) / 100:
            cases[name] = max(sizes, key=sizes.__getitem__)
    if not cases:
        return []
    (name, value), *others = cases.items()
    absent = [label for label, count in figures[name]["counts"][value].items() if not count]
    listed = " or ".join(f"{label[:40]!r} ({classes[label]:,} rows)" for label in absent[:3])
    return [
        f"The value {value[:40]!r} of {name[:40]!r} counts as biased only because it never occurs "
        f"with the class {listed}{' and others' * (len(absent) > 3)}. An empty cell makes a "
        "magnitude infinite, however rare the class. "
        + f"The same happens in {len(others):,} other column(s). " * bool(others)
        + "Trust the interval over the prevalence, or pass --smoothing=0.5."
    ]


def _score(name: str, predictions: Column, labels: Column) -> _Outcomes:
    predicted = predicted_classes(name, predictions.codes, predictions.values, labels.values)
    return _Outcomes(predicted != NO_PREDICTION, predicted == labels.codes)


def _values(column: Column) -> list[str]:
    """An empty cell is a value of its own: whether a cell is filled can give the class away."""
    name = "(empty)"
    while name in column.values:
        name = f"({name})"
    return column.values + [name] * bool(column.missing)


def _codes(column: Column) -> np.ndarray:
    """Into `_values`."""
    return np.where(column.codes < 0, len(column.values), column.codes)


def _count(labels: Column, column: Column, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
    shape = len(labels.values), len(_values(column))
    groups = labels.codes.astype(np.intp) * shape[1] + _codes(column)
    return np.bincount(groups[rows], minlength=shape[0] * shape[1]).reshape(shape)


def _tally(
    reader: ColumnReader, labels: Column, notes: list[str], is_suspect: bool
) -> tuple[Column, np.ndarray]:
    column = reader.finish()
    notes += note_unread_numbers(reader.name, column)
    if (groups := len(labels.values) * len(column.values)) > MOST_GROUPS:
        raise Unusable(reader.name, f"it makes {groups:,} groups, and the limit is {MOST_GROUPS:,}")
    counts = _count(labels, column)
    if is_suspect and (reason := suspects.reason_not_to_rank(reader.name, column, counts)):
        raise Unusable(reader.name, reason)
    return column, counts


def _describe(
    labels: Column,
    column: Column,
    counts: np.ndarray,
    outcomes: _Outcomes | None,
    threshold: float,
    smoothing: float,
) -> Figures:
    figures = measures.describe_bias(counts, labels.values, _values(column), threshold, smoothing)
    accuracy = None
    if outcomes:
        tallies = (_count(labels, column, rows) for rows in (outcomes.correct, outcomes.predicted))
        correct, predicted = tallies
        accuracy = measures.describe_accuracy(correct, predicted, labels.values, figures)
    return {
        "explained": suspects.explained(counts),
        "missing": column.missing,
        "bins": column.ranges,
        **figures,
        "predictions": accuracy,
    }


def _words(name: str, reader: TextReader, predicted: np.ndarray, notes: list[str]) -> Words:
    """Of the rows that have a prediction, which are numbered anew."""
    words, numbers = reader.finish(), np.cumsum(predicted) - 1
    if not len(words.codes):
        raise Unusable(name, "it has no word")
    if len(words.searched) < len(predicted):
        notes.append(
            f"The column {name!r} holds much text, so its words were searched in a random "
            f"{len(words.searched):,} of the rows."
        )
    searched, kept = words.searched[predicted[words.searched]], predicted[words.rows]
    return Words(words.vocabulary, numbers[searched], numbers[words.rows[kept]], words.codes[kept])


def _find_failures(
    labels: Column,
    outcomes: _Outcomes,
    columns: Mapping[str, Column],
    texts: Mapping[str, TextReader],
    notes: list[str],
) -> Figures:
    rows = outcomes.predicted
    return find_failures(
        Coded(labels.codes[rows], labels.values),
        ~outcomes.correct[rows],
        {name: Coded(_codes(column)[rows], _values(column)) for name, column in columns.items()},
        {name: _words(name, reader, rows, notes) for name, reader in texts.items()},
    )


def _column_name(name: object) -> str:
    if not isinstance(name, str | int | np.integer):
        raise UserError(
            f"Columns are given by their names, not as a {type(name).__name__}. Add the values to "
            "the table first, as in frame.assign(guess=values)."
        )
    return str(name)


def _check_request(named: list[str], threshold: float, smoothing: float, bins: int) -> None:
    measures.check_setting("threshold", threshold)
    measures.check_setting("smoothing", smoothing)
    if bins != 0 and not 2 <= bins <= MOST_BINS:
        raise UserError(f"--bins must be 0, or from 2 to {MOST_BINS}, not {bins}.")
    if twice := [name for name in named if named.count(name) > 1]:
        raise UserError(
            f"The column {twice[0]!r} is named twice. The target, the predictions, the text and "
            "each attribute must be different columns."
        )


def audit_table(
    path: str | os.PathLike[str] | pd.DataFrame,
    target: str,
    attributes: str | Sequence[str] = (),
    *,
    predictions: str | None = None,
    text: str | None = None,
    where: Mapping[str, str] | None = None,
    names: Sequence[str] | None = None,
    bins: int = 5,
    threshold: float = 0.1,
    smoothing: float = 0.0,
    split: str | None = None,
) -> TableReport:
    """Measures the bias of each attribute. The arguments are those of the command line.

    Args:
        path: any file that `tables.read_table` takes, or a DataFrame, whose index is ignored.
        target: the column of classes.
        attributes: the suspect columns. With none, every column is measured and ranked.
        predictions: a column of predicted classes. The audit then gives the accuracy by group, and
            searches the columns and their pairs for where the model fails.
        text: a column of free text, whose words are searched too. Without `attributes`, such
            columns are found by default.
        where: audits only the rows that have these values in these columns.
        names: the columns of a file without a header.
        bins: how many ranges a numeric column is cut into; 0 keeps each value.
        threshold: the magnitude, in nats, above which a value is biased.
        smoothing: added to each group's count.
        split: the column of train, val and test, or "" for none. By default it is found as training
            finds it. Its training rows are audited, or with `predictions` the others.

    Returns:
        A report that prints as the command's text, and has `json`, `to_frame` and `plot`.
    """
    named = [attributes] if isinstance(attributes, str | int) else list(attributes)
    chosen, target = list(dict.fromkeys(map(_column_name, named))), _column_name(target)
    predictions, text = (None if n is None else _column_name(n) for n in (predictions, text))
    is_frame = isinstance(path, pd.DataFrame)
    file = FRAME if is_frame else Path(path)
    class_columns = [target] if predictions is None else [target, predictions]
    if text is not None and predictions is None:
        raise UserError("--text ranks words by where a model fails, so it needs --predictions.")
    wanted = [*class_columns, *chosen, *([] if text is None else [text])]
    _check_request(wanted, threshold, smoothing, bins)
    where = {_column_name(name): str(value) for name, value in (where or {}).items()}
    wanted += [*where, *filter(None, [split])]

    @contextlib.contextmanager
    def opened(only_wanted: bool) -> Iterator[tables.Table]:
        with tables.open_table(path, wanted=wanted, names=names, only_wanted=only_wanted) as table:
            for name, value in where.items():
                table = rows_where(table, name, value, split)
            yield table

    with collect_notes(), opened(only_wanted=False) as table:  # The next reading gives the notes.
        splits = find_splits(table, class_columns, split)
    # A balanced test split would hide the data's bias, and training rows a model's failures.
    by_split = splits.hold_out_rows and not find_column(str(splits.column), [*chosen, *where])
    wanted += [str(splits.column)] * (by_split and split is None)
    with collect_notes() as notes:
        with opened(only_wanted=bool(chosen)) as table:
            if by_split:
                table = rows_of_split(table, str(splits.column), held_out=predictions is not None)
                notes.append(
                    f"Only the {'training' if predictions is None else 'held-out'} rows of the "
                    f"column {splits.column!r} are audited. With --split= every row is."
                )
            readers, texts, first_rows, unlabelled = _read(table, class_columns, chosen, text, bins)
        labels = readers.pop(target).finish()
        _check_classes(target, labels)
        classes = dict(zip(labels.values, np.bincount(labels.codes).tolist(), strict=True))
        if unlabelled:
            notes.append(f"{unlabelled:,} row(s) are missing {target!r}, and are left out.")
        notes += _note_small_classes(classes)
        outcomes = None
        if predictions is not None:
            outcomes = _score(predictions, readers.pop(predictions).finish(), labels)

        figures, columns, can_rank = {}, {}, False
        not_ranked = {} if text is None or chosen else {text: FREE_TEXT}
        if not chosen:
            outputs = model_outputs(list(readers), predictions is not None)
            set_aside = dict.fromkeys(outputs, "it is a model's output")
            if by_split:
                set_aside[str(splits.column)] = "it holds the splits"
            not_ranked |= set_aside
            for name in set_aside:
                del readers[name]
                texts.pop(name, None)
        for name, reader in readers.items():
            try:
                column, counts = _tally(reader, labels, notes, is_suspect=not chosen)
            except Unusable as error:
                if chosen:
                    raise
                if is_free_text(first_rows[name]):
                    not_ranked[name] = FREE_TEXT
                elif not (name.startswith(tables.UNNAMED) and error.reason == EMPTY):
                    not_ranked[name] = error.reason
            else:
                reason = suspects.reason_not_to_rank(name, column, counts)
                if reason and is_free_text(first_rows[name]):
                    raise UserError(f"The column {name!r} is free text. {ABOUT_FREE_TEXT}")
                figures[name] = _describe(labels, column, counts, outcomes, threshold, smoothing)
                can_rank |= not reason
                if outcomes:
                    columns[name] = column

    texts = {
        name: reader for name, reader in texts.items() if reader.is_text and name not in figures
    }
    if not (figures or texts):
        reasons = "; ".join(f"{name[:40]!r}: {why}" for name, why in list(not_ranked.items())[:5])
        remedy = "Add the columns that you suspect, or name one with --attribute."
        remedy = ABOUT_FREE_TEXT if FREE_TEXT in not_ranked.values() else remedy
        raise UserError(
            f"{file} has no column to rank ({reasons or 'there is no other'}). {remedy}"
        )
    ranking = None if chosen else sorted(figures, key=lambda k: (-figures[k]["explained"], k))
    figures = {name: figures[name] for name in ranking or chosen}
    notes += _note_empty_cells(figures, classes)
    failures: Figures = {"failures": None, "shortcuts": None}
    if outcomes:
        failures = _find_failures(labels, outcomes, columns, texts, notes)
    audit = {
        "format_version": FORMAT_VERSION,
        "table": file.name,
        "target": target,
        "where": where,
        "threshold": threshold,
        "smoothing": smoothing,
        "rows": len(labels.codes),
        "missing_target": unlabelled,
        "missing_predictions": int(np.sum(~outcomes.predicted)) if outcomes else None,
        "classes": classes,
        "notes": notes,
        "ranking": ranking,
        "not_ranked": dict(sorted(not_ranked.items())),
        "attributes": figures,
        **failures,
    }
    flags: list[tuple[str, object]] = [
        ("table", None if is_frame else file.expanduser()),
        ("target", target),
        ("predictions", predictions),
        ("text", text),
        ("split", split),
        *(("where", f"{name}={value}") for name, value in where.items()),
        ("names", listed(names) if names else None),
        ("bins", bins),
        ("threshold", threshold),
        ("smoothing", smoothing),
    ]
    flags = [(flag, value) for flag, value in flags if value != _DEFAULTS.get(flag)]
    request = Request(flags, first_rows, can_rank, splits)
    return table_report(audit, table_verdict(audit, request))
