"""The image audit's page and text, from its JSON."""

from collections.abc import Callable, Mapping
from typing import Any

from rdbench_jax._core.table import Table
from rdbench_jax.auditing.images.held_out import FOLDS
from rdbench_jax.auditing.report import Report
from rdbench_jax.auditing.significance import LEVEL
from rdbench_jax.report.page import Block, Note, Plot, Section, Verdict

Figures = Mapping[str, Any]
# The pictures for a class and a word, under a caption.
Sheet = Callable[[str, str, str], Plot]

_MOST_CLASSES, _MOST_WORDS, _MOST_LISTED = 20, 5, 12
_TELLING_ODDS = 2  # how much commoner a slice is in the other classes, if it marks a shortcut
_FAR_APART = 1 / 3  # as shares of a class
_CAUTION = (
    "The words are a model's guesses. They can be wrong, and can be offensive about people, so "
    "look at the photographs before you repeat one."
)


def _percent(share: float) -> str:
    return f"{100 * share:.1f}%"


def _side(entry: Figures) -> str:
    return f'{entry["fails"]} "{entry["word"]}"'


def _accuracies(entry: Figures) -> tuple[str, str]:
    """Inside the slice, and in the rest of its class."""
    sides = ("with", "without") if entry["fails"] == "with" else ("without", "with")
    inside, outside = (_percent(entry[f"accuracy_{side}"]) for side in sides)
    return inside, outside


def _by_urgency(figures: Figures) -> list[tuple[str, list[Figures]]]:
    found = [(name, entries) for name, entries in figures["shortcuts"].items() if entries]
    return sorted(found, key=lambda item: item[1][0]["rank"])


def _finding(name: str, entry: Figures) -> str:
    inside, outside = _accuracies(entry)
    own, others = entry["share_of_class"], entry["share_of_other_classes"]
    meaning = (
        "so the model has probably learnt a shortcut: it judges by what tends to go with a class"
        if others * (1 - own) > _TELLING_ODDS * own * (1 - others)
        else "so the word says little about the class, and they may just be hard"
    )
    match = "match" if entry["fails"] == "with" else "don't match"
    return (
        f'The model fails most clearly on photographs of the class "{name}" that {match} the word '
        f'"{entry["word"]}". It gets {inside} of them right, against {outside} of the rest of the '
        "class. Its errors go with the word's score more than chance explains. Such photographs "
        f"make up {own:.0%} of this class and {others:.0%} of the others, {meaning}."
    )


def _verdict(figures: Figures, command: str) -> Verdict:
    (name, (entry, *_)), *_ = _by_urgency(figures)
    groups = figures["groups"]
    if not entry["significant"]:
        text = (
            "No word describes the model's errors better than chance would. That doesn't rule out "
            "a shortcut: more photographs, or words of your own in --words, may show one."
        )
        return Verdict(f"{text} Without a finding, no groups are written.")
    step = (
        "Next, train a model that weighs the guessed groups equally:"
        if groups
        else "Next, sort the photographs into groups by this word, to train a better model:"
    )
    return Verdict(f"{_finding(name, entry)} {step}", command)


def _overview(figures: Figures) -> list[Block]:
    source = (
        f'The predictions are yours, from the column "{figures["predictions"]}".'
        if figures["predictions"] is not None
        else f"The predictions are those of {figures['model']}."
        if figures["model"]
        else "You gave no predictions, so a simple model stands in for yours: a linear classifier "
        f"on a pretrained ResNet-18. It was fitted {FOLDS} times, each time without the "
        "photographs that it then predicted."
    )
    return [
        f"{figures['audited']:,} of {figures['photographs']:,} photographs were audited, in "
        f"{len(figures['classes']):,} classes, and {_percent(figures['accuracy'])} of them were "
        f"predicted correctly. {source}",
        *map(Note, [*figures["notes"], _CAUTION]),
    ]


def _explanation(figures: Figures) -> list[Block]:
    blocks: list[Block] = [
        f"A second model, which compares pictures with text, scored each photograph against "
        f"{figures['words']:,} words. A photograph is with a word if its score is above a "
        "cut-off, and otherwise without it. A slice is the part of a class with one word, or the "
        "part without it. Accuracy is the share of photographs that were predicted correctly.",
        "A random half of each class chose the slices, and the accuracies are measured on the "
        "other half. A slice is beyond chance if it still does worse there, and the errors go with "
        "the word's score, in that half or over all the photographs, by a test that allows for the "
        f"number of words. The test's p-value must be at most {LEVEL}: if errors were random, no "
        f"more than one audit in {1 / LEVEL:.0f} would find such a slice. The other slices are "
        "only leads, and one that does no worse than the rest hasn't held up.",
    ]
    if words := figures["class_words"]:
        listed = ", ".join(f'"{word}"' for word in words[:_MOST_LISTED])
        more = f" and {len(words) - _MOST_LISTED:,} more" * (len(words) > _MOST_LISTED)
        blocks.append(
            f"These words were set aside, since they merely name a class: {listed}{more}."
        )
    return blocks


