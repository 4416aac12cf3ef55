"""Chooses among a row's candidate settings. It reads validation figures only."""

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple

from etils import epath

from rdbench_jax.errors import UserError
from rdbench_jax.evaluation.selection import RULES
from rdbench_jax.report.pooling import describe_settings, summarize
from rdbench_jax.report.table import Table
from rdbench_jax.runs.folder import FAILURE, Folder, Stored
from rdbench_jax.runs.growth import length_field
from rdbench_jax.runs.logs import LOG
from rdbench_jax.runs.results import scored_sections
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
    if results.get("validation_held_out", True) or rule.section != "validation":
        return scored_sections(results)[rule.section][rule.figure or ""]
    # Its last head was fitted on the validation split. The log has the figure from before that.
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


def _percent(value: float | None) -> str:
    return "diverged" if value is None else f"{100 * value:.1f}"


def _every_candidate(choices: Sequence[Choice], rule: str) -> str:
    rows = [
        [
            choice.cell.name,
            describe_settings(candidate.changes) or "default",
            "chosen" if candidate is choice.winner else "",
            _percent(value),
        ]
        for choice in choices
        for candidate, value in zip(choice.cell.candidates, choice.scores, strict=True)
    ]
    return Table(["Runs", "Candidate", "", rule], rows, text_columns=3).terminal()


def _winners(choices: Sequence[Choice], rule: str) -> str:
    rows = []
    for choice in choices:
        winner, scores = choice.winner, choice.scores
        best = max((value for value in scores if value is not None), default=None)
        settings = (describe_settings(winner.changes) or "default") if winner else "none"
        trial = "" if best is None else str(scores.index(best))
        figures = _percent(best), _percent(scores[0]), str(scores.count(None))
        rows.append([choice.cell.name, settings, trial, *figures])
    headers = ["Runs", "Chosen settings", "Trial", rule, "At the defaults", "Trials diverged"]
    return Table(headers, rows, text_columns=2).terminal(compact=True)


def format_choices(choices: Sequence[Choice]) -> str:
    """All of a grid, or the winners of a random search, in a table for each rule."""
    by_rule = collections.defaultdict(list)
    for choice in choices:
        by_rule[choice.cell.candidates[0].config.sweep.rule].append(choice)
    sweep = choices[0].cell.candidates[0].config.sweep
    table = _every_candidate if sweep.candidates else _winners
    how = "mean over the tuning seeds" if len(sweep.tuning_seed) > 1 else "with the tuning seed"
    title = f"Validation accuracy in %, {how} {', '.join(map(str, sweep.tuning_seed))}"
    return "\n\n".join([title, *(table(own, rule) for rule, own in by_rule.items())])
