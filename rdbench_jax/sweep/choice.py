"""Chooses among a row's candidate settings. It reads validation figures only."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from etils import epath

from rdbench_jax.errors import UserError
from rdbench_jax.evaluation.figures import by_name
from rdbench_jax.evaluation.selection import BY_INFERRED_GROUPS, RULES
from rdbench_jax.runs.folder import FAILURE, Folder, Stored
from rdbench_jax.runs.growth import length_field
from rdbench_jax.runs.logs import LOG
from rdbench_jax.runs.pooling import summarize
from rdbench_jax.sweep.plan import Cell, Variant


class Choice(NamedTuple):
    cell: Cell
    scores: Sequence[float | None]  # of each candidate; None if a run of it diverged

    @property
    def winner(self) -> Variant | None:
        """A tie goes to the candidate that is listed first."""
        scored = [score for score in self.scores if score is not None]
        return self.cell.candidates[self.scores.index(max(scored))] if scored else None

    def to_json(self) -> dict[str, Any]:
        sweep, winner = self.cell.candidates[0].config.sweep, self.winner
        return {
            "folders": self.cell.folders,
            "rule": sweep.rule,
            "tuning_seeds": list(sweep.tuning_seed),
            "candidates": [
                {"settings": dict(c.changes), "score": score, "chosen": c is winner}
                for c, score in zip(self.cell.candidates, self.scores, strict=True)
            ],
        }


def _held_out_figure(run: Stored) -> float | None:
    rule, results = RULES[run.config.sweep.rule], run.results
    is_held_out = results.get("validation_held_out", True) or rule.section != "validation"
    if is_held_out and run.config.sweep.rule != BY_INFERRED_GROUPS:
        return by_name(results)[f"{rule.section}.{rule.figure}"].value
    # The log has the inferred groups, and the figures from before a head was fitted on them.
    for line in run.log:
        if line["step"] == results["selection"]["step"]:
            return line[f"{rule.section}/{rule.figure}"]
    raise UserError(f"{run.path / LOG} lacks the trial's score. Delete that folder to repeat it.")


def score(cell: Cell, candidate: Variant, root: epath.Path) -> list[float | None] | None:
    """At each tuning seed, with None where it diverged. None while a run of it is left to do."""
    values: list[float | None] = []
    for trial in cell.trials(candidate):
        folder = Folder(root / trial.folder)
        unit = length_field(trial.config)
        if (run := folder.stored()) and run.config.train[unit] == trial.config.train[unit]:
            values.append(_held_out_figure(run))
        elif (folder.read(FAILURE) or {}).get("final"):
            values.append(None)
        else:
            return None
    return values


def choose(cell: Cell, root: epath.Path) -> Choice | None:
    """None until each tuning run has finished or diverged, so that a choice never changes."""
    scores = []
    for candidate in cell.candidates:
        if (values := score(cell, candidate, root)) is None:
            return None
        scores.append(summarize(values)["mean"])
    return Choice(cell, scores)
