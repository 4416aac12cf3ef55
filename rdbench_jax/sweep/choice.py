"""Chooses among a row's candidate settings. It reads validation figures only."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from etils import epath

from rdbench_jax.evaluation.selection import RULES
from rdbench_jax.report.pooling import describe_settings, summarize
from rdbench_jax.report.table import Table
from rdbench_jax.runs.folder import FAILURE, Folder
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
        sweep = self.cell.candidates[0].config.sweep
        return {
            "folders": self.cell.folders,
            "rule": sweep.rule,
            "tuning_seeds": list(sweep.tuning_seed),
            "candidates": [
                {"settings": dict(c.changes), "score": score, "chosen": c is self.winner}
                for c, score in zip(self.cell.candidates, self.scores, strict=True)
            ],
        }


def choose(cell: Cell, root: epath.Path) -> Choice | None:
    """None until each tuning run has finished or diverged, so that a choice never changes."""
    rule, scores = RULES[cell.candidates[0].config.sweep.rule], []
    for candidate in cell.candidates:
        values: list[float | None] = []
        for folder in (Folder(root / trial.folder) for trial in cell.trials(candidate)):
            if results := folder.results():
                values.append(scored_sections(results)[rule.section][rule.figure or ""])
            elif (folder.read(FAILURE) or {}).get("final"):
                values.append(None)
            else:
                return None
        scores.append(summarize(values)["mean"])
    return Choice(cell, scores)


def format_choices(choices: Sequence[Choice]) -> str:
    sweep = choices[0].cell.candidates[0].config.sweep
    rows = [
        [
            choice.cell.name,
            describe_settings(candidate.changes) or "default",
            "chosen" if candidate is choice.winner else "",
            "diverged" if score is None else f"{100 * score:.1f}",
        ]
        for choice in choices
        for candidate, score in zip(choice.cell.candidates, choice.scores, strict=True)
    ]
    seeds = ", ".join(map(str, sweep.tuning_seed))
    table = Table(["Runs", "Candidate", "", sweep.rule], rows, text_columns=3)
    return f"Validation accuracy in %, mean over the tuning seeds {seeds}\n\n{table.terminal()}"
