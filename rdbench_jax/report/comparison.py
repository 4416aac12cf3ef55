"""Many runs as one table of means and spreads over seeds, in each form of output."""

import dataclasses
import re
from collections.abc import Sequence

from rdbench_jax._core import escape
from rdbench_jax.errors import UserError, unknown
from rdbench_jax.evaluation.scores import SUMMARIES
from rdbench_jax.evaluation.stress_scores import show_c
from rdbench_jax.report.cells import ABOUT_THE_GAP, CROSS_TARGET, UNDEFINED
from rdbench_jax.report.finding import Findings
from rdbench_jax.report.later_stress import StressedLater
from rdbench_jax.report.pooling import Row, describe_settings, pool
from rdbench_jax.report.run import describe_group_labels, describe_model, note_empty_groups
from rdbench_jax.report.table import Table

_KEYS = ("data", "scale", "bias", "model", "method")
_SECTIONS = {
    "test": "Own head",
    "stress": "Fresh head",
    "balanced_head": "Balanced head",
    "validation": "Validation own head",
    "validation_stress": "Validation fresh head",
    "validation_balanced_head": "Validation balanced head",
    "gaps": "Gap",
    "geometry": "Geometry",
}
_AT_THE_RUNS_C = ("stress", "balanced_head")
_OWN_TITLES = {
    "class_balanced_worst_group_accuracy": "class-balanced head worst group",
    "shortcut_gap": "shortcut gap",
}
_MIXED_C = (
    "The fresh heads' C (stress.inverse_l2) differs between rows, and that alone can move their "
    "figures by many points. Compare only rows with the same C."
)
# The test figures of every data set. Any others are its own, and are shown.
_STANDARD = {f"test.{name}" for name in SUMMARIES}


def _title(figure: str) -> str:
    section, _, name = figure.partition(".")
    if section.endswith("stress_by_c"):
        c, _, name = name.partition("_")
        return f"{_title(section.removesuffix('_by_c') + '.' + name)} at C = {c}"
    if section.endswith("stress"):
        if name in _OWN_TITLES:
            return ("validation " * (section != "stress") + _OWN_TITLES[name]).capitalize()
        if found := re.fullmatch(f"{CROSS_TARGET}(_worst_group)?_accuracy", name):
            return f"{_SECTIONS[section]} for {found[1]}" + " worst group" * bool(found[2])
    words = "all" if name == "accuracy" else name.removesuffix("_accuracy").replace("_", " ")
    if section.endswith("stress") and ("probe" in name or "class_guess" in name):
        return f"{'Attribute' if section == 'stress' else 'Validation attribute'} {words}"
    return f"{_SECTIONS.get(section, section)} {words}"


def _usual_figures(rows: Sequence[Row], known: Sequence[str]) -> list[str]:
    lacks_groups = any(row.mean("test.worst_group_accuracy") is None for row in rows)
    wanted = [
        "test.accuracy",
        "test.conflicting_accuracy",
        "test.worst_group_accuracy",
        *["test.worst_class_accuracy"] * lacks_groups,
        *(name for name in known if name.startswith(("test.", "gaps.")) and name not in _STANDARD),
        "stress.worst_group_accuracy",
        *(name for name in known if re.fullmatch(rf"stress\.{CROSS_TARGET}_accuracy", name)),
        "stress.class_balanced_worst_group_accuracy",
        "stress.shortcut_gap",
        "stress.probe_accuracy",
    ]
    return [f for f in dict.fromkeys(wanted) if any(row.mean(f) is not None for row in rows)]


def _values_of_c(rows: Sequence[Row], figures: Sequence[str]) -> set[float]:
    """Those on which the figures depend. None do unless they come from the stress test."""
    sections = {name.partition(".")[0].removeprefix("validation_") for name in figures}
    if sections.isdisjoint(_AT_THE_RUNS_C):
        return set()
    return {row.inverse_l2 for row in rows if row.inverse_l2 is not None}


def _c_cell(row: Row) -> str:
    return UNDEFINED if row.inverse_l2 is None else show_c(row.inverse_l2)


def _cell(row: Row, figure: str) -> str:
    if row.mean(figure) is None:
        return UNDEFINED
    mean, std = (row.figures[figure][key] for key in ("mean", "std"))
    factor, digits = (1, 3) if figure.startswith("geometry.") else (100, 1)
    spread = "" if std is None else f" ± {factor * std:.{digits}f}"
    return f"{factor * mean:.{digits}f}{spread}"


def _selection(row: Row) -> str:
    rule = row.config.sweep.rule
    return f"{row.selection}, settings by {rule}" if rule else row.selection


def _run_notes(row: Row) -> list[str]:
    notes = [note for run in row.runs for note in run.results.get("notes") or ()]
    if any("versions" not in run.results for run in row.runs):
        notes.append("Written by version 0.1.0, which didn't look for copies across the splits.")
    if any(isinstance(run, StressedLater) for run in row.runs):
        notes.append("Its fresh heads' figures come from a later stress test, in stress.json.")
    return notes


def _subject(note: str, row: Row, rows: Sequence[Row]) -> str:
    """The row's method, with its data, bias and settings unless the note holds for all."""
    method = row.config.method
    if all(note in _run_notes(other) for other in rows if other.config.method == method):
        return method
    return (
        f"{method} ({' '.join(filter(None, [_benchmark(row), describe_settings(row.settings)]))})"
    )


def _join(values: Sequence[object], word: str = ", ") -> str:
    return word.join(dict.fromkeys(map(str, values)))


