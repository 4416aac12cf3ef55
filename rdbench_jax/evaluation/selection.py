"""Named rules that choose a checkpoint. They see validation figures only."""

from collections.abc import Mapping
from typing import NamedTuple

from rdbench_jax.methods.networks import Variables


class Rule(NamedTuple):
    figure: str | None  # the logged figure to maximise
    reads_groups: bool = False


RULES = {
    "last": Rule(None),
    "val_accuracy": Rule("validation/accuracy"),
    "val_worst_class": Rule("validation/worst_class_accuracy"),
    "val_worst_group": Rule("validation/worst_group_accuracy", reads_groups=True),
    "val_worst_inferred_group": Rule("validation/worst_inferred_group_accuracy"),
}


class Selected(NamedTuple):
    step: int
    score: float
    variables: Variables


def select(
    rule: str, best: Selected, step: int, variables: Variables, figures: Mapping[str, float | None]
) -> Selected:
    """The better of `best` and this step's variables. A tie goes to the later step."""
    name = RULES[rule].figure
    score = 0.0 if name is None else figures[name]
    assert score is not None, "a validation split is never empty"
    return Selected(step, score, variables) if score >= best.score else best
