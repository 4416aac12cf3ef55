"""What a run or a sweep comes to: on one screen, and on the page that it leaves in its folder."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from rdbench_jax._core import escape
from rdbench_jax._core.table import Table
from rdbench_jax.evaluation import summary
from rdbench_jax.report import document, names, verdict
from rdbench_jax.report.comparison import Cell, Comparison
from rdbench_jax.report.contest import ABOUT_FRESH_HEADS, FRESH_HEAD, Contest
from rdbench_jax.report.figures import BY_CLASS, BY_GROUP, LEVEL
from rdbench_jax.report.glossary import glossary
from rdbench_jax.report.page import Block, Note, Section, Verdict, render_page
from rdbench_jax.report.wording import Wording
from rdbench_jax.runs.finding import Findings
from rdbench_jax.runs.folder import Stored
from rdbench_jax.runs.pooling import Row

BELOW_ERM = "ends below ERM"

_MOST_NOTES, _MOST_ROWS = 3, 10


class Answer(NamedTuple):
    text: str
    page: str


def on_one_screen(
    heading: str, tables: Sequence[Table], finding: str, notes: Sequence[str], verbose: bool = False
) -> str:
    if len(notes) > _MOST_NOTES + 1 and not verbose:
        notes = [*notes[-_MOST_NOTES:], f"--verbose shows {len(notes) - _MOST_NOTES} more."]
    shown = (
        f"{table.terminal()}\n{escape.terminal_lines(table.caption)}".rstrip() for table in tables
    )
    ending = map(escape.terminal, [finding, *(f"Note: {note}" for note in notes)])
    return "\n\n".join([escape.terminal(heading), *shown, "\n".join(ending)])


def _heading(run: Stored) -> str:
    config, uses = run.config, run.results["group_labels_used"]
    model = [names.model(config.model), names.scale(config.scale)]
    labels = (
        f"It used group labels {names.label_group(uses)}." if uses else "It used no group labels."
    )
    return f"{config.method} on {names.data(config.data)} ({', '.join(model)}). {labels}"


def answer_run(run: Stored, contest: Contest) -> Answer:
    results, heading, finding = run.results, _heading(run), contest.verdict()
    notes = summary.note_empty_groups(summary.empty_groups(results))
    notes += [note for note in results["notes"] if BELOW_ERM not in note]
    if (guess := results.get("guess")) and guess["is_strong"]:
        notes.append(summary.describe_guess(guess))
    if contest.baseline and "original" in results:
        notes.append("If your model was trained on these test examples, its figures are too good.")
    one_run = [
        "The intervals cover the test set's noise. Training again would move the figures too."
    ]
    opening: list[Block] = [Verdict(finding), contest.plot(), contest.table(), heading, *one_run]
    sections = [
        Section("Verdict", [*opening, *(Note(names.without_folders(note)) for note in notes)]),
        Section("Every figure of this run", [*summary.all_tables(results)]),
        glossary([run.config.method]),
    ]
    title = f"{names.method(run.config.method)} on {names.data(run.config.data)}"
    return Answer(
        on_one_screen(heading, [contest.table()], finding, notes), render_page(title, sections)
    )


def _brief_table(comparison: Comparison) -> Table:
    """Of many rows, the best."""
    wording, (worst, *others) = Wording(comparison), comparison.figures
    has_places = len(comparison.benchmarks()) > 1

    def star(row: Row, figure: str) -> str:
        found = comparison.difference(Cell(row, figure))
        return "*" if found and found.p < LEVEL else ""

    def cells(row: Row) -> list[str]:
        place = [wording.place(row, names.settings(wording.variant(row)))] * has_places
        uses = {(): "no", ("selection",): "to choose"}.get(tuple(row.group_labels_used), "yes")
        label = [*place, wording.terse_name(row), uses]
        first, *rest = (comparison.result(Cell(row, f)) + star(row, f) for f in comparison.figures)
        value, interval, _ = comparison.difference_parts(Cell(row, worst))
        return [*label, first, *[f"{value} {interval}".strip()] * bool(comparison.against), *rest]

    best = sorted(comparison.rows, key=lambda row: -(row.mean(worst) or 0))[:_MOST_ROWS]
    labels = [*["Data"] * has_places, "Method", "Group labels"]
    headers = [*labels, "Worst group" if worst in BY_GROUP else "Worst class"]
    headers += ["From ERM [95%]"] * bool(comparison.against)
    headers += ["All", "Fresh head's worst"][: len(others)]
    hidden = len(comparison.rows) - len(best)
    caption = [f"These are the best {len(best)} of {len(comparison.rows)} rows."] * bool(hidden)
    caption += ["A star marks a difference from ERM beyond chance."] * bool(comparison.against)
    caption += [ABOUT_FRESH_HEADS] * (FRESH_HEAD in others)
    rows = [cells(row) for row in comparison.rows if row in best]
    return Table(headers, rows, len(labels), "\n".join(caption))


def answer_sweep(findings: Findings) -> Answer:
    whole = Comparison.of(findings)
    has_groups = all(row.mean(BY_GROUP[0]) is not None for row in whole.rows)
    figures = [(BY_GROUP if has_groups else BY_CLASS)[0], "test.accuracy"]
    brief = dataclasses.replace(
        whole, figures=figures + [FRESH_HEAD] * (FRESH_HEAD in whole.figures)
    )
    if {row.config.method for row in whole.rows} > {"erm"}:
        brief = brief.with_baseline("erm")
    first = whole.rows[0]
    tasks = whole.benchmarks()
    where = names.data(first.config.data) if len(tasks) == 1 else f"{len(tasks)} tasks"
    seeds = {len(row.seeds) for row in whole.rows}
    over = "one run each" if seeds == {1} else "the mean ± standard deviation over seeds"
    heading = f"Test accuracy in % on {where}: {over}."
    notes = [note for note in brief.notes_in_words() if note != summary.ABOUT_THE_GAP]
    text = on_one_screen(heading, [_brief_table(brief)], verdict.in_one_sentence(brief), notes)
    return Answer(text, render_page(f"Methods on {where}", document.sweep_sections(whole, brief)))