def _table(entries: list[Figures]) -> Table:
    headers = ["Slice", "Beyond chance", "Accuracy in it", "In the rest", "Measured on", "p-value"]
    rows = [
        [
            _side(entry),
            "yes" if entry["significant"] else "no",
            *_accuracies(entry),
            " + ".join(
                f"{entry[f'count_{side}']:,}"
                for side in sorted(("with", "without"), key=entry["fails"].__ne__)
            ),
            "< 0.001" if entry["p_value"] < 0.001 else f"{entry['p_value']:.3f}",
        ]
        for entry in entries
    ]
    caption = '"Measured on" counts the photographs in the slice, and in the rest of the class.'
    return Table(headers, rows, 2, caption)


def _class_section(figures: Figures, name: str, sheet: Sheet | None) -> Section:
    counts, entries = figures["classes"][name], figures["shortcuts"][name][:_MOST_WORDS]
    blocks: list[Block] = [
        f"The model gets {counts['errors']:,} of {counts['audited']:,} photographs wrong.",
        _table(entries),
    ]
    if sheet:
        blocks.append(
            "On the left are each slice's clearest photographs, with the model's errors first. On "
            "the right are typical ones: those outside the slice that are nearest to the class's "
            "average."
        )
        for entry in entries:
            standing = "beyond chance" if entry["significant"] else "only a lead"
            blocks.append(sheet(name, entry["word"], f'"{name}" {_side(entry)} ({standing})'))
    return Section(f'The class "{name}"', blocks)


def _disagreement(figures: Figures) -> list[Block]:
    """The groups follow the scores alone, so they may part a class elsewhere than its errors do."""
    (name, (entry, *_)), *_ = _by_urgency(figures)
    counts = figures["groups"]["counts"][name]
    share, own = counts[entry["fails"]] / sum(counts.values()), entry["share_of_class"]
    text = (
        f'The groups have {share:.0%} of the class "{name}" {_side(entry)}, and the slice on which '
        f"the model fails has {own:.0%}. So the groups may not follow that finding. Look through "
        "the table before you train on it."
    )
    return [Note(text)] if abs(share - own) > _FAR_APART else []


def _groups_section(figures: Figures) -> Section:
    groups = figures["groups"]
    word, *others = (f'"{word}"' for word in groups["words"])
    helped = f", with the help of {' and '.join(others)}" * bool(others)
    rows = [[name, f"{n['with']:,}", f"{n['without']:,}"] for name, n in groups["counts"].items()]
    return Section(
        "The guessed groups",
        [
            f"{groups['table']} says of every photograph whether it is with or without "
            f"{word}{helped}. A group is the part of one class on one side. The groups are a "
            "model's guesses, and so is any figure by group in a run that trains on them. Their "
            "cut-offs are fitted anew, so they differ from the slices above, and each class "
            "keeps a small share on its rarer side even if few photographs clearly belong there.",
            *_disagreement(figures),
            Table(["Class", f"With {word}", f"Without {word}"], rows[:_MOST_CLASSES]),
        ],
    )


def _findings(figures: Figures, sheet: Sheet | None) -> list[Section]:
    names = [name for name, _ in _by_urgency(figures)]
    sections = [_class_section(figures, name, sheet) for name in names[:_MOST_CLASSES]]
    if rest := names[_MOST_CLASSES:]:
        sections.append(Section("Other classes", [f"--json has the other {len(rest):,} classes."]))
    return sections + ([_groups_section(figures)] if figures["groups"] else [])


def image_report(figures: dict[str, Any], command: str, sheet: Sheet | None) -> Report:
    """`command` is the step that follows a finding."""
    opening = [
        Section("Verdict", [_verdict(figures, command), *_overview(figures)]),
        Section("How to read this", _explanation(figures)),
    ]
    return Report(
        f"Where the model fails: {figures['images']}",
        figures,
        opening + _findings(figures, None),
        lambda: opening + _findings(figures, sheet),
    )
