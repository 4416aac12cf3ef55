"""What `results.json` holds: its type, and the one place where it is put together."""

from typing import Any, NotRequired, TypedDict

import numpy as np
from ml_collections import ConfigDict

from rdbench_jax.data.dataset import KINDS, Dataset
from rdbench_jax.evaluation import caveats
from rdbench_jax.evaluation.description import DataDescription, describe_data
from rdbench_jax.evaluation.inspector import Assessment
from rdbench_jax.evaluation.label_use import group_label_uses
from rdbench_jax.evaluation.probability_scores import score_probabilities
from rdbench_jax.evaluation.scores import Figures, Group, Intervals, gaps
from rdbench_jax.evaluation.selection import checkpoint_rule
from rdbench_jax.methods.stage import Guide, Stage
from rdbench_jax.runs.guessing import Guessed
from rdbench_jax.runs.provenance import Versions, versions


class Selection(TypedDict):
    rule: str
    step: int


class Results(TypedDict):
    """docs/training.md says what each key means. Accuracies are fractions."""

    format_version: NotRequired[int]  # added by the folder
    run: dict[str, Any]
    selection: Selection
    group_labels_used: list[str]
    validation_held_out: bool
    notes: list[str]
    stages: list[dict[str, Any]]
    guide: Figures | None
    guess: NotRequired[dict[str, Any]]
    original: NotRequired[dict[str, Any]]  # the user's own model, if the run repairs one
    test: Figures
    validation: Figures
    stress: Figures | None
    balanced_head: Figures | None
    validation_stress: NotRequired[Figures]
    validation_balanced_head: NotRequired[Figures]
    stress_by_c: NotRequired[Figures]
    validation_stress_by_c: NotRequired[Figures]
    inverse_l2: NotRequired[float]  # the C of every other fresh head
    probabilities: NotRequired[Figures]  # of the own head, on the test split
    gaps: Figures
    geometry: dict[str, Figures]
    auxiliary: Figures | None
    intervals: dict[str, Intervals]
    groups: dict[str, list[Group]]
    data: DataDescription
    versions: NotRequired[Versions]


def _mean_marks(marks: np.ndarray, dataset: Dataset) -> Figures:
    """Which kinds of example were marked. Like the log, this is kept from the method."""
    kinds = dataset.group_kinds[dataset.train.labels, dataset.train.attributes]
    subsets = {f"marked_{name}": marks[kinds == kind] for name, kind in KINDS.items()}
    return {"marked": float(marks.mean())} | {
        name: float(subset.mean()) if len(subset) and dataset.has_attributes else None
        for name, subset in subsets.items()
    }


def make_results(
    config: ConfigDict,
    dataset: Dataset,
    last: Stage,
    step: int,
    guide: Guide | None,
    assessment: Assessment,
    guessed: Guessed | None = None,
) -> Results:
    """`step` is the selected one, and `guide` that of the last stage."""
    scores = assessment.scores
    figures = {name: section.figures for name, section in scores.items()}
    notes = caveats.before_training(config, last, dataset)
    notes += [guide.warning] if guide and guide.warning else []
    if not last.chooses_on_validation:  # A choice falls back on ERM by itself.
        notes += caveats.auxiliary_follows_class(assessment.auxiliary)
    probabilities, by_group = score_probabilities(assessment.test_logits, dataset)
    groups = {name: section.groups for name, section in scores.items()}
    groups["test"] = [group | more for group, more in zip(groups["test"], by_group, strict=True)]
    structure = {key: config[key] for key in ("method", "bias", "model", "scale", "seed")}
    results = Results(
        run={"data": config.data.name, "task": dataset.task, **structure, **config.backbone},
        selection=Selection(rule=checkpoint_rule(config, last), step=int(step)),
        group_labels_used=group_label_uses(config, last, dataset),
        validation_held_out=not last.fits_on_validation,
        notes=notes + caveats.reversed_shortcut(figures["validation"], dataset),
        stages=[{"name": stage.name, "steps": stage.steps} for stage in last.earlier()],
        guide=_mean_marks(guide.marks, dataset) if guide and guide.marks.ndim == 1 else None,
        test=figures["test"],
        validation=figures["validation"],
        stress=figures.get("stress"),
        balanced_head=figures.get("balanced_head"),
        probabilities=probabilities,
        gaps=gaps(figures["test"], dataset),
        geometry=assessment.geometry,
        auxiliary=assessment.auxiliary,
        intervals={name: section.intervals for name, section in scores.items()},
        groups=groups,
        data=describe_data(dataset),
        versions=versions(),
    )
    if guessed:
        if not guessed.is_strong:
            results["notes"].append(caveats.NO_SHORTCUT_GUESSED)
        evidence = {"is_strong": guessed.is_strong, "tails": guessed.tails}
        results["guess"] = evidence | _mean_marks(guessed.is_rare, dataset)
    if "stress" in figures:
        results["validation_stress"] = figures["validation_stress"]
        results["validation_balanced_head"] = figures["validation_balanced_head"]
        results["stress_by_c"] = figures["stress_by_c"]
        results["validation_stress_by_c"] = figures["validation_stress_by_c"]
        results["inverse_l2"] = config.stress.inverse_l2
    return results
