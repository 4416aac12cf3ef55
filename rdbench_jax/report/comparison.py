"""Many runs as one table of means and spreads over seeds, in each form of output."""

import dataclasses
import functools
import math
import re
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from rdbench_jax import metrics
from rdbench_jax._core import escape
from rdbench_jax._core.table import Table
from rdbench_jax.errors import UserError, unknown
from rdbench_jax.evaluation.figures import UNDEFINED
from rdbench_jax.evaluation.scores import SUMMARIES
from rdbench_jax.evaluation.stress_scores import show_c
from rdbench_jax.evaluation.summary import (
    ABOUT_THE_GAP,
    CROSS_TARGET,
    describe_group_labels,
    describe_model,
    note_empty_groups,
)
from rdbench_jax.report import names
from rdbench_jax.report.baseline import Against, against
from rdbench_jax.report.figures import BY_CLASS, BY_GROUP, depends_on_c, number, title
from rdbench_jax.report.tuning import describe_budget, is_unequal
from rdbench_jax.runs.finding import Findings
from rdbench_jax.runs.later_stress import StressedLater
from rdbench_jax.runs.pooling import UNLESS_SHOWN, Row, describe_settings, pool

_KEYS = ("data", "scale", "bias", "model", "method")
_DIFFERENCE_PARTS = ("difference", "difference_low", "difference_high", "p")
_MIXED_C = (
    "The fresh heads' C (stress.inverse_l2) differs between rows, and that alone can move their "
    "figures by many points. Compare only rows with the same C."
)
# The test figures of every data set. Any others are its own, and are shown.
_STANDARD = {f"test.{name}" for name in SUMMARIES}


class Cell(NamedTuple):
    row: Row | None  # A pivot may have none for a column.
    figure: str


class Line(NamedTuple):
    """A line of the table. Only a pivot's has several rows."""

    label: tuple[str, ...]
    rows: Sequence[Row]
    cells: Sequence[Cell]


def _judged_figures(rows: Sequence[Row]) -> tuple[str, ...]:
    lacks_groups = any(row.mean(BY_GROUP[0]) is None for row in rows)
    return BY_GROUP + BY_CLASS if lacks_groups else BY_GROUP


def _usual_figures(rows: Sequence[Row], known: Sequence[str]) -> list[str]:
    wanted = [
        "test.accuracy",
        "test.conflicting_accuracy",
        *_judged_figures(rows),
        *(name for name in known if name.startswith(("test.", "gaps.")) and name not in _STANDARD),
        "stress.worst_group_accuracy",
        *(name for name in known if re.fullmatch(rf"stress\.{CROSS_TARGET}_accuracy", name)),
        "stress.class_balanced_worst_group_accuracy",
        "stress.shortcut_gap",
        "stress.probe_accuracy",
        "stress.mlp_probe_accuracy",
    ]
    return [f for f in dict.fromkeys(wanted) if any(row.mean(f) is not None for row in rows)]


def _values_of_c(rows: Sequence[Row], figures: Sequence[str]) -> set[float]:
    """Those on which the figures depend. None do unless they come from the stress test."""
    if not any(map(depends_on_c, figures)):
        return set()
    return {row.inverse_l2 for row in rows if row.inverse_l2 is not None}


def _c_cell(row: Row) -> str:
    return UNDEFINED if row.inverse_l2 is None else show_c(row.inverse_l2)


def _selection(row: Row) -> str:
    rule = row.config.sweep.rule
    return f"{row.selection}, settings by {rule}" if rule else row.selection


def _run_notes(row: Row) -> list[str]:
    notes = [note for run in row.runs for note in run.results.get("notes") or ()]
    if any(isinstance(run, StressedLater) for run in row.runs):
        notes.append("Its fresh heads' figures come from a later stress test, in stress.json.")
    return notes


def _with_subject(note: str, row: Row, rows: Sequence[Row]) -> str:
    """Names the rows that a note holds for, so that what many share reads the same for each."""

    def holds_for(others: Iterable[Row]) -> bool:
        return all(note in _run_notes(other) for other in others)

    method, rivals = row.config.method, [r for r in rows if r.benchmark == row.benchmark]
    if any(other.config.method != method for other in rivals) and holds_for(rivals):
        if holds_for(rows):
            return note
        return f"{_place(row, row.data_fields)}: {note}"
    if holds_for(other for other in rows if other.config.method == method):
        return f"{method}: {note}"
    return f"{method} ({_place(row, row.settings)}): {note}"


