"""How much tuning a table's rows had, and what it chose."""

import collections
from collections.abc import Callable, Sequence

from rdbench_jax._core.table import Table
from rdbench_jax.report import names
from rdbench_jax.runs.pooling import Row, describe_settings
from rdbench_jax.sweep.choice import Choice


def is_unequal(rows: Sequence[Row]) -> bool:
    """Whether rows that had the same task were tuned with different numbers of runs."""
    spent = {(row.benchmark, row.budget.trials, len(row.budget.seeds)) for row in rows}
    return len(spent) > len({row.benchmark for row in rows})


def _effort(row: Row, in_words: bool) -> str:
    trials, seeds, rule, is_random = row.budget
    if not rule:
        return "no tuning"
    kind = "random search" if is_random else "a grid"
    return (
        f"{trials} trial{'s' * (trials > 1)} of {kind}, on the tuning seed{'s' * (len(seeds) > 1)} "
        f"{names.listed(list(map(str, seeds)))}, chosen "
        + (f"for {names.rule(rule)}" if in_words else f"by {rule}")
    )


def describe_budget(rows: Sequence[Row], name: Callable[[Row], str], in_words: bool) -> str:
    """A sentence or two without the last full stop, or "" if no row was tuned."""
    if not any(row.budget.rule for row in rows):
        return ""
    by_effort = collections.defaultdict(list)
    for row in rows:
        by_effort[_effort(row, in_words)].append(name(row))
    (usual, _), *others = sorted(by_effort.items(), key=lambda item: -len(item[1]))
    if not others:
        return f"Every method had {usual}"
    parts = [f"{names.listed(list(dict.fromkeys(who)))} had {effort}" for effort, who in others]
    who = list(dict.fromkeys(by_effort[usual]))
    parts.append(f"{names.listed(who) if len(who) < 4 else 'the others'} had {usual}")
    opening = "The tuning budgets were unequal, which favours the methods with more trials"
    return f"{opening if is_unequal(rows) else 'Tuning'}: {'; '.join(parts)}"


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
