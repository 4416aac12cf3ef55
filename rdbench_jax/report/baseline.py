"""Every row of a table against its baseline, with p-values corrected for the number of rows."""

import dataclasses
import functools
import math
import os
from collections.abc import Mapping, Sequence

import numpy as np

from rdbench_jax import metrics
from rdbench_jax.errors import UserError, unknown
from rdbench_jax.report import names
from rdbench_jax.report.differences import Scored, lacks_predictions, pair, predictions_command
from rdbench_jax.report.figures import title
from rdbench_jax.runs.folder import Stored
from rdbench_jax.runs.pooling import Row, describe_row

_ONE_SEED = (
    "With one seed, training noise is left out: such a difference holds for those trained models, "
    "and other seeds may reverse it. Run three seeds or more to compare the methods."
)


@dataclasses.dataclass(frozen=True)
class Contrast:
    """One row minus its baseline."""

    baseline: Row
    differences: dict[str, metrics.Difference]  # by figure, with corrected p-values
    has_training_noise: bool


@dataclasses.dataclass(frozen=True)
class Against:
    method: str
    contrasts: Mapping[Row, Contrast]
    notes: Sequence[str]
    remedy: str = ""  # the command that writes the predictions which some runs lack

    def difference(self, row: Row | None, figure: str) -> metrics.Difference | None:
        contrast = self.contrasts.get(row) if row else None
        return contrast.differences.get(figure) if contrast else None


def _baseline_of(row: Row, candidates: Sequence[Row]) -> Row:
    alike = [other for other in candidates if other.benchmark == row.benchmark]
    if not alike:
        raise UserError("The baseline has no run on its data, bias, model and scale.")
    # Of several, it is the one that has the row's values in the fields that tell them apart.
    alike = [other for other in alike if other.budget.rule == row.budget.rule] or alike
    telling = [
        name
        for name in row.fields.keys() - {name for other in alike for name in other.chosen}
        if len({other.fields.get(name) for other in alike}) > 1 and not name.startswith("sweep.")
    ]
    twins = [o for o in alike if all(o.fields.get(name) == row.fields[name] for name in telling)]
    if len(twins) != 1:
        raise UserError(
            f"The baseline has {len(alike)} rows on its data, and no single one has its settings. "
            "Leave the other rows' folders out."
        )
    return twins[0]


def _correct(contrasts: Sequence[Contrast], figures: Sequence[str]) -> None:
    for figure in figures:
        tested = [each.differences for each in contrasts if figure in each.differences]
        corrected = metrics.holm_correction(np.array([each[figure].p for each in tested]))
        for differences, p in zip(tested, corrected, strict=True):
            differences[figure] = differences[figure]._replace(p=float(p))


def _remedy(runs: Sequence[Stored], folders: Sequence[str]) -> str:
    """A command for each of the report's folders that holds one of `runs`."""

    def holder(run: Stored) -> str:
        inside = (f for f in folders if run.path.is_relative_to(os.path.expanduser(f).rstrip("/")))
        return os.path.expanduser(next(inside, str(run.path)))

    return " && ".join(map(predictions_command, dict.fromkeys(map(holder, runs))))


def against(
    rows: Sequence[Row], method: str, figures: Sequence[str], folders: Sequence[str] = ()
) -> Against:
    """A row that can't be compared gets a note. `folders` are those that the user named."""
    if not (candidates := [row for row in rows if row.config.method == method]):
        raise unknown("baseline", method, list(dict.fromkeys(row.config.method for row in rows)))
    contrasts: dict[Row, Contrast] = {}
    notes, lacking = [], []

    @functools.cache
    def scored_baseline(row: Row) -> list[Scored]:
        return list(map(Scored, row.runs))

    for row in (row for row in rows if row not in candidates):
        try:
            baseline = _baseline_of(row, candidates)
            if older := list(filter(lacks_predictions, [*row.runs, *baseline.runs])):
                lacking += older
                continue
            paired = pair(list(map(Scored, row.runs)), scored_baseline(baseline), figures)
        except UserError as error:
            notes.append(f"{describe_row(row, rows)} isn't compared. {error}")
            continue
        contrasts[row] = Contrast(baseline, paired.differences, paired.has_training_noise)
        notes += (f"{describe_row(row, rows)}: {note}" for note in paired.notes)
    for benchmark in {row.benchmark for row in contrasts}:
        _correct([each for row, each in contrasts.items() if row.benchmark == benchmark], figures)

    if remedy := _remedy(lacking, folders):
        notes.append(
            f"Differences are missing, because {len({run.path for run in lacking})} older run(s) "
            f"kept no predictions. To write them without training, run: {remedy}"
        )
    notes += [f"Only {method} is here, so there is nothing to compare."] * (
        candidates == list(rows)
    )
    notes += [_ONE_SEED] * any(not each.has_training_noise for each in contrasts.values())
    found = [item for each in contrasts.values() for item in each.differences.items()]
    if untested := {title(figure): None for figure, each in found if math.isnan(each.p)}:
        notes.append(
            f"There is no interval or p-value for {names.listed(list(untested))}. Only accuracies "
            "and gaps on the test split have them."
        )
    return Against(method, contrasts, notes, remedy)
