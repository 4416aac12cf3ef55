"""Named rules that choose a checkpoint, or a sweep's settings. They see validation figures only."""

from collections.abc import Mapping
from typing import NamedTuple

from ml_collections import ConfigDict

from rdbench_jax._core.fields import Field
from rdbench_jax._core.ranges import one_of
from rdbench_jax.methods import METHODS, MODIFIERS, guesses_groups, parse_method
from rdbench_jax.methods.networks import Variables
from rdbench_jax.methods.stage import Method, Modifier, Stage


class Rule(NamedTuple):
    figure: str | None  # the one to maximise
    reads_groups: bool = False
    section: str = "validation"  # of the results, and of the log's names


BY_INFERRED_GROUPS = "val_worst_inferred_group"
RULES = {
    "last": Rule(None),
    "val_accuracy": Rule("accuracy"),
    "val_worst_class": Rule("worst_class_accuracy"),
    "val_worst_group": Rule("worst_group_accuracy", reads_groups=True),
    "val_fresh_worst_group": Rule("worst_group_accuracy", True, "validation_stress"),
    BY_INFERRED_GROUPS: Rule("worst_inferred_group_accuracy"),
}
# The stress test runs only at the end, and not every method infers groups.
FOR_CHECKPOINTS = [name for name, rule in RULES.items() if rule.section == "validation"]
FOR_SETTINGS = [name for name, rule in RULES.items() if rule.figure and name != BY_INFERRED_GROUPS]

FIELDS = {
    "train.selection": Field(
        "last",
        "The rule that picks the final weights among the validated steps.",
        one_of(*FOR_CHECKPOINTS),
    ),
    "train.biased_validation": Field(
        False,
        "Thins the validation split until it is as biased as the training split, as a user's "
        "would be. Runs that read attribute labels anyway keep all of it.",
    ),
}


class Selected(NamedTuple):
    step: int
    score: float
    variables: Variables


def rule_for_settings(method: str) -> str:
    """By the worst group only if the method needs attribute labels anyway."""
    if guesses_groups(method):  # Unlike XRM's groups, these are the same in every trial.
        return BY_INFERRED_GROUPS
    base, modifiers = parse_method(method)
    parts: list[Method | Modifier] = [METHODS[base], *(MODIFIERS[name] for name in modifiers)]
    has_labels = any(part.needs_attributes for part in parts)
    return "val_worst_group" if has_labels else "val_worst_class"


def rule_for_checkpoints(method: str) -> str:
    """The same, unless the method has a rule of its own."""
    own = METHODS[parse_method(method)[0]].selection
    return own if RULES[own].figure else rule_for_settings(method)


def checkpoint_rule(config: ConfigDict, stage: Stage) -> str:
    """A stage that infers groups selects by those, and an earlier stage keeps its last step."""
    rule = stage.train_settings(config).selection
    infers_groups = stage.infers_groups or guesses_groups(config.method)
    return BY_INFERRED_GROUPS if infers_groups and RULES[rule].reads_groups else rule


def settings_chosen_with_groups(config: ConfigDict) -> bool:
    """Whether a sweep chose this run's settings by a rule that reads group labels."""
    return config.sweep.rule in RULES and RULES[config.sweep.rule].reads_groups


def has_thinned_validation(config: ConfigDict) -> bool:
    rule = config.sweep.rule or rule_for_settings(config.method)
    return config.train.biased_validation and not RULES[rule].reads_groups


def needs_stress_test(config: ConfigDict) -> bool:
    """Whether the rule that chooses its settings reads a fresh head."""
    return RULES[config.sweep.rule].section == "validation_stress"


def select(
    rule: str, best: Selected, step: int, variables: Variables, figures: Mapping[str, float | None]
) -> Selected:
    """The better of `best` and this step's variables. A tie goes to the later step."""
    name, _, section = RULES[rule]
    score = 0.0 if name is None else figures[f"{section}/{name}"]
    assert score is not None, "a validation split is never empty"
    return Selected(step, score, variables) if score >= best.score else best
