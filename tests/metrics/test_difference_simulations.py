"""How often the paired test calls methods different, when the truth is known.

The tests take the hardest cases. This prints the rates of all, in about four minutes:

    python -m tests.metrics.test_difference_simulations
"""

from typing import NamedTuple

import numpy as np
import pytest
from scipy.special import ndtri

from rdbench_jax import metrics

WORST, GAP = "worst_group_accuracy", "shortcut_gap"


class Case(NamedTuple):
    figure: str
    method: tuple  # each group's true accuracy; the groups are 2 classes x any number of values
    baseline: tuple
    sizes: tuple | int = 600
    seeds: tuple = (1, 1)
    training_noise: tuple = (0, 0)  # the deviation of a seed's true accuracies, in probits
    shared: float = 0.8  # the correlation of an example's difficulty between any two runs
    copies: int = 1


def simulate(case, trials):
    """The differences of `trials` experiments, each with new examples and new seeds."""
    rng, size = np.random.default_rng(0), len(case.method)
    groups = np.repeat(np.arange(size), case.sizes)
    sources = np.repeat(np.arange(len(groups)), case.copies)
    labels, attributes = np.divmod(groups[sources], size // 2)

    def runs(accuracies, seeds, noise, difficulty):
        # A seed moves all groups together, and each on its own.
        luck = noise * (rng.normal(size=(seeds, 1)) + rng.normal(size=(seeds, size))) / 2**0.5
        skill = ndtri(accuracies) * np.hypot(1, noise) + luck
        own = (1 - case.shared) ** 0.5 * rng.normal(size=(seeds, len(groups)))
        hits = case.shared**0.5 * difficulty + own < skill[:, groups]
        return np.where(hits[:, sources], labels, 1 - labels)

    found = []
    for _ in range(trials):
        difficulty = rng.normal(size=len(groups))
        sides = zip((case.method, case.baseline), case.seeds, case.training_noise, strict=True)
        both = [runs(*side, difficulty) for side in sides]
        options = {"figure": case.figure, "sources": sources if case.copies > 1 else None}
        found.append(metrics.paired_difference(*both, labels, attributes, **options))
    return metrics.Difference(*np.transpose(found))


BIASED, TIED, NEARLY_TIED = (0.97, 0.7, 0.72, 0.97), (0.7,) * 4, (0.7, 0.71, 0.72, 0.73)
ONE_WORST = (0.7, 0.9, 0.9, 0.9)
NOISY = {"seeds": (3, 3), "training_noise": (0.1, 0.1)}  # about 3.5 points at 70%
EQUAL = {
    "accuracy": Case("accuracy", BIASED, BIASED),
    "accuracy, 3 noisy seeds": Case("accuracy", BIASED, BIASED, **NOISY),
    "accuracy, 3 seeds, one method noisy": Case(
        "accuracy", BIASED, BIASED, 600, (3, 3), (0.3, 0.1)
    ),
    "accuracy, 2 and 5 seeds": Case("accuracy", BIASED, BIASED, 600, (2, 5), (0.3, 0.15)),
    "accuracy, few errors": Case("accuracy", (0.98,) * 4, (0.98,) * 4, 50),
    "accuracy, ten copies": Case("accuracy", BIASED, BIASED, 60, copies=10),
    "balanced, a rare group": Case("balanced_accuracy", BIASED, BIASED, (900, 900, 12, 300)),
    "worst": Case(WORST, BIASED, BIASED),
    "worst, ties": Case(WORST, TIED, TIED),
    "worst, near ties": Case(WORST, NEARLY_TIED, NEARLY_TIED[::-1]),
    "worst, ties against none": Case(WORST, TIED, ONE_WORST),
    "worst, ties against none, unrelated errors": Case(WORST, TIED, ONE_WORST, shared=0),
    "worst, near ties against none": Case(WORST, NEARLY_TIED, ONE_WORST[::-1]),
    "worst, ties against near ties": Case(WORST, TIED, (0.7, 0.73, 0.73, 0.73)),
    "worst, ties against near ties, 5 seeds": Case(WORST, TIED, (0.7, *[0.73] * 3), seeds=(5, 5)),
    "worst, ties against none, 3 seeds": Case(WORST, TIED, ONE_WORST, seeds=(3, 3)),
    "worst, 3 noisy seeds": Case(WORST, BIASED, BIASED, **NOISY),
    "worst, near ties, 3 noisy seeds": Case(WORST, NEARLY_TIED, NEARLY_TIED[::-1], **NOISY),
    "worst, a rare group": Case(WORST, TIED, ONE_WORST[::-1], (900, 900, 30, 300)),
    "worst, 10 ties against near ties": Case(WORST, (0.7,) * 10, (0.7, *[0.77] * 9), 150),
    "worst, 40 ties against none": Case(WORST, (0.7,) * 40, (0.7, *[0.95] * 39), 60),
    "worst, 40 ties against near ties": Case(WORST, (0.7,) * 40, (0.7, *[0.82] * 39), 60),
    "gap, none": Case(GAP, TIED, (0.9,) * 4),
    "gap, in both classes against one": Case(GAP, (0.9, 0.7, 0.7, 0.9), (0.8, 0.8, 0.7, 0.9)),
}


def five_points_up(figure, accuracies, **options):
    better = tuple(a + 0.05 if a < 0.9 or figure != WORST else a for a in accuracies)
    return Case(figure, better, accuracies, **options)


SLIGHTLY_NOISY = {"seeds": (3, 3), "training_noise": (0.03, 0.03)}  # about 1 point
BETTER = {
    "accuracy": (five_points_up("accuracy", (0.93, 0.7, 0.72, 0.93)), 0.99),
    "accuracy, unrelated errors": (five_points_up("accuracy", (0.8,) * 4, shared=0), 0.95),
    "accuracy, 3 seeds": (five_points_up("accuracy", NEARLY_TIED, **SLIGHTLY_NOISY), 0.95),
    "worst": (five_points_up(WORST, BIASED), 0.65),
    "worst, ties": (five_points_up(WORST, TIED), 0.45),
    "worst, 3 seeds": (five_points_up(WORST, BIASED, **SLIGHTLY_NOISY), 0.6),
}


def num_trials(case):
    """Means get the most, since they are cheap and their rate of 5% is closest to the limit."""
    if case.figure not in (WORST, GAP):
        return 500
    return 300 if len(case.method) == 4 and max(case.seeds) < 5 else 150


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "accuracy",
        "accuracy, 3 noisy seeds",
        "accuracy, ten copies",
        "worst, near ties",
        "worst, ties against none",
        "worst, ties against near ties",
        "worst, near ties, 3 noisy seeds",
        "worst, 40 ties against near ties",
        "gap, in both classes against one",
    ],
)
def test_equal_methods_are_seldom_called_different(name):
    found = simulate(EQUAL[name], num_trials(EQUAL[name]))
    assert np.mean(found.p < 0.05) <= 0.07
    np.testing.assert_array_equal(found.p < 0.05, (found.low > 0) | (found.high < 0))


@pytest.mark.slow
@pytest.mark.parametrize("name", BETTER)
def test_five_points_are_found_and_covered(name):
    case, power = BETTER[name]
    found = simulate(case, 150)
    assert np.mean((found.p < 0.05) & (found.value > 0)) >= power
    assert np.mean((found.low <= 0.05) & (found.high >= 0.05)) >= 0.93


if __name__ == "__main__":
    for name, case in EQUAL.items():
        print(f"Equal, {name}: {np.mean(simulate(case, num_trials(case)).p < 0.05):.1%}")
    for name, (case, _) in BETTER.items():
        print(f"5 points better, {name}: {np.mean(simulate(case, 300).p < 0.05):.1%}")