@dataclasses.dataclass(frozen=True)
class Comparison:
    """With `pivot`, there is one figure, and a column for each data set and bias."""

    rows: Sequence[Row]
    notes: Sequence[str]
    figures: Sequence[str]
    pivot: bool = False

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
            notes += (f"{_subject(note, row, rows)}: {note}" for note in _run_notes(row))
        shown = figures or (["test.accuracy"] if pivot else _usual_figures(rows, known))
        notes += [_MIXED_C] * (len(_values_of_c(rows, shown)) > 1)
        notes += [ABOUT_THE_GAP] * any(name.endswith("shortcut_gap") for name in shown)
        return cls(rows, list(dict.fromkeys([*notes, *findings.notes()])), shown, pivot)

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

    def caption(self) -> str:
        sections = {name.partition(".")[0] for name in self.figures}
        splits = {
            "validation" if s.startswith("validation") else "test" for s in sections - {"geometry"}
        }
        units = [f"{' and '.join(sorted(splits))} accuracy in %"] * bool(splits)
        units += ["gaps in points"] * (
            "gaps" in sections
            or any(name.endswith(("shortcut_gap", "biased_gap")) for name in self.figures)
        )
        units += ["geometry on validation data"] * ("geometry" in sections)
        what = _join(units).capitalize()
        if self.pivot:
            what = f"{_title(self.figures[0])}. {what}"
        first, *others = (row.seeds for row in self.rows)
        seeds = f" {_join(first)}" if all(other == first for other in others) else ""
        spread = f"mean ± standard deviation over seeds{seeds}"
        if all(len(row.seeds) == 1 for row in self.rows):
            spread = f"from one run each{seeds and ', with seed' + seeds}"
        fixed = [
            f"{k}={self.rows[0].config[k]}" for k in ("model", "scale") if k not in self.varying()
        ]
        if len(values := _values_of_c(self.rows, self.figures)) == 1:
            fixed.append(f"fresh heads at C = {show_c(values.pop())}")
        return f"{what}, {spread}" + (f" ({_join(fixed)})" if fixed else "")

    def table(self) -> Table:
        across = ("data", "bias") if self.pivot else ()
        keys = [key for key in self.varying() if key not in across]
        with_settings = any(row.settings for row in self.rows)
        headers = [*map(str.capitalize, keys), *["Settings"] * with_settings]
        # Settings leave out what follows from the data, the model or the scale, as C may.
        with_c = len(_values_of_c(self.rows, self.figures)) > 1
        headers += [*["C"] * with_c, "Selection", "Group labels", "Seeds"]
        lines: dict[tuple[str, ...], list[Row]] = {}
        for row in self.rows:
            label = (
                *(row.structure[key] for key in keys),
                *[describe_settings(row.settings)] * with_settings,
                *[_c_cell(row)] * with_c,
                _selection(row),
                describe_group_labels(row.group_labels_used),
            )
            lines.setdefault(label, []).append(row)
        if self.pivot:
            titles = list(dict.fromkeys(map(_benchmark, self.rows)))
            body = [[*label, *self._pivoted(rows, titles)] for label, rows in lines.items()]
        else:
            titles = list(map(_title, self.figures))
            body = [
                [*label, str(len(row.seeds)), *(_cell(row, figure) for figure in self.figures)]
                for label, rows in lines.items()
                for row in rows
            ]
        return Table([*headers, *titles], body, len(headers) - 1, self.caption())

    def _pivoted(self, rows: Sequence[Row], titles: Sequence[str]) -> list[str]:
        counts = sorted({len(row.seeds) for row in rows})
        cells = {
            _benchmark(row): _cell(row, self.figures[0])
            + (f" (n = {len(row.seeds)})" if len(counts) > 1 else "")
            for row in rows
        }
        return [_join(counts), *(cells.get(title, UNDEFINED) for title in titles)]

    def terminal(self) -> str:
        above, below = (
            map(escape.terminal, t) for t in ([*self.tasks(), self.caption()], self.notes)
        )
        return "\n".join([*above, "", self.table().terminal(compact=True), *below])

    def markdown(self) -> str:
        notes = "\n".join(f"- {escape.markdown(note)}" for note in [*self.tasks(), *self.notes])
        return f"{escape.markdown(self.caption())}.\n\n{self.table().markdown()}\n\n{notes}"

    def latex(self) -> str:
        notes = [r"Needs \usepackage{booktabs}.", *self.tasks(), *self.notes]
        return "\n".join(
            [
                *(f"% {escape.terminal(note)}" for note in notes),
                r"\begin{table}",
                r"\centering\small",
                rf"\caption{{{escape.latex(self.caption())}.}}",
                self.table().latex(),
                r"\end{table}",
            ]
        )

    def csv(self) -> str:
        """For further work: a line for each row, and fractions at full precision."""
        headers = [*_KEYS, "task", "settings", "selection", "settings_chosen_by"]
        headers += ["group_labels_used", "num_seeds", "seeds"]
        numbers = [(figure, part) for figure in self.figures for part in ("mean", "std")]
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
                *(_exact(row.figures.get(figure, {}).get(part)) for figure, part in numbers),
                _exact(row.inverse_l2),
            ]
            for row in self.rows
        ]
        return Table([*headers, *map(".".join, numbers), "inverse_l2"], body).csv()


def _benchmark(row: Row) -> str:
    return f"{row.config.data.name} {row.config.bias}"


def _exact(value: float | None) -> str:
    return "" if value is None else repr(value)
