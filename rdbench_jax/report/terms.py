"""Explains each term of a runs' report below the block in which it first appears."""

import itertools
import re
from collections.abc import Iterator, Sequence

from rdbench_jax.report import names
from rdbench_jax.report.page import Block, Note, Plot, Section, Terms, Verdict
from rdbench_jax.report.table import Table

# A term, the pattern that finds it if that isn't the term itself, and its meaning.
_TERMS = (
    ("Class", r"class(es)?\b(?!-)", "What the model is to predict, such as cat or dog."),
    (
        "Attribute",
        "",
        "Something that a model shouldn't rely on, such as the colour of the fur. Each example has "
        "one value of it.",
    ),
    (
        "Bias, shortcut",
        "bias|shortcut",
        "The training data is biased if an attribute's value gives the class away. A model that "
        "goes by that value has taken a shortcut.",
    ),
    ("Group", r"groups?\b", "All the examples that have one class and one value of the attribute."),
    ("Worst group", "worst.group", "The group on which a model has its lowest accuracy."),
    (
        "Group labels",
        "",
        "They tell a method each example's group. That is an advantage, so compare a method with "
        "those that use them alike.",
    ),
    ("Points", r"(in|\d) points", "Percentage points: from 70% to 75% is 5 points."),
    (
        "Seed",
        "",
        "The number that fixes the random choices of one training run. Runs with other seeds "
        "differ by chance, which is called training noise.",
    ),
    (
        "Beyond chance",
        "",
        "Equal methods would seldom differ this much: the corrected p-value is below 0.05.",
    ),
    (
        "Backbone, features",
        "backbone|features",
        "The backbone is all of a network but its last layer. It turns an example into a list of "
        "numbers, its features. A frozen backbone isn't trained any further.",
    ),
    (
        "Own head",
        "",
        "A head is a last layer, which turns features into a class. The own head was trained with "
        "the model, so its accuracy is the usual one.",
    ),
    (
        "Aligned, conflicting, neutral",
        "aligned|conflicting|neutral",
        "An aligned example agrees with the bias, and a conflicting one contradicts it. A neutral "
        "one has a value that isn't biased.",
    ),
    (
        "Fresh head",
        "fresh (biased )?head|stress test",
        "A new head, fitted on the model's features and the same biased data, in what is called "
        "the stress test. If it does badly on the worst group, the features still invite the "
        "shortcut.",
    ),
    (
        "Class-balanced head",
        "class-balanced head|shortcut gap",
        "A fresh head for which all classes count equally, so that a rare class isn't mistaken for "
        "a shortcut.",
    ),
    ("Balanced head", "(?<!-)balanced head", "A fresh head for which all groups count equally."),
    (
        "Shortcut gap",
        "",
        "The largest difference in the class-balanced head's accuracy between two groups of one "
        "class. Near 0 is good, but small groups inflate it.",
    ),
    ("Biased gap", "", "As the shortcut gap, but for the plain fresh head."),
    (
        "Probe",
        "",
        "A classifier that predicts the attribute from the features. The lower its accuracy, the "
        "better the attribute is hidden.",
    ),
    ("Class guess", "", "The attribute, guessed from the class alone. It is a probe's floor."),
    ("Balanced accuracy", "probe balanced", "The mean of the groups' accuracies."),
    ("Train weighted", "", "With each group counting as much as it does in the training data."),
    ("Strength", r"strength \d", "A fresh head that was fitted at this percentage of the bias."),
    ("Projected", "", "Fitted after the attribute's directions were removed from the features."),
    (
        "Fresh head for another label",
        "fresh head for (?!which)",
        "It predicts something other than the class, and shows whether the features still serve "
        "other tasks.",
    ),
    ("Gap", r"(?-i:Gap) \w", "The change in accuracy between two mixtures of the test groups."),
    ("C", r"(?-i:C) =", "How freely a fresh head may fit. Compare fresh heads only at the same C."),
    (
        "Validation data",
        "validation",
        "Examples that are held out to choose settings, so that the test examples stay unseen.",
    ),
    (
        "Step, checkpoint",
        r"steps?\b|checkpoint",
        "A step is one update of the weights, and a checkpoint is the weights after some step.",
    ),
    ("Weight decay", "", "A penalty on large weights, which keeps a model from memorising."),
    (
        "AUROC",
        "",
        "The chance that an example of a class gets a higher probability for it than an example "
        "of another class. Guessing gives 50%.",
    ),
    (
        "Calibration error",
        "",
        "How far a model's confidence is from its accuracy. Lower is better.",
    ),
    (
        "Paired difference",
        "",
        "A method's figure minus the baseline's, on the same test examples. Its 95% interval holds "
        "the true difference in at least about 19 of 20 experiments.",
    ),
    (
        "p-value",
        "",
        "How often equal methods would differ at least this much. Holm's method raises it to allow "
        "for testing several methods at once.",
    ),
    (
        "Magnitude, prevalence",
        "magnitude|prevalence",
        "A value's magnitude says how much it tells about the class, in a unit called nats; 0 is "
        "nothing. Prevalence is the share of examples that have a biased value.",
    ),
    (
        "Auxiliary network",
        "",
        "A second network that some methods train to learn the bias, so that the main one can "
        "avoid it.",
    ),
    (
        "Geometry",
        "geometry|monitored layer",
        "Where the groups lie among the features of one of the network's layers.",
    ),
    (
        "W-IBMI",
        "w.ibmi",
        "The distance between the mean features of a class's groups. Lower means that the "
        "attribute moves the features less. Normalised, it is relative to the features' spread; "
        "corrected, it leaves out what chance adds.",
    ),
    (
        "IBMI",
        "(?<!w.)ibmi",
        "How far classes and attribute values lie in the same directions of the features, from -1 "
        "to 1. Near 0, they are unrelated. Balanced IBMI counts all groups equally.",
    ),
    (
        "Projection sensitivity, flip rate",
        "projection sensitivity|flip rate",
        "How much the own head's outputs, and how many of its answers, depend on the attribute's "
        "directions in the features.",
    ),
    *(
        (name, rf"(?-i:(?<![+-]){re.escape(name)}\b)", f"This method {what}.")
        for name, what in names.METHODS.values()
    ),
    *(
        (f"+ {name}", rf"(?-i:{name}\b)", f"This addition to a method {what}.")
        for name, what in names.MODIFIERS.values()
    ),
)


