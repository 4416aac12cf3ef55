"""What a table audit comes to, in plain words."""

from rdbench_jax.auditing.report import percent, short, some
from rdbench_jax.auditing.table import next_step
from rdbench_jax.auditing.table.failure_sections import slice_name
from rdbench_jax.auditing.table.failures import FEWEST_ERRORS, all_slices, failing_side
from rdbench_jax.auditing.table.measures import Figures, clearest_first
from rdbench_jax.auditing.table.next_step import Request
from rdbench_jax.auditing.table.slices import FEWEST_ROWS
from rdbench_jax.report.page import Verdict

FREE_TEXT = "it is free text"
ABOUT_FREE_TEXT = (
    "The audit can't judge free text by its classes alone. Add a model's --predictions and name "
    "the column in --text, and it finds the words on which that model fails."
)

_NOTEWORTHY = 0.01  # of the class's entropy


def _data_bias(audit: Figures) -> tuple[str, str | None]:
    """The finding, and the column that it is about."""
    columns = audit["attributes"]
    by_rank = clearest_first(audit)
    biased = [name for name in by_rank if columns[name]["nearest_bias"] != "unbiased"]
    if not biased:
        name, target = by_rank[0], short(audit["target"])
        subject = "any column" if audit["ranking"] else some(list(map(short, by_rank)), 5)
        link = (
            f" There is a weaker link with {short(name)}, which a model could still use."
            if columns[name]["explained"] >= _NOTEWORTHY
            else ""
        )
        if texts := [name for name, why in audit["not_ranked"].items() if why == FREE_TEXT]:
            link += f" That leaves out {some(list(map(short, texts)), 3)}. {ABOUT_FREE_TEXT}"
        return (
            f"No strong bias was found: no value of {subject} clearly gives {target} away.{link}",
            name,
        )
    name, figures = biased[0], columns[biased[0]]
    doubtful = set(figures["within_chance"])
    pointing = {value: y for value, y in figures["points_to"].items() if value not in doubtful}

    def share(value: str) -> float:
        return figures["counts"][value][pointing[value]] / sum(figures["counts"][value].values())

    def usual(value: str) -> float:
        return audit["classes"][pointing[value]] / audit["rows"]

    value = max(pointing, key=lambda v: sum(figures["counts"][v].values()) * (share(v) - usual(v)))
    also = f" Also biased: {some(list(map(short, biased[1:])), 3)}." * (len(biased) > 1)
    return (
        f"The column {short(name)} gives {short(audit['target'])} away. Where it is "
        f"{short(value)}, {percent(share(value))}% of the rows have the class "
        f"{short(pointing[value])}, against {percent(usual(value))}% of all rows.{also} A model "
        "can learn such a link in place of the task. Whether it is a shortcut or a real cause is "
        "for you to judge."
    ), name


def _failures(audit: Figures) -> tuple[str, Figures | None]:
    """The finding, and the slice that it is about."""
    failures = audit["failures"]
    rows, errors = failures["rows"], failures["errors"]
    if errors < FEWEST_ERRORS:
        return (
            f"The model makes {errors} error(s) in {rows:,} rows, which is too few to say where it "
            f"fails: that takes {FEWEST_ERRORS}. Give it more rows, and none that it was trained "
            "on."
        ), None
    text = f"The model gets {percent(1 - errors / rows)}% of the rows right."
    classes = {
        k: 1 - own["errors"] / own["rows"] for k, own in failures["classes"].items() if own["rows"]
    }
    if missed := [name for name, accuracy in classes.items() if not accuracy]:
        text += f" It is always wrong on the class {some(list(map(short, missed)), 3)}."
    else:
        worst = min(classes, key=classes.__getitem__)
        text += f" Its worst class is {short(worst)}, with {percent(classes[worst])}%."
    if not any(failures["searched"].values()):
        return (
            f"{text} There is too little to say where it fails: that takes a class with right and "
            f"wrong rows, of which {FEWEST_ROWS} share a value or a word and {FEWEST_ROWS} don't."
        ), None
    found = [e for e in all_slices(audit) if e["significant"] and not e.get("names_class")]
    if not found:
        return (
            f"{text} No sign of a shortcut (an easy cue that stands in for the task) was found: "
            "within a class, nothing that was searched gathers more of its errors than chance "
            "would. A small effect, or one of something else, would be missed."
        ), None
    size, inside, outside = failing_side(first := found[0])
    return (
        f"{text} It fails most clearly in the class {short(first['class'])} where "
        f"{slice_name(first)}: it gets {percent(inside)}% of those {size:,} rows right, and "
        f"{percent(outside)}% of the rest of the class. Chance doesn't explain that. If this "
        "shouldn't decide the class, the model may have learnt it as a shortcut, an easy cue that "
        "stands in for the task."
    ), first


def table_verdict(audit: Figures, request: Request) -> Verdict:
    if audit["failures"]:
        text, worst = _failures(audit)
        columns = worst["columns"] if worst and worst["kind"] != "word" else []
        has_finding = bool(worst)
    else:
        text, column = _data_bias(audit)
        columns, has_finding = [column], True
    if "table" not in dict(request.flags):  # No command can read a DataFrame.
        return Verdict(text)
    if audit["ranking"] is None:
        step = next_step.wider_look(request)
    else:
        column = next(iter(columns), None)
        training = next_step.training_step(audit, request, column) if has_finding else None
        step = training or next_step.closer_look(request, columns or audit["ranking"][:1])
    return Verdict(f"{text} {step.about}", step.command) if step.command else Verdict(text)
