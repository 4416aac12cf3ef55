"""How much tuning a table's rows had, in words."""

import collections
from collections.abc import Callable, Sequence

from rdbench_jax.report import names
from rdbench_jax.report.pooling import Row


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