def _text(block: Block) -> str:
    if isinstance(block, Table):
        return " | ".join([block.caption, *block.headers, *(row[0] for row in block.rows)])
    if isinstance(block, Plot):
        return block.caption
    return (
        block.text if isinstance(block, Note | Verdict) else block if isinstance(block, str) else ""
    )


def with_terms(sections: Sequence[Section]) -> Iterator[Section]:
    """The sections, with a list of meanings after each block that brings new terms."""
    unexplained = {term: (pattern or term, meaning) for term, pattern, meaning in _TERMS}

    def explain(text: str) -> list[tuple[str, str]]:
        places = {
            term: found.start()
            for term, (pattern, _) in unexplained.items()
            if (found := re.search(rf"\b(?:{pattern})", text, re.IGNORECASE))
        }
        new = [(term, unexplained.pop(term)[1]) for term in sorted(places, key=places.__getitem__)]
        # A meaning may itself use a term.
        return [*new, *explain(" ".join(meaning for _, meaning in new))] if new else []

    for section in sections:
        blocks: list[Block] = []
        for kind, alike in itertools.groupby(section.blocks, type):
            # Verdicts in a row are one box.
            for unit in [list(alike)] if kind is Verdict else ([block] for block in alike):
                meanings = explain(" ".join(map(_text, unit)))
                blocks += [*unit, Terms(meanings)] if meanings else unit
        yield Section(section.title, blocks)
