"""A comparison as tables for a paper."""

import itertools
import re
import textwrap
from collections.abc import Callable, Sequence

from rdbench_jax._core import escape
from rdbench_jax.evaluation.figures import UNDEFINED
from rdbench_jax.report import names
from rdbench_jax.report.comparison import Cell, Comparison, Line
from rdbench_jax.report.figures import LEVEL, direction, number
from rdbench_jax.report.wording import Wording

_MARKS = {LEVEL / 5: "**", LEVEL: "*"}
_GUESSED = " This table has groups that a model guessed, and the true worst group may do worse."
_HEADER_WIDTH, _LABEL_WIDTH = 11, 30
_ROWS_ON_A_PAGE = 33  # of the class `article`, below a long caption


def _math(text: str) -> str:
    """A number with a true minus sign, or an interval of them."""
    return "--" if text == UNDEFINED else f"${text}$" if text else ""


def _mark(comparison: Comparison, cell: Cell) -> str:
    difference = comparison.difference(cell)
    marks = (mark for level, mark in _MARKS.items() if difference and difference.p < level)
    return next((rf"\rlap{{$^{{{mark}}}$}}" for mark in marks), "")


def _is_best(comparison: Comparison, cell: Cell) -> bool:
    """Among the rows of its benchmark, as printed, so that ties are all in bold."""
    row, figure = cell
    if row is None or row.mean(figure) is None or not direction(figure):
        return False
    means = {
        other: direction(figure) * float(number(figure, mean))
        for other in comparison.rows
        if other.benchmark == row.benchmark and (mean := other.mean(figure)) is not None
    }
    return len(means) > 1 and means[row] == max(means.values())


def result(comparison: Comparison, cell: Cell) -> str:
    mean, _, rest = comparison.result(cell).partition(" ")
    if mean == UNDEFINED:
        return "--"
    mean = mean.replace("-", "$-$")
    mean = rf"\textbf{{{mean}}}" if _is_best(comparison, cell) else mean
    return f"{mean} {escape.latex(rest)}".strip() + _mark(comparison, cell)


def _difference(comparison: Comparison, cell: Cell) -> list[str]:
    return list(map(_math, comparison.difference_parts(cell)))


def _stacked(header: str) -> str:
    """A long header on several lines, so that the table fits a page."""
    lines = textwrap.wrap(header, _HEADER_WIDTH, break_long_words=False, break_on_hyphens=False)
    text = r"\\".join(map(escape.latex, lines))
    return rf"\shortstack[r]{{{text}}}" if len(lines) > 1 else text


def _pages(
    wording: Wording, lines: Sequence[Line], show: Callable[[Cell], list[str]], width: int
) -> list[list[str]]:
    """The rows of each page's table, since LaTeX cuts off a table that is longer than a page."""
    pages: list[list[str]] = [[]]
    for place, group, section in wording.sections(lines):
        reads = "No group labels" if group == names.LABEL_GROUPS[0] else f"Group labels {group}"
        title = escape.latex(f"{place}. {reads}" if place else reads)
        for line in section:
            name, *others = wording.label(line)
            columns = [textwrap.wrap(name, _LABEL_WIDTH), *([other] for other in others)]
            columns = [[*map(escape.latex, column)] for column in columns]
            rows = [*itertools.zip_longest(*columns, *map(show, line.cells), fillvalue="")]
            if len(pages[-1]) + len(rows) >= _ROWS_ON_A_PAGE:
                pages.append([])
            if line is section[0] or not pages[-1]:
                pages[-1].append(rf"\midrule\multicolumn{{{width}}}{{l}}{{\emph{{{title}}}}} \\")
            pages[-1] += (" & ".join(row) + r" \\" for row in rows)
    return pages


def frame(
    top: Sequence[str], left: Sequence[str], titles: Sequence[str], body: Sequence[str]
) -> list[str]:
    """The lines of one table, which shrinks to fit. `top` and `body` are LaTeX already."""
    return [
        r"\begin{table}",
        r"\centering\small\setlength{\tabcolsep}{7.5pt}",
        *top,
        r"\smallskip",
        r"\providecommand{\resizebox}[3]{#3}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{'l' * len(left)}{'r' * len(titles)}@{{\hspace{{1em}}}}}}",
        r"\toprule",
        " & ".join([*map(escape.latex, left), *map(_stacked, titles)]) + r" \\",
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table}",
    ]


def _table(
    wording: Wording,
    lines: Sequence[Line],
    show: Callable[[Cell], list[str]],
    caption: str,
    label: str,
) -> list[str]:
    left, titles = wording.label_headers(), wording.titles()
    # Every table says so, since any of them may be read alone.
    guessed = _GUESSED if any(row.has_guessed_groups for line in lines for row in line.rows) else ""
    text, top = [], [rf"\caption{{{caption}{guessed}}}", rf"\label{{{label}}}"]
    for page in _pages(wording, lines, show, len(left) + len(titles)):
        text += frame(top, left, titles, page)
        top = [rf"\caption{{Table~\ref{{{label}}}, continued.{guessed}}}"]
    return text


def comments(comparison: Comparison) -> list[str]:
    """The lines that open a file: the packages that it needs, the data and the runs' notes."""
    needs = r"Needs \usepackage{booktabs}. With \usepackage{graphicx}, it shrinks to fit the page."
    notes = needs, *map(names.without_folders, comparison.tasks()), *comparison.notes_in_words()
    return [f"% {escape.terminal(note)}" for note in notes]


def latex(comparison: Comparison) -> str:
    """The results, and with a baseline a second table of the differences from it."""
    wording, lines, against = Wording(comparison), comparison.lines(), comparison.against
    text = comments(comparison)
    subject = " ".join(dict.fromkeys(names.data(row.config.data) for row in comparison.rows))
    label = "-".join(["tab:results", *re.findall("[a-z0-9]+", subject.lower())])

    caption = escape.latex(wording.caption())
    if any(_is_best(comparison, cell) for line in lines for cell in line.cells):
        lower = any(direction(figure) < 0 for figure in comparison.figures)
        caption += " The best on the same data and model is in bold"
        caption += "; for a gap or an error, that is the lowest." if lower else "."
    if not (against and against.contrasts):
        text += _table(wording, lines, lambda cell: [result(comparison, cell)], caption, label)
        return "\n".join(text)

    marks = ", ".join(f"$^{{{mark}}}p < {level}$" for level, mark in reversed(_MARKS.items()))
    caption += (
        f" Stars mark a difference from {escape.latex(names.method(against.method))} in either "
        rf"direction, by the paired test of Table~\ref{{{label}-differences}}: {marks}."
    )
    text += _table(wording, lines, lambda cell: [result(comparison, cell)], caption, label)
    text += _table(
        wording,
        comparison.compared_lines(),
        lambda cell: _difference(comparison, cell),
        escape.latex(comparison.differences_caption(names.method(against.method))),
        f"{label}-differences",
    )
    return "\n".join(text)
