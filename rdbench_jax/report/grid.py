"""A paper's table: one figure, with a row for each benchmark and a column for each method."""

import re
import textwrap
from collections.abc import Callable, Sequence
from pathlib import PurePath

from ml_collections import ConfigDict

from rdbench_jax._core import escape
from rdbench_jax._core.table import Table
from rdbench_jax.evaluation.label_use import USES
from rdbench_jax.evaluation.stress_scores import show_c
from rdbench_jax.report import latex, names
from rdbench_jax.report.comparison import Cell, Comparison
from rdbench_jax.report.document import sections
from rdbench_jax.report.figures import LEVEL, depends_on_c, direction, title
from rdbench_jax.report.page import Section, render_page
from rdbench_jax.report.wording import Wording
from rdbench_jax.runs.finding import Findings
from rdbench_jax.runs.pooling import Row, pool
from rdbench_jax.sweep.absent import Absent

_LABELS = ("Data", "Bias", "Model")


def _bias(config: ConfigDict) -> str:
    return names.bias(config.bias).removesuffix(" bias")


def _label(row: Row, wording: Wording) -> list[str]:
    config, target = row.config, wording.variant(row).get("data.target")
    data = names.data(config.data) + (f", {target}" if target else "")
    # The weights say more than the model's name: `bert` may be MiniLM.
    model = PurePath(config.backbone.weights).name or names.model(config.model)
    if config.scale != "full":
        model += f", {config.scale}"
    return [data, _bias(config), model]


def _body(
    comparison: Comparison, figure: str, show: Callable[[Cell], str]
) -> tuple[list[str], list[tuple[list[str], list[str]]]]:
    """The methods, and each benchmark that has the figure, with its label and its cells."""
    wording = Wording(comparison)
    methods = list(dict.fromkeys(map(wording.short_name, comparison.rows)))
    body = []
    for rows in comparison.benchmarks():
        if any(row.mean(figure) is not None for row in rows):
            by_method = {wording.short_name(row): row for row in rows}
            cells = [show(Cell(by_method.get(method), figure)) for method in methods]
            body.append((_label(rows[0], wording), cells))
    return methods, body


def _caption(comparison: Comparison, figure: str, stars: str) -> str:
    wording, counts = Wording(comparison), sorted({len(row.seeds) for row in comparison.rows})
    spread = f"mean ± standard deviation over {names.listed([*map(str, counts)], 'or')} seeds"
    what = re.sub(" all$", " on all examples", title(figure))
    sentences = [f"{what}: test accuracy in %, {'one run each' if counts == [1] else spread}."]
    sentences.append("Each method has its benchmark's recipe, with its own weight decay.")
    if depends_on_c(figure):
        sentences.append(f"C = {names.listed([*map(show_c, comparison.values_of_c())], 'or')}.")
    if comparison.against:
        sentences.append(f"Paired test against ERM, with Holm's correction: {stars}.")
    for use in USES:
        users = [row for row in comparison.rows if use in row.group_labels_used]
        if methods := list(dict.fromkeys(map(wording.short_name, users))):
            is_always = len(users) == sum(wording.short_name(r) in methods for r in comparison.rows)
            where = use if is_always else f"{use}, on some data"
            sentences.append(f"Group labels in {where}: {names.listed(methods)}.")
    return " ".join(sentences)


def _absent_rows(absent: Sequence[Absent]) -> list[list[str]]:
    return [[names.data(each.config.data), _bias(each.config), each.reason] for each in absent]


def absent_table(absent: Sequence[Absent]) -> Table:
    return Table(["Not run", "Bias", "Why"], _absent_rows(absent), text_columns=3)


def grid(comparison: Comparison, figure: str) -> Table:
    def show(cell: Cell) -> str:
        difference = comparison.difference(cell)
        return comparison.result(cell) + ("*" if difference and difference.p < LEVEL else "")

    methods, body = _body(comparison, figure, show)
    rows = [[*label, *cells] for label, cells in body]
    caption = _caption(comparison, figure, f"* is p below {LEVEL}")
    return Table([*_LABELS, *methods], rows, len(_LABELS), caption)


def grid_in_latex(comparison: Comparison, figure: str, absent: Sequence[Absent]) -> str:
    methods, body = _body(comparison, figure, lambda cell: latex.result(comparison, cell))
    rows = [[*map(escape.latex, label), *cells] for label, cells in body]
    for *label, reason in _absent_rows(absent):
        spanning = rf"\multicolumn{{{len(methods) + 1}}}{{l}}{{{escape.latex(reason)}}}"
        rows.append([*map(escape.latex, label), spanning])
    caption = _caption(comparison, figure, f"* is p below {LEVEL}, and ** below {LEVEL / 5}")
    caption = escape.latex(caption + (" A row's best is in bold." if direction(figure) else ""))
    top = [rf"\caption{{{caption}}}", rf"\label{{tab:{re.sub('[^a-z0-9]+', '-', figure.lower())}}}"]
    lines = [r"\midrule", *(" & ".join(row) + r" \\" for row in rows)]
    return "\n".join(latex.frame(top, _LABELS, methods, lines))


def paper_files(
    findings: Findings, figures: Sequence[str], absent: Sequence[Absent]
) -> tuple[str, dict[str, str]]:
    """The tables of these figures as text, and the files that hold them with their notes."""
    known = {name for row in pool(findings.runs)[0] for name in row.figures}
    comparison = Comparison.of(findings, [figure for figure in figures if figure in known])
    methods = {row.config.method for row in comparison.rows}
    if "erm" in methods and len(methods) > 1:
        comparison = comparison.with_baseline("erm")
    tables = [table for figure in comparison.figures if (table := grid(comparison, figure)).rows]
    tables += [absent_table(absent)] if absent else []
    text = [f"{textwrap.fill(table.caption, 100)}\n{table.terminal()}".strip() for table in tables]
    notes = "\n".join(f"Note: {escape.terminal(note)}" for note in comparison.notes_in_words())
    in_latex = (grid_in_latex(comparison, figure, absent) for figure in comparison.figures)
    verdict, *others = sections(comparison, None, None, with_examples=False)
    return "\n\n".join(text), {
        "table.txt": "\n\n".join([*text, notes]).strip(),
        "table.tex": "\n".join([*latex.comments(comparison), *in_latex]),
        "report.html": render_page("Results", [verdict, Section("The tables", tables), *others]),
    }
