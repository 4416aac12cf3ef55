"""What a comparison shows, in plain sentences."""

import collections
import math
from collections.abc import Sequence

from rdbench_jax.report import names
from rdbench_jax.report.comparison import Comparison
from rdbench_jax.report.figures import BY_CLASS, BY_GROUP, ENOUGH_EXAMPLES, LEVEL
from rdbench_jax.report.wording import Wording
from rdbench_jax.runs.pooling import Row

_MEASURES = {
    "test.worst_group_accuracy": "accuracy on the worst group, the kind of example that a model "
    "gets wrong most often",
    "test.worst_class_accuracy": "accuracy on the worst class, the one that a model gets wrong "
    "most often",
}
_MOST_NAMED = 6


def _some(items: Sequence[str]) -> str:
    others = len(items) - _MOST_NAMED
    return names.listed([*items[:_MOST_NAMED], f"{others} more"] if others > 1 else items)


def _follows_the_shortcut(row: Row) -> bool:
    """In every run, the intervals for aligned and for conflicting examples lie apart."""
    for run in row.runs:
        intervals = run.results["intervals"]["test"] or {}
        aligned, conflicting = (intervals.get(f"{k}_accuracy") for k in ("aligned", "conflicting"))
        if not (aligned and conflicting and conflicting[1] < aligned[0]):
            return False
    return True


class _Finding:
    """Of the rows that share a benchmark."""

    def __init__(self, comparison: Comparison, rows: Sequence[Row]) -> None:
        self._against, self._name = comparison.against, Wording(comparison).short_name
        has_groups = all(row.mean(BY_GROUP[0]) is not None for row in rows)
        self.figure, self._mean = BY_GROUP if has_groups else BY_CLASS
        self._parts = "groups" if has_groups else "classes"
        self.rows = sorted(rows, key=lambda row: -(row.mean(self.figure) or 0))
        reference = self._against.method if self._against else "erm"
        self._reference = next((row for row in self.rows if row.config.method == reference), None)

    def _figure(self, row: Row, figure: str = "") -> str:
        return f"{row.mean(figure or self.figure):.1%}"

    def leaders(self) -> list[Row]:
        return [row for row in self.rows if self._figure(row) == self._figure(self.rows[0])]

    def ranking(self) -> list[str]:
        best, measure, leaders = self.rows[0], _MEASURES[self.figure], self.leaders()
        if len(self.rows) == 1:
            overall = f" Over all test examples it has {self._figure(best, 'test.accuracy')}."
            text = f"{self._name(best)} has {self._figure(best)} {measure}."
            return [text + overall]
        who = _some(list(map(self._name, leaders))) + (" has" if len(leaders) == 1 else " share")
        other = self._reference if self._reference not in leaders else None
        beside = f", against {self._figure(other)} for {self._name(other)}" if other else ""
        sentences = [f"{who} the highest {measure}: {self._figure(best)}{beside}."]
        unaided = [row for row in self.rows if not row.group_labels_used]
        if unaided and not set(leaders) & set(unaided):
            sentences.append(
                "That took labels which say what group an example is in. Without them, the highest "
                f"is {self._figure(unaided[0])}, by {self._name(unaided[0])}."
            )
        return sentences

    def shortcut(self) -> list[str]:
        row = self._reference or self.rows[0]
        if not _follows_the_shortcut(row):
            return []
        aligned, conflicting = (
            self._figure(row, f"test.{kind}_accuracy") for kind in ("aligned", "conflicting")
        )
        return [
            f"{self._name(row)} seems to rely on a shortcut: it gets {aligned} right where the "
            f"training data's bias points to the true class, and {conflicting} where it misleads."
        ]

    def outcomes(self, figure: str) -> dict[str, list[tuple[Row, float]]]:
        """The tested rows with their differences, as better, worse or unclear."""
        found = collections.defaultdict(list)
        for row in self.rows:
            difference = self._against.difference(row, figure) if self._against else None
            if difference and not math.isnan(difference.p):
                side = "better" if difference.value > 0 else "worse"
                found[side if difference.p < LEVEL else "unclear"].append((row, difference.value))
        return found

    def evidence(self) -> list[str]:
        if not (outcomes := self.outcomes(self.figure)) or not self._against:
            untested = "Whether the differences are beyond chance hasn't been tested."
            return [untested] * (len(self.rows) > 1)
        baseline, sentences = names.method(self._against.method), []
        openings = {
            "better": f"Better than {baseline} beyond chance",
            "worse": f"Worse than {baseline} beyond chance",
            "unclear": f"Not clearly different from {baseline}",
        }
        on_the_mean = self.outcomes(self._mean)
        for where, by_outcome in (
            ("", outcomes),
            (f" in the mean over {self._parts}", on_the_mean),
        ):
            for outcome, opening in openings.items():
                if found := by_outcome.get(outcome):
                    each = [f"{self._name(row)} ({100 * d:+z.1f} points)" for row, d in found]
                    sentences.append(f"{opening}{where}: {_some(each)}.")
        return sentences

    def caveats(self) -> list[str]:
        guessed = "The groups are a model's guesses, and so is every figure by group."
        one_seed = "With one seed, training noise is left out: training again may change this."
        contrasts = self._against.contrasts if self._against else {}
        has_one = any(
            len(row.seeds) == 1 or (row in contrasts and not contrasts[row].has_training_noise)
            for row in self.rows
        )
        return [guessed] * self.rows[0].has_guessed_groups + [one_seed] * has_one


