"""What a figure, named as in `test.accuracy`, is called, how it is shown, and which way is good."""

import re

from rdbench_jax.evaluation.probability_scores import PROBABILITY_FIGURES
from rdbench_jax.evaluation.summary import CROSS_TARGET

_SECTIONS = {
    "test": "Own head",
    "probabilities": "Own head",
    "stress": "Fresh head",
    "balanced_head": "Balanced head",
    "validation": "Validation own head",
    "validation_stress": "Validation fresh head",
    "validation_balanced_head": "Validation balanced head",
    "gaps": "Gap",
    "geometry": "Geometry",
}
# What a method is judged by, with groups and without. Plain accuracy would reward the shortcut.
BY_GROUP = ("test.worst_group_accuracy", "test.balanced_accuracy")
BY_CLASS = ("test.worst_class_accuracy", "test.mean_class_accuracy")
LEVEL = 0.05
ENOUGH_EXAMPLES = 30  # in each test group, to judge the worst one
# A tiny group that is the worst would hide a loss in the others. Under 6 can all differ by chance.
WORST_OF_LARGER = {f"worst_group_of_{size}_accuracy": size for size in (6, ENOUGH_EXAMPLES)}

_WORDS = {
    "accuracy": "all",
    "balanced_accuracy": "mean over groups",
    "mean_class_accuracy": "mean over classes",
    "probe_accuracy": "linear probe",
    "mlp_probe_accuracy": "MLP probe",
}
_OWN_TITLES = {
    "class_balanced_worst_group_accuracy": "class-balanced head worst group",
    "shortcut_gap": "shortcut gap",
}
_AT_THE_RUNS_C = ("stress", "balanced_head")


def _reads_the_attribute(figure: str) -> bool:
    section, _, name = figure.partition(".")
    is_probe = "probe" in name or "class_guess" in name
    return section.endswith("stress") and is_probe and not name.startswith("cross_")


def title(figure: str) -> str:
    section, _, name = figure.partition(".")
    if section.endswith("stress_by_c"):
        c, _, name = name.partition("_")
        return f"{title(section.removesuffix('_by_c') + '.' + name)} at C = {c}"
    if section.endswith("stress"):
        if name in _OWN_TITLES:
            return ("validation " * (section != "stress") + _OWN_TITLES[name]).capitalize()
        if found := re.fullmatch(f"{CROSS_TARGET}(_worst_group)?_accuracy", name):
            return f"{_SECTIONS[section]} for {found[1]}" + " worst group" * bool(found[2])
    words = _WORDS.get(name) or name.removesuffix("_accuracy").replace("_", " ")
    if _reads_the_attribute(figure):
        return f"{'Attribute' if section == 'stress' else 'Validation attribute'} {words}"
    return f"{_SECTIONS.get(section, section)} {PROBABILITY_FIGURES.get(name, words)}"


def number(figure: str, value: float, sign: str = "") -> str:
    """In percent or points, except for the geometry. `sign` may be "+"."""
    return f"{value:{sign}z.3f}" if figure.startswith("geometry.") else f"{100 * value:{sign}z.1f}"


def direction(figure: str) -> int:
    """1 if higher is better, -1 if lower is, and 0 for a figure that only describes a model."""
    if figure.startswith(("geometry.", "gaps.")) or _reads_the_attribute(figure):
        return 0
    return -1 if figure.endswith(("_gap", "calibration_error")) else 1


def depends_on_c(figure: str) -> bool:
    return figure.partition(".")[0].removeprefix("validation_") in _AT_THE_RUNS_C