def _place(row: Row, fields: Container[str]) -> str:
    """The row's data and bias, and those of its settings that are among `fields`."""
    settings = {name: value for name, value in row.settings.items() if name in fields}
    return f"{_benchmark(row)} {describe_settings(settings)}".strip()


def _join(values: Sequence[object], word: str = ", ") -> str:
    return word.join(dict.fromkeys(map(str, values)))


@dataclasses.dataclass(frozen=True)
class Comparison:
    """With `pivot`, there is one figure, and a column for each data set and bias."""

    rows: Sequence[Row]
    notes: Sequence[str]
    figures: Sequence[str]
    pivot: bool = False
    against: Against | None = None

    @classmethod
    def of(
        cls, findings: Findings, figures: Sequence[str] = (), pivot: bool = False
    ) -> "Comparison":
        rows, notes = pool(findings.runs)
        known = list(dict.fromkeys(name for row in rows for name in row.figures))
        for figure in figures:
            if figure not in known:
                raise unknown("figure", figure, known)
        if pivot and len(figures) > 1:
            raise UserError("--pivot shows one figure. Give --figures a single name.")
        for row in rows:
            notes += note_empty_groups(row.empty_groups)
            notes += (_with_subject(note, row, rows) for note in _run_notes(row))
        shown = figures or (["test.accuracy"] if pivot else _usual_figures(rows, known))
        notes += [_MIXED_C] * (len(_values_of_c(rows, shown)) > 1)
        notes += [ABOUT_THE_GAP] * any(name.endswith("shortcut_gap") for name in shown)
        return cls(rows, list(dict.fromkeys([*notes, *findings.notes()])), shown, pivot)

    def with_baseline(self, method: str, folders: Sequence[str] = ()) -> "Comparison":
        """Adds each row's differences from this method. `folders` are those of the findings."""
        figures = dict.fromkeys([*self.figures, *_judged_figures(self.rows)])
        found = against(self.rows, method, list(figures), folders)
        return dataclasses.replace(self, against=found, notes=[*found.notes, *self.notes])

    def benchmarks(self) -> list[list[Row]]:
        """The rows in sets whose methods had the same task."""
        alike: dict[tuple[str, ...], list[Row]] = {}
        for row in self.rows:
            alike.setdefault(row.benchmark, []).append(row)
        return list(alike.values())

    def notes_in_words(self) -> list[str]:
        """With display names, once for all methods that share one, and without fields or paths."""
        methods = {row.config.method for row in self.rows}
        subjects: dict[str, list[str]] = {}
        for note in map(names.without_folders, self.notes):
            subject, _, text = note.partition(": ")
            if subject in methods:
                subjects.setdefault(text, []).append(names.method(subject))
            elif subject != UNLESS_SHOWN:
                subjects[note] = []
        return [
            f"{names.listed(whose)}: {text}" if 0 < len(whose) < len(methods) else text
            for text, whose in subjects.items()
        ]

    def values_of_c(self) -> set[float]:
        return _values_of_c(self.rows, self.figures)

    def varying(self) -> list[str]:
        return [k for k in _KEYS if k == "method" or len({r.structure[k] for r in self.rows}) > 1]

    def tasks(self) -> list[str]:
        """A line for each data set and bias, which says what the data was."""
        tasks: dict[str, list[str]] = {}
        for row in self.rows:
            config, backbone = row.config, row.config.get("backbone", {})
            model = f"; {describe_model(config.model, backbone)}" if backbone.get("weights") else ""
            tasks.setdefault(f"{config.data.name}, {config.bias} bias", []).append(row.task + model)
        return [f"{name}: {_join(texts, ' / ')}" for name, texts in tasks.items()]

    def units(self) -> str:
        sections = {name.partition(".")[0] for name in self.figures}
        splits = {
            "validation" if s.startswith("validation") else "test"
            for s in sections - {"geometry", "probabilities"}
        }
        units = [f"{' and '.join(sorted(splits))} accuracy in %"] * bool(splits)
        units += ["gaps in points"] * (
            "gaps" in sections
            or any(name.endswith(("shortcut_gap", "biased_gap")) for name in self.figures)
        )
        units += ["figures of the test probabilities in %"] * ("probabilities" in sections)
        units += ["geometry on validation data"] * ("geometry" in sections)
        what = _join(units).capitalize()
        return f"{title(self.figures[0])}. {what}" if self.pivot else what

    def caption(self) -> str:
        first, *others = (row.seeds for row in self.rows)
        seeds = f" {_join(first)}" if all(other == first for other in others) else ""
        spread = f"mean ± standard deviation over seeds{seeds}"
        if all(len(row.seeds) == 1 for row in self.rows):
            spread = f"from one run each{seeds and ', with seed' + seeds}"
        fixed = [
            f"{k}={self.rows[0].config[k]}" for k in ("model", "scale") if k not in self.varying()
        ]
        if len(values := self.values_of_c()) == 1:
            fixed.append(f"fresh heads at C = {show_c(values.pop())}")
        return f"{self.units()}, {spread}" + (f" ({_join(fixed)})" if fixed else "")

    def budget(self) -> list[str]:
        """A sentence on the tuning, if there was any."""
        text = describe_budget(self.rows, lambda row: row.config.method, in_words=False)
        return [f"{text}."] if text else []

    def differences_caption(self, baseline: str) -> str:
        contrasts = self.against.contrasts.values() if self.against else ()
        with_seeds = [contrast.has_training_noise for contrast in contrasts]
        noise = "the sampling of the test examples" + " and the spread between seeds" * any(
            with_seeds
        )
        left_out = " With one seed, training noise is left out." * (not all(with_seeds))
        return (
            f"Paired differences from {baseline}, in points, with 95% intervals. They allow for "
            f"{noise}.{left_out} The p-values of each figure are corrected by Holm's method for "
            "the number of methods compared on the same data and model; the intervals are not."
        )

    def pivot_columns(self) -> list[Row]:
        """A row for each data set and bias."""
        return list({_benchmark(row): row for row in self.rows}.values())

    @functools.cached_property
    def _has_unequal_budgets(self) -> bool:
        return is_unequal(self.rows)

    def _label(self, row: Row) -> dict[str, str]:
        across = ("data", "bias") if self.pivot else ()
        label = {k.capitalize(): row.structure[k] for k in self.varying() if k not in across}
        if any(other.settings for other in self.rows):
            label["Settings"] = describe_settings(row.settings)
        # Settings leave out what follows from the data, the model or the scale, as C may.
        if len(self.values_of_c()) > 1:
            label["C"] = _c_cell(row)
        if self._has_unequal_budgets:
            label["Trials"] = str(row.budget.trials)
        uses = describe_group_labels(row.group_labels_used)
        return label | {"Selection": _selection(row), "Group labels": uses}

    def lines(self) -> list[Line]:
        """In a pivot, a method's line has the label of its row that read the most group labels."""
        by_label: dict[tuple[str, ...], list[Row]] = {}
        for row in self.rows:
            label = tuple(self._label(row).values())
            by_label.setdefault(label[:-1] if self.pivot else label, []).append(row)
        if not self.pivot:
            return [
                Line(label, [row], [Cell(row, figure) for figure in self.figures])
                for label, rows in by_label.items()
                for row in rows
            ]
        columns, lines = list(map(_benchmark, self.pivot_columns())), []
        for label, rows in by_label.items():
            rows.sort(
                key=lambda row: -names.LABEL_GROUPS.index(names.label_group(row.group_labels_used))
            )
            by_column = {_benchmark(row): row for row in rows}
            cells = [Cell(by_column.get(column), self.figures[0]) for column in columns]
            uses = describe_group_labels(rows[0].group_labels_used)
            users = [row for row in rows if row.group_labels_used]
            if 0 < len(users) < len(rows):
                uses += f" (on {_join([row.config.data.name for row in users])})"
            lines.append(Line((*label, uses), rows, cells))
        return lines

    def compared_lines(self) -> list[Line]:
        return [line for line in self.lines() if any(map(self.difference, line.cells))]

    def result(self, cell: Cell) -> str:
        row, figure = cell
        if row is None or row.mean(figure) is None:
            return UNDEFINED
        mean, std = (row.figures[figure][key] for key in ("mean", "std"))
        text = number(figure, mean) + ("" if std is None else f" ± {number(figure, std)}")
        is_uneven = self.pivot and len({len(other.seeds) for other in self.rows}) > 1
        return text + f" (n = {len(row.seeds)})" * is_uneven

    def difference(self, cell: Cell) -> metrics.Difference | None:
        return self.against.difference(*cell) if self.against else None

    def difference_parts(self, cell: Cell) -> tuple[str, str, str]:
        """The difference, its interval and its p-value, as text."""
        if not (found := self.difference(cell)) or math.isnan(found.value):
            return UNDEFINED, "", ""
        value = number(cell.figure, found.value, "+")
        if math.isnan(found.p):
            return value, "", ""
        low, high = (number(cell.figure, end) for end in (found.low, found.high))
        # Rounded down, so that a significant one never reads 0.050.
        p = "p < 0.001" if found.p < 0.001 else f"p = {math.floor(1000 * found.p) / 1000:.3f}"
        return value, f"[{low}, {high}]", p

    def difference_rows(self, line: Line, label: Sequence[str]) -> list[list[str]]:
        """Two rows of a table: the differences with their intervals, and the p-values below."""
        parts = list(map(self.difference_parts, line.cells))
        return [
            [*label, *(f"{value} {interval}".strip() for value, interval, _ in parts)],
            [*[""] * len(label), *(p for _, _, p in parts)],
        ]

    def _titles(self) -> list[str]:
        return list(
            map(_benchmark, self.pivot_columns()) if self.pivot else map(title, self.figures)
        )

    def table(self) -> Table:
        headers = list(self._label(self.rows[0]))
        body = [
            [
                *line.label,
                _join(sorted(len(row.seeds) for row in line.rows)),
                *map(self.result, line.cells),
            ]
            for line in self.lines()
        ]
        return Table([*headers, "Seeds", *self._titles()], body, len(headers), self.caption())

    def differences_table(self) -> Table | None:
        if not (self.against and (lines := self.compared_lines())):
            return None
        headers = list(self._label(self.rows[0]))
        # The last two say how a row was chosen, and are needed only to tell twins apart.
        if len({line.label[:-2] for line in lines}) == len(lines):
            headers = headers[:-2]
        body = [r for line in lines for r in self.difference_rows(line, line.label[: len(headers)])]
        caption = self.differences_caption(self.against.method)
        return Table([*headers, *self._titles()], body, len(headers), caption)

    def terminal(self) -> str:
        text = [*map(escape.terminal, [*self.tasks(), *self.budget(), self.caption()]), ""]
        text.append(self.table().terminal(compact=True))
        if table := self.differences_table():
            text += ["", escape.terminal(table.caption), "", table.terminal(compact=True)]
        return "\n".join([*text, *map(escape.terminal, self.notes)])

    def markdown(self) -> str:
        caption = " ".join([f"{self.caption()}.", *self.budget()])
        parts = [escape.markdown(caption), self.table().markdown()]
        if table := self.differences_table():
            parts += [escape.markdown(table.caption), table.markdown()]
        notes = "\n".join(f"- {escape.markdown(note)}" for note in [*self.tasks(), *self.notes])
        return "\n\n".join([*parts, notes])

    def _numbers(self, row: Row) -> dict[str, float | None]:
        numbers: dict[str, float | None] = {}
        for figure in self.figures:
            parts = {part: row.figures.get(figure, {}).get(part) for part in ("mean", "std")}
            if self.against:
                found = self.difference(Cell(row, figure)) or [None] * len(_DIFFERENCE_PARTS)
                parts |= zip(_DIFFERENCE_PARTS, found, strict=True)
            numbers |= {f"{figure}.{part}": value for part, value in parts.items()}
        return numbers | {"inverse_l2": row.inverse_l2}

    def csv(self) -> str:
        """For further work: a line for each row, and fractions at full precision."""
        headers = [*_KEYS, "task", "settings", "selection", "settings_chosen_by"]
        headers += ["group_labels_used", "num_seeds", "seeds"]
        body = [
            [
                *(row.structure[key] for key in _KEYS),
                row.task,
                describe_settings(row.settings),
                row.selection,
                row.config.sweep.rule,
                describe_group_labels(row.group_labels_used),
                str(len(row.seeds)),
                _join(row.seeds, " "),
                *map(_exact, self._numbers(row).values()),
                str(row.budget.trials),
                _join(row.budget.seeds, " "),
                describe_settings(row.chosen),
            ]
            for row in self.rows
        ]
        headers += [*self._numbers(self.rows[0]), "trials", "tuning_seeds", "chosen"]
        return Table(headers, body).csv()


def _benchmark(row: Row) -> str:
    return f"{row.config.data.name} {row.config.bias}"


def _exact(value: float | None) -> str:
    return "" if value is None or math.isnan(value) else repr(value)