def on_benchmark(comparison: Comparison, rows: Sequence[Row]) -> list[str]:
    """The paragraphs of the verdict on rows that share a benchmark."""
    finding = _Finding(comparison, rows)
    ranking = [f"On {names.data(rows[0].config.data)},", *finding.ranking()]
    parts = ranking, [*finding.evidence(), *finding.caveats()], finding.shortcut()
    return [" ".join(sentences) for sentences in parts if sentences]


def overall(comparison: Comparison) -> list[str]:
    """The paragraphs of the verdict on the only benchmark, or of a count over all of them."""
    if len(benchmarks := comparison.benchmarks()) == 1:
        return on_benchmark(comparison, benchmarks[0])
    findings = [_Finding(comparison, rows) for rows in benchmarks]
    sentences = [
        f"These runs cover {len(findings)} tasks, which differ in their data, bias or model. Each "
        "has its own verdict below."
    ]

    def counted(by_task: Sequence[Sequence[Row]]) -> str:
        methods = ({names.method(row.config.method): 1 for row in rows} for rows in by_task)
        counts = sum(map(collections.Counter, methods), collections.Counter[str]())
        return _some(
            [f"{name} in {count} task{'s' * (count > 1)}" for name, count in counts.most_common()]
        )

    for figure, measure in _MEASURES.items():
        if contests := [f.leaders() for f in findings if f.figure == figure and len(f.rows) > 1]:
            sentences.append(f"Highest {measure}: {counted(contests)}.")
    outcomes = [finding.outcomes(finding.figure) for finding in findings]
    caveats = dict.fromkeys(caveat for finding in findings for caveat in finding.caveats())
    evidence = ["No difference has been tested against chance."]
    if comparison.against and any(outcomes):
        baseline, evidence = names.method(comparison.against.method), []
        for side in ("better", "worse"):
            by_task = [[row for row, _ in found.get(side, ())] for found in outcomes]
            who = counted(by_task) if any(by_task) else "none"
            evidence.append(f"{side.capitalize()} than {baseline} beyond chance: {who}.")
    return [" ".join(sentences), " ".join([*evidence, *caveats])]


def in_one_sentence(comparison: Comparison) -> str:
    if len(benchmarks := comparison.benchmarks()) > 1:
        return overall(comparison)[-1]
    finding = _Finding(comparison, benchmarks[0])
    sizes = (group["count"] for group in finding.rows[0].runs[0].results["groups"]["test"])
    smallest, outcomes = min(filter(None, sizes)), finding.outcomes(finding.figure)
    if smallest < ENOUGH_EXAMPLES and outcomes.keys() <= {"unclear"}:
        return (
            f"Too few to tell: a test group has {smallest} example(s), and judging the worst one "
            f"takes {ENOUGH_EXAMPLES} in each."
        )
    openings = {
        "better": "better than ERM beyond chance",
        "worse": "worse than ERM beyond chance",
        "unclear": "too close to ERM to tell",
    }
    clauses = [
        f"{opening}: {_some([Wording(comparison).terse_name(row) for row, _ in outcomes[key]])}"
        for key, opening in openings.items()
        if outcomes.get(key)
    ]
    part = "group" if finding.figure in BY_GROUP else "class"
    allowing = ", allowing for the number of methods" * (len(finding.rows) > 2)
    return (
        f"On the worst {part}{allowing}, {'; '.join(clauses)}." if clauses else finding.ranking()[0]
    )
