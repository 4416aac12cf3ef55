"""A comparison as tables for a paper."""

import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from rdbench_jax._core import escape
from rdbench_jax.report import names
from rdbench_jax.report.baseline import LEVEL
from rdbench_jax.report.cells import UNDEFINED
from rdbench_jax.report.comparison import Cell, Comparison, Line
from rdbench_jax.report.figures import direction, number
from rdbench_jax.report.table import stack
from rdbench_jax.report.wording import Wording

_MARKS = {LEVEL / 5: "**", LEVEL: "*"}
_GUESSED = " This table has groups that a model guessed, and the true worst group may do worse."
_WIDEST_LABEL = 22
_LINES_ON_A_PAGE = 36  # of the class `article`, below a long caption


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


def _result(comparison: Comparison, cell: Cell) -> list[str]:
    mean, _, rest = comparison.result(cell).partition(" ")
    if mean == UNDEFINED:
        return ["--"]
    mean = mean.replace("-", "$-$")
    mean = rf"\textbf{{{mean}}}" if _is_best(comparison, cell) else mean
    return [f"{mean} {escape.latex(rest)}".strip() + _mark(comparison, cell)]


def _difference(comparison: Comparison, cell: Cell) -> list[str]:
    return list(map(_math, comparison.difference_parts(cell)))


def _wrapped(name: str, num_rows: int) -> tuple[str, int]:
    """A long name on several lines, and the height of its rows with it.

    The lines run on beside the later rows if they fit there.
    """
    if len(name) <= _WIDEST_LABEL:
        return escape.latex(name), num_rows
    box = rf"\parbox[t]{{11em}}{{\raggedright\hangindent=1em {escape.latex(name)}\strut}}"
    if (lines := math.ceil(len(name) / _WIDEST_LABEL)) < num_rows:
        return rf"\smash{{{box}}}", num_rows
    return box, lines + num_rows - 1


class _Entry(NamedTuple):
    """One line of the comparison, which may take several of the page."""

    place: str
    heading: str
    rows: list[str]
    height: int


def _entries(
    wording: Wording, lines: Sequence[Line], show: Callable[[Cell], list[str]]
) -> Iterator[_Entry]:
    for place, group, section in wording.sections(lines):
        reads = "No group labels" if group == names.LABEL_GROUPS[0] else f"Group labels {group}"
        for line in section:
            name, *others = wording.label(line)
            cells = list(zip(*map(show, line.cells), strict=True))
            wrapped, height = _wrapped(name, len(cells))
            label, rows = [wrapped, *map(escape.latex, others)], []
            for row in cells:
                rows.append(" & ".join([*label, *row]) + r" \\")
                label = [""] * len(label)
            rows += [r"\addlinespace[2pt]"] * (len(cells) > 1)
            yield _Entry(place, f"{place}. {reads}" if place else reads, rows, height)


def _height(entries: Sequence[_Entry]) -> int:
    return sum(entry.height for entry in entries) + len({entry.heading for entry in entries})


def _pages(entries: Iterable[_Entry]) -> list[list[_Entry]]:
    """LaTeX cuts off a table that is longer than a page. A data set is split only if it must be."""
    pages: list[list[_Entry]] = [[]]
    for _, alike in itertools.groupby(entries, lambda entry: entry.place):
        together = list(alike)
        if pages[-1] and _height(pages[-1] + together) > _LINES_ON_A_PAGE:
            pages.append([])
        for entry in together:
            if pages[-1] and _height([*pages[-1], entry]) > _LINES_ON_A_PAGE:
                pages.append([])
            pages[-1].append(entry)
    return pages


def _body(entries: Sequence[_Entry], width: int) -> Iterator[str]:
    for heading, section in itertools.groupby(entries, lambda entry: entry.heading):
        yield r"\midrule"
        yield rf"\multicolumn{{{width}}}{{l}}{{\emph{{{escape.latex(heading)}}}}} \\"
        yield from (row for entry in section for row in entry.rows)


def _table(
    wording: Wording,
    lines: Sequence[Line],
    show: Callable[[Cell], list[str]],
    caption: str,
    label: str,
) -> list[str]:
    left, titles = wording.label_headers(), wording.titles()
    headers = [*map(escape.latex, left), *(stack(title, "r") for title in titles)]
    # Every table says so, since any of them may be read alone.
    guessed = _GUESSED if any(row.has_guessed_groups for line in lines for row in line.rows) else ""
    text, top = [], [rf"\caption{{{caption}{guessed}}}", rf"\label{{{label}}}"]
    for page in _pages(_entries(wording, lines, show)):
        text += [
            r"\begin{table}",
            r"\centering\small\setlength{\tabcolsep}{7.5pt}",
            *top,
            r"\smallskip",
            r"\providecommand{\resizebox}[3]{#3}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{l{'r' * (len(headers) - 1)}@{{\hspace{{1em}}}}}}",
            r"\toprule",
            " & ".join(headers) + r" \\",
            *_body(page, len(headers)),
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table}",
        ]
        top = [rf"\caption{{Table~\ref{{{label}}}, continued.{guessed}}}"]
    return text


def latex(comparison: Comparison) -> str:
    """The results, and with a baseline a second table of the differences from it."""
    wording, lines, against = Wording(comparison), comparison.lines(), comparison.against
    needs = r"Needs \usepackage{booktabs}. With \usepackage{graphicx}, it shrinks to fit the page."
    text = [
        f"% {escape.terminal(note)}"
        for note in (
            needs,
            *map(names.without_folders, comparison.tasks()),
            *comparison.notes_in_words(),
        )
    ]
    subject = " ".join(dict.fromkeys(names.data(row.config.data) for row in comparison.rows))
    label = "-".join(["tab:results", *re.findall("[a-z0-9]+", subject.lower())])

    caption = escape.latex(wording.caption())
    if any(_is_best(comparison, cell) for line in lines for cell in line.cells):
        lower = any(direction(figure) < 0 for figure in comparison.figures)
        caption += " The best on the same data and model is in bold"
        caption += "; for a gap or an error, that is the lowest." if lower else "."
    if not (against and against.contrasts):
        text += _table(wording, lines, lambda cell: _result(comparison, cell), caption, label)
        return "\n".join(text)

    marks = ", ".join(f"$^{{{mark}}}p < {level}$" for level, mark in reversed(_MARKS.items()))
    caption += (
        f" Stars mark a difference from {escape.latex(names.method(against.method))} in either "
        rf"direction, by the paired test of Table~\ref{{{label}-differences}}: {marks}."
    )
    text += _table(wording, lines, lambda cell: _result(comparison, cell), caption, label)
    text += _table(
        wording,
        comparison.compared_lines(),
        lambda cell: _difference(comparison, cell),
        escape.latex(comparison.differences_caption(names.method(against.method))),
        f"{label}-differences",
    )
    return "\n".join(text)
