"""What a features audit comes to, in plain words, and the command to run next."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rdbench_jax.auditing.report import listed, some, training_command
from rdbench_jax.auditing.significance import LEVEL
from rdbench_jax.report.page import Verdict

Audit = Mapping[str, Any]

_SUBJECTS = {"test": "Your model", "stress": "A linear classifier fitted on these features"}


def clearest_sign(figures: Audit, attributes: int) -> dict[str, Any] | None:
    """The test that best shows errors to depend on an attribute, corrected for all that were made.

    Of the tests that pass, one of the user's own head comes first, and then one that names a group.
    The p-value is that head's lowest. None if nothing could be tested.
    """
    gaps = [
        (head, key, gap)
        for key in ("group_gaps", "pooled_gaps")
        for head, gap in figures[key].items()
        if gap
    ]
    signs = [
        {"head": head, "test": key, "p_value": p_value, "significant": p_value <= LEVEL}
        for head, key, gap in gaps
        for p_value in [min(1.0, gap["p_value"] * len(gaps) * attributes)]
    ]

    def order(sign: dict[str, Any]) -> tuple[float, ...]:
        if not sign["significant"]:
            return 1, sign["p_value"]
        return 0, sign["head"] != "test", sign["test"] != "group_gaps"

    if not (first := min(signs, key=order, default=None)):
        return None
    return first | {"p_value": min(s["p_value"] for s in signs if s["head"] == first["head"])}


def _finding(audit: Audit, attribute: str) -> str:
    sign = audit["shortcut_test"]
    gap = audit[sign["test"]][sign["head"]]
    if sign["test"] == "group_gaps":
        figures = (
            f"In the class {gap['class']}, it gets {gap['accuracy']:.0%} right where {attribute} "
            f"is {gap['attribute']}, and {gap['rest_of_class_accuracy']:.0%} elsewhere."
        )
    else:
        figures = (
            f"It gets {gap['accuracy']:.0%} right where {attribute} has a value that is unusual "
            f"for the class, and {gap['usual_accuracy']:.0%} where it has a usual one."
        )
    spared = " Your own predictions don't show it." * bool(audit["test"] and sign["head"] != "test")
    return (
        f"{_SUBJECTS[sign['head']]} seems to use {attribute} as a shortcut, an easy cue that "
        f"stands in for the task. {figures} Chance doesn't explain that, though such examples may "
        f"simply be harder.{spared}"
    )


def balancing_helps(audit: Audit, head: str) -> bool:
    """With many groups the worst one's interval is wide, so their mean counts too."""
    own, balanced = (audit["intervals"][name] for name in (head, "balanced_head"))
    return any(own[k][1] < balanced[k][0] for k in ("worst_group_accuracy", "balanced_accuracy"))


def stress_verdict(audit: Audit, path: Path, is_named: bool) -> Verdict:
    """`is_named` says whether the attribute has a name of its own in the file."""
    name, sign = audit["attribute"], audit["shortcut_test"]
    attribute, others = name if is_named else "the attribute", audit.get("attributes", {})
    if not sign:
        return Verdict(
            f"These examples can't show a shortcut: no class has two values of {attribute} among "
            "those that are scored. Add examples that break the link between the two, and audit "
            "again. Meanwhile, the command trains a classifier that attends to its own errors.",
            training_command("method=jtt", path=path, attribute=""),
        )
    if sign["significant"]:
        text = _finding(audit, attribute)
        if also := [key for key, figures in others.items() if key != name and is_shortcut(figures)]:
            text += f" The errors also depend on {some(also, 5)}."
    else:
        subject = f"any of the {len(others)} attributes" if others else attribute
        text = (
            f"No shortcut was found: within a class, the errors don't depend on {subject} more "
            "than chance would explain. A small effect, or one of an attribute that isn't labelled "
            "here, would be missed."
        )
    if not balancing_helps(audit, "test" if audit["test"] else "stress"):
        return Verdict(
            f"{text} A last layer that is fitted on balanced groups does no better beyond chance, "
            "so these figures give no reason to train one."
        )
    return Verdict(
        f"{text} A last layer that is fitted on balanced groups does better. The command trains "
        f"one, to do well in every class whatever the value of {attribute}.",
        training_command(
            "method=group_dro", path=path, **({"attribute": listed([name])} if is_named else {})
        ),
    )


def is_shortcut(figures: Audit) -> bool:
    return bool(figures["shortcut_test"] and figures["shortcut_test"]["significant"])


def suspect_verdict(audit: Audit, path: Path) -> Verdict:
    errors = sum(found["errors"] for found in audit["suspects"].values())
    found = (
        f"gets {errors:,} of the {audit['examples']:,} examples wrong. Look at its worst errors "
        "below for something that they share."
        if errors
        else "makes no error, so it has nothing to point at."
    )
    return Verdict(
        "The file labels no attribute, such as a background or a person's sex, so the audit can't "
        f"name a shortcut. A linear classifier fitted on these features {found} The command trains "
        "a new last layer that gives more weight to hard examples, and needs no attribute.",
        training_command("method=jtt", path=path),
    )
