import numpy as np
import pandas as pd
import pytest
from scipy import stats

from rdbench_jax import metrics
from rdbench_jax.auditing.paper import _ADULT_COLUMNS
from rdbench_jax.auditing.table import measures
from rdbench_jax.auditing.table.audit import audit_table
from rdbench_jax.auditing.table.prevalence import credibly_biased, prevalence_interval


def two_classes(rates, sizes):
    """Values of these expected sizes, with these shares of the first class."""
    return np.array([rates, np.subtract(1, rates)]) * sizes


def true_prevalence(table):
    magnitudes = stats.entropy(table.sum(axis=1, keepdims=True), table)
    return table[:, magnitudes > 0.1].sum() / table.sum()


def draw_tables(expected, repeats=200):
    draws = np.random.default_rng(0).multinomial(
        round(expected.sum()), expected.ravel() / expected.sum(), repeats
    )
    for table in draws.reshape(-1, *expected.shape):
        yield table[table.any(axis=1)][:, table.any(axis=0)]


# Expected counts, and the widest that the interval may be on average. Where every value is clearly
# on one side of the threshold, that is the binomial interval's width and a quarter.
DESIGNS = {
    "few": (two_classes([0.05, 0.6], [500, 2500]), 1.25 * 3.92 * (5 / 36 / 3000) ** 0.5),
    "many": (two_classes([0.05, 0.95, 0.5, 0.5] * 10, 300), 1.25 * 3.92 * (0.25 / 12_000) ** 0.5),
    "many small": (two_classes([0.03, 0.97] * 50, 50), 0.3),
    "tiny": (two_classes([0.1, 0.9, 0.5] * 10, 3), 1),
    "lopsided": (two_classes([0.5, 0.99, 0.5, 0.01], [5000, 1, 4, 30]), 0.012),
    "rare class": (np.array([[9000, 3000], [2500, 1500], [6, 1]]), 0.3),
    "ten classes": (np.asarray(metrics.rdbench_joint("lmlp"), float) * 3000, 0.01),
    "unbiased": (np.full((10, 10), 60.0), 0.01),
    # A value within noise of the threshold can't be placed, so only coverage is asked for.
    "just under": (two_classes([0.288, 0.712] * 20, 300), 1),
    "just over": (two_classes([0.286, 0.714] * 20, 300), 1),
    "on either side": (two_classes([0.288, 0.712, 0.02, 0.98], 400), 0.6),
}


@pytest.mark.parametrize("name", DESIGNS)
def test_the_interval_covers_and_is_no_wider_than_the_rows_call_for(name):
    expected, widest = DESIGNS[name]
    ends = [prevalence_interval(t, true_prevalence(t), 0.1) for t in draw_tables(expected)]
    (low, high), truth = np.transpose(ends), true_prevalence(expected)
    assert np.mean((low <= truth) & (truth <= high)) >= 0.93
    assert np.mean(high - low) <= widest


@pytest.mark.parametrize(
    "expected",
    [np.full((2, 30), 5.0), np.full((30, 30), 2.0), np.outer([3000, 1000, 5], [0.7, 0.29, 0.01])],
)
def test_independent_columns_are_seldom_given_a_bias(expected):
    assert np.mean([credibly_biased(t, 0.1).any() for t in draw_tables(expected)]) <= 0.07


def test_a_rare_classs_empty_cell_is_no_bias(tmp_path):
    counts = np.array([[9000, 3000], [2500, 1500], [7, 0]])
    y, s = np.divmod(np.repeat(np.arange(6), counts.ravel()), 2)
    pd.DataFrame({"y": y, "s": s}).to_csv(tmp_path / "t.csv", index=False)
    audit = audit_table(tmp_path / "t.csv", "y", "s").json
    figures = audit["attributes"]["s"]
    assert figures["prevalence"] == pytest.approx(4500 / 16_007)
    assert figures["prevalence_interval"][0] == 0
    assert (figures["nearest_bias"], figures["biased_by_empty_cell"]) == ("unbiased", ["1"])
    assert "never occurs with the class '2' (7 rows)" in audit["notes"][0]
    turned = audit_table(tmp_path / "t.csv", "s", "y").json["attributes"]["y"]
    assert (turned["prevalence_interval"][0], turned["nearest_bias"]) == (0, "unbiased")


def test_a_common_classs_empty_cell_is_a_bias():
    figures = measures.describe_bias(np.array([[500, 100], [500, 0]]), "01", "ab", 0.1)
    assert figures["prevalence_interval"][0] > 0.07
    assert (figures["nearest_bias"], figures["biased_by_empty_cell"]) == ("hmlp", [])


def test_adults_workclass_is_not_biased_by_income(real_data):
    path, names = real_data("adult") / "adult/adult.data", _ADULT_COLUMNS.split()
    audit = audit_table(path, "workclass", "income", names=names).json
    figures = audit["attributes"]["income"]
    assert figures["prevalence_interval"] == pytest.approx([0, 0.2455], abs=1e-3)
    assert figures["nearest_bias"] == "unbiased"
    assert "'Never-worked' (7 rows)" in audit["notes"][-1]


def test_hmlp_is_announced_with_the_share_that_gives_it_its_name(tmp_path):
    counts = np.round(np.asarray(metrics.rdbench_joint("hmlp")) * 45_000).astype(int)
    y, s = np.divmod(np.repeat(np.arange(100), counts.ravel()), 10)
    pd.DataFrame({"y": y, "s": s}).to_csv(tmp_path / "t.csv", index=False)
    text = " ".join(audit_table(tmp_path / "t.csv", "y", "s").text.split())
    assert "nats: 100.0%" in text
    assert "high magnitude, low prevalence" in text
    assert "nearly settle the class, which hold 10.0% of the rows" in text
