"""A comparison as the sections of an HTML page."""

import collections
from collections.abc import Callable, Sequence

from rdbench_jax._core.table import Table
from rdbench_jax.evaluation.summary import ABOUT_THE_GAP, describe_model
from rdbench_jax.report import names, plots, verdict
from rdbench_jax.report.comparison import Comparison, Line
from rdbench_jax.report.contest import Contest, Side
from rdbench_jax.report.examples import show_examples
from rdbench_jax.report.figures import BY_CLASS, BY_GROUP
from rdbench_jax.report.glossary import glossary
from rdbench_jax.report.page import Block, Note, Section, Verdict
from rdbench_jax.report.wording import Wording
from rdbench_jax.runs.pooling import Row, summarize

_MOST_ROWS_PLOTTED = 24


def _tables(
    wording: Wording,
    lines: Sequence[Line],
    show: Callable[[Line], list[list[str]]],
    caption: str,
) -> list[Block]:
    """A table for each data set and model, with the rows in the order of the labels they read."""
    headers = [*wording.label_headers(), *wording.titles()]
    bodies = collections.defaultdict(list)
    for place, group, section in wording.sections(lines):
        for line in section:
            first, *others = show(line)
            bodies[place].append([first[0], group, *first[1:]])
            bodies[place] += ([row[0], "", *row[1:]] for row in others)
    headers.insert(1, "Group labels")
    # The first table has the caption of all.
    captions = [caption, *[""] * (len(bodies) - 1)]
    return [
        Table(headers, body, 2, f"{opening} {place}{':' * bool(place)}".strip())
        for opening, (place, body) in zip(captions, bodies.items(), strict=True)
    ]


def _results(comparison: Comparison, wording: Wording) -> Section:
    def results(line: Line) -> list[list[str]]:
        return [[*wording.label(line), *map(comparison.result, line.cells)]]

    blocks = _tables(wording, comparison.lines(), results, wording.caption())
    blocks += (Note(note) for note in comparison.notes_in_words() if note != ABOUT_THE_GAP)
    return Section("Results", blocks)


def _differences(comparison: Comparison, wording: Wording) -> list[Section]:
    def differences(line: Line) -> list[list[str]]:
        parts = map(comparison.difference_parts, line.cells)
        return [[*wording.label(line), *(" ".join(filter(None, each)) for each in parts)]]

    if not (comparison.against and (lines := comparison.compared_lines())):
        return []
    baseline = names.method(comparison.against.method)
    blocks = _tables(wording, lines, differences, comparison.differences_caption(baseline))
    return [Section(f"Differences from {baseline}", blocks)]


def _before_and_after(comparison: Comparison, wording: Wording) -> list[Block]:
    """The groups under ERM and under the best method, if there is only one task."""
    rows, *others = comparison.benchmarks()
    worst = BY_GROUP[0] if rows[0].mean(BY_GROUP[0]) is not None else BY_CLASS[0]
    best = max(rows, key=lambda row: (row.config.method != "erm", row.mean(worst) or 0))
    erm = next((row for row in rows if row.config.method == "erm" and row is not best), None)

    def side(row: Row) -> Side:
        first, by_seed = row.runs[0].results, plots.group_accuracies(row)
        means = (summarize(seeds)["mean"] or 0 for seeds in by_seed)
        groups = [g | {"accuracy": x} for g, x in zip(first["groups"]["test"], means, strict=True)]
        return Side(wording.short_name(row), {**first, "groups": {"test": groups}})

    return [] if others else [Contest(side(best), side(erm) if erm else None).plot()]


def _about(row: Row, wording: Wording) -> str:
    model = describe_model(names.model(row.config.model), row.config.get("backbone", {}))
    data = "; ".join(filter(None, [row.task, names.settings(wording.variant(row))]))
    return names.without_folders(f"The data: {data}. " * bool(data) + f"The model: {model}.")


def _plots(rows: Sequence[Row], wording: Wording) -> list[Block]:
    labelled = [(wording.name(row), row) for row in rows[:_MOST_ROWS_PLOTTED]]
    blocks: list[Block | None] = [_about(rows[0], wording)]
    if len(rows) > len(labelled):
        blocks.append(Note(f"The plots show the first {len(labelled)} of {len(rows)} rows."))
    if unlogged := [run.path.name for _, row in labelled for run in row.runs if not run.log]:
        blocks.append(Note(f"No curves, for want of a sound metrics.jsonl: {', '.join(unlogged)}."))
    blocks += [
        plots.joint_distribution(rows[0]),
        plots.accuracy_by_group(labelled),
        plots.heads(labelled),
        plots.example_weights(labelled),
        *plots.geometry(labelled),
    ]
    return [block for block in blocks if block]


def _heading(row: Row, wording: Wording) -> str:
    target = wording.variant(row).get("data.target", "")
    return wording.place(row, target and f"predicting {target}") or names.data(row.config.data)


def _details(comparison: Comparison, wording: Wording) -> list[Section]:
    benchmarks = comparison.benchmarks()
    if len(benchmarks) == 1:
        title = f"A closer look at {names.data(benchmarks[0][0].config.data)}"
        return [Section(title, _plots(benchmarks[0], wording))]
    titles, found = [_heading(rows[0], wording) for rows in benchmarks], []
    for index, (title, rows) in enumerate(zip(titles, benchmarks, strict=True)):
        if titles.count(title) > 1:
            title += f", version {titles[: index + 1].count(title)}"
        verdicts = map(Verdict, verdict.on_benchmark(comparison, rows))
        found.append(Section(title, [*verdicts, *_plots(rows, wording)]))
    return found


def sections(
    comparison: Comparison, step: Verdict | None, data_dir: str | None, with_examples: bool
) -> list[Section]:
    """`data_dir` says where the data sets are now, if not where the runs read them."""
    wording = Wording(comparison, in_words=True)
    opening = [*map(Verdict, verdict.overall(comparison)), *filter(None, [step])]
    found = [Section("Verdict", [*opening, *_before_and_after(comparison, wording)])]
    found += [_results(comparison, wording), *_differences(comparison, wording)]
    found += _details(comparison, wording)
    with_did = [row for row in comparison.rows if row.reads("did.transform")]
    if with_examples and with_did:
        found.append(Section("What DiD destroys", show_examples(with_did, data_dir)))
    return [*found, glossary(row.config.method for row in comparison.rows)]


def sweep_sections(whole: Comparison, tested: Comparison) -> list[Section]:
    """Without the plots that take time. `tested` has the same rows, and fewer figures."""
    wording = Wording(tested, in_words=True)
    opening = [*map(Verdict, verdict.overall(tested)), *_before_and_after(tested, wording)]
    return [
        Section("Verdict", opening),
        _results(whole, Wording(whole, in_words=True)),
        *_differences(tested, wording),
        glossary(row.config.method for row in whole.rows),
    ]
