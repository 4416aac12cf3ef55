"""The part of a table audit that shows where the model fails."""

from collections.abc import Sequence

from rdbench_jax._core.table import Table
from rdbench_jax.auditing.report import percent, short, with_interval
from rdbench_jax.auditing.table.failures import all_slices, failing_side
from rdbench_jax.auditing.table.measures import Figures
from rdbench_jax.auditing.table.slices import FEWEST_ROWS
from rdbench_jax.report.page import Block, Section

_MOST_BY_CHANCE = 3
_ABOUT = {
    "column": "Columns: each is listed with its worst slice in a class.",
    "pair": "Pairs of columns: one is listed only if the model does worse with both values than "
    "with either of them alone, beyond chance.",
    "word": "Words: the model may fail on the texts that have a word, or on those that lack it. "
    "Common words can merely stand for a text's length.",
}


def slice_name(entry: Figures) -> str:
    """What sets apart the rows on which the model fails, to follow the word "where"."""
    if entry["kind"] == "word":
        verb = "has" if entry["fails_with"] else "lacks"
        return f'{short(entry["columns"][0])} {verb} the word "{short(entry["word"])}"'
    verb = "is" if entry["fails_with"] else "is not"
    parts = zip(entry["columns"], entry["values"], strict=True)
    return " and ".join(f"{short(name)} {verb} {short(value)}" for name, value in parts)


def _shown(entries: Sequence[Figures], most: int) -> list[Figures]:
    """Each class in turn gives its next best, lest a large class fill the table."""
    turns, taken = [], dict.fromkeys((entry["class"] for entry in entries), 0)
    for entry in entries:
        taken[entry["class"]] += 1
        turns.append((not entry["significant"], taken[entry["class"]]))
    most = min(most, sum(entry["significant"] for entry in entries) + _MOST_BY_CHANCE)
    chosen = sorted(range(len(entries)), key=turns.__getitem__)[:most]
    return [entries[index] for index in sorted(chosen)]


def _table(kind: str, entries: Sequence[Figures]) -> Table:
    rows = []
    for entry in entries:
        size, inside, outside = failing_side(entry)
        name = slice_name(entry) + " (a class's name)" * entry.get("names_class", False)
        rows.append(
            [
                short(entry["class"], 24),
                name,
                f"{size:,}",
                with_interval(inside, entry["interval"]),
                percent(outside),
                " and ".join(map(percent, entry["accuracy_with_one"]))
                if kind == "pair"
                else ("yes" if entry["significant"] else "no"),
            ]
        )
    last = "Either alone, %" if kind == "pair" else "Beyond chance"
    return Table(["Class", "Slice", "Rows", "Inside, %", "Outside, %", last], rows, text_columns=2)


def failure_sections(audit: Figures, most: int) -> list[Section]:
    failures = audit["failures"]
    if not failures or not (searched := sum(failures["searched"].values())):
        return []
    blocks: list[Block] = [
        f"A slice is a set of at least {FEWEST_ROWS} rows of one class that have something in "
        "common. The tables give the model's accuracy inside each slice, and outside it in the "
        "same class, with the clearest gaps first. Some slice always looks bad by luck, so a gap "
        f"counts as beyond chance only after allowing for all {searched:,} slices that were "
        "searched. The intervals allow for that search too, which makes them wide.",
        "A shortcut leaves such a gap. So does a real cause of the class, since the rows that go "
        "against it are hard, and so does a column that holds the model's own scores.",
    ]
    entries = all_slices(audit)
    for kind, about in _ABOUT.items():
        if own := [entry for entry in entries if entry["kind"] == kind]:
            shown = _shown(own, most)
            blocks += [about + " --json has more." * (len(shown) < len(own)), _table(kind, shown)]
        elif kind == "pair" and failures["searched"]["pair"]:
            blocks.append("No pair of columns shows more than its two columns do alone.")
    if (paired := failures["paired_columns"]) < len(failures["ranking"]):
        blocks.append(
            f"Pairs were formed only among the {paired} columns with the clearest gaps of their "
            "own. Name others with --attribute."
        )
    return [Section("Where the model fails", blocks)]
