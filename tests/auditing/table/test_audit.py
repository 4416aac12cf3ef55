import json
import math

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import stats

from rdbench_jax import metrics
from rdbench_jax.auditing.table import columns, measures, prevalence
from rdbench_jax.auditing.table.audit import audit_table
from rdbench_jax.errors import UserError
from rdbench_jax.tables import delimited


@pytest.fixture
def audit(tmp_path):
    def audit(table, *attributes, csv=None, **settings):
        pd.DataFrame(table).to_csv(tmp_path / "t.csv", index=False, **(csv or {}))
        report = audit_table(tmp_path / "t.csv", "y", attributes, **settings)
        return json.loads(json.dumps(report.json, allow_nan=False))

    return audit


def rows_of(counts, values="abc"):
    pairs = [(y, values[a]) for (y, a), n in np.ndenumerate(np.array(counts)) for _ in range(n)]
    return {"y": [y for y, _ in pairs], "s": [value for _, value in pairs]}


def test_figures_match_the_formulas(audit):
    counts = np.array([[240, 260, 30], [10, 490, 0]])
    figures = audit(rows_of(counts), "s")["attributes"]["s"]
    expected = [stats.entropy(counts.sum(axis=1), column) for column in counts.T[:2]]
    assert list(figures["magnitudes"].values()) == [*map(pytest.approx, expected), "inf"]
    assert figures["prevalence"] == pytest.approx(280 / 1030, abs=1e-12)
    assert figures["points_to"] == {"a": "0", "c": "0"}
    assert figures["counts"]["a"] == {"0": 240, "1": 10}
    low, high = figures["prevalence_interval"]
    binomial = stats.binomtest(280, 1030).proportion_ci()
    assert (low, high) == pytest.approx(tuple(binomial), abs=0.006)
    curve = dict(zip(*figures["curve"].values(), strict=True))
    assert [curve[0.01], curve[0.1], curve[5]] == pytest.approx([1, 280 / 1030, 30 / 1030])


def test_threshold_and_smoothing_are_applied(audit):
    figures = audit(rows_of([[9, 5], [0, 5]]), "s", threshold=0.2, smoothing=1)["attributes"]["s"]
    assert figures["magnitudes"]["a"] == pytest.approx(stats.entropy([16, 7], [10, 1]))
    assert stats.entropy([16, 7], [10, 1]) < 0.2
    assert figures["prevalence"] == 0


def test_a_billion_rows_keep_their_precision():
    counts = np.array([[250_100_001, 249_900_000], [249_900_000, 250_100_001]])
    magnitudes, *_ = measures.measure_bias(counts, 0.1)
    assert magnitudes[0] == pytest.approx(stats.entropy([1, 1], counts[:, 0]), rel=1e-6)


def test_rare_values_do_not_lift_the_intervals_lower_end():
    counts = np.random.default_rng(0).poisson(3, (2, 16)) + np.array([[1], [0]])
    figures = measures.describe_bias(counts, "01", list("abcdefghijklmnop"), 0.1)
    assert figures["prevalence"] > 0.1
    assert figures["prevalence_interval"][0] == 0
    assert figures["within_chance"] == list(figures["points_to"])
    assert figures["nearest_bias"] == "unbiased"


def test_the_lower_end_stays_low_though_noise_lifts_the_estimate():
    joint = (1 + 1.2 * np.eye(10)) / 112
    assert stats.entropy(joint.sum(axis=1), joint[:, 0]) < 0.05
    tables = np.random.default_rng(0).multinomial(3000, joint.ravel(), 10).reshape(-1, 10, 10)
    assert np.mean([measures.measure_bias(t, 0.05)[2] for t in tables]) > 0.4
    assert np.mean([prevalence.prevalence_interval(t, 1.0, 0.05)[0] for t in tables]) < 0.03


def test_a_magnitude_near_the_threshold_widens_the_interval():
    counts = np.array([[71, 29], [29, 71]])
    assert prevalence.prevalence_interval(counts, 0.0, 0.1) == [0, 1]


@pytest.mark.parametrize("name", metrics.RDBENCH_BIASES)
def test_each_rdbench_bias_is_nearest_to_itself(name):
    counts = np.round(np.asarray(metrics.rdbench_joint(name)) * 50_000)
    assert measures.nearest_bias(counts, measures.measure_bias(counts, 0.1)[1]) == name


def test_a_few_extreme_rows_do_not_make_a_mild_bias_a_strong_one():
    counts = np.array([[7500, 2500, 50], [2500, 7500, 0]])
    assert measures.nearest_bias(counts, np.array([0, 1, 0])) == "lmlp"


def test_waterbirds_is_a_classic_benchmark():
    assert measures.nearest_bias(np.array([[3498, 184], [56, 1057]]), np.array([0, 1])) == "hmhp"


def test_missing_cells_are_counted_and_na_is_a_value(audit):
    found = audit(
        {"y": ["a", "a", "NA", "NA", "", " "], "s": ["None", "", "None", "NA", "x", "x"]}, "s"
    )
    assert (found["rows"], found["missing_target"]) == (4, 2)
    assert found["classes"] == {"a": 2, "NA": 2}
    assert found["attributes"]["s"]["missing"] == 1
    assert list(found["attributes"]["s"]["counts"]) == ["NA", "None", "(empty)"]
    assert "2 row(s) are missing 'y'" in found["notes"][0]
    assert "under 5 rows" in found["notes"][1]


def test_merged_values_give_the_clean_figures_and_a_note(audit):
    clean = rows_of([[30, 10], [10, 30]])
    found = audit({**clean, "s": [" A", *clean["s"][1:]]}, "s")
    assert found["attributes"] == audit(clean, "s")["attributes"]
    assert "' A' as 'a'" in found["notes"][0]


def test_identifiers_and_tiny_groups_do_not_top_the_ranking(audit):
    rng, size = np.random.default_rng(0), 2000
    y = np.arange(size) // 1000
    found = audit(
        {
            "row": np.arange(size),
            "ticket": np.arange(size) * 977,
            "file": [f"{n}.jpg" for n in range(size)],
            "pair": [f"p{n // 2}" for n in range(size)],
            "userId": np.arange(size) // 10,
            "constant": "x",
            "blank": "",
            "rare": np.where(np.arange(size) < 5, "odd", "usual"),
            "noise": rng.integers(16, size=size),
            "weak": np.where(rng.random(size) < 0.3, y, rng.integers(2, size=size)),
            "filled": np.where((rng.random(size) < 0.5) & (y == 1), "x", ""),
            "height": rng.normal(3 * y, 1),
            "y": y,
        }
    )
    assert found["ranking"][:3] == ["height", "filled", "weak"] == list(found["attributes"])[:3]
    assert max(found["attributes"][name]["explained"] for name in ("rare", "noise")) < 0.002
    assert set(found["not_ranked"]) == {
        "row",
        "ticket",
        "file",
        "pair",
        "userId",
        "constant",
        "blank",
    }


def test_numbers_are_cut_into_equal_ranges_and_words_kept(audit):
    table = {"y": [0, 1] * 52, "s": [*range(1, 101), "?", "?", "", "?"]}
    figures = audit(table, "s", bins=4)["attributes"]["s"]
    assert {value: sum(n.values()) for value, n in figures["counts"].items()} == {
        **dict.fromkeys(["1 to 25", "26 to 50", "51 to 75", "76 to 100"], 25),
        "?": 3,
        "(empty)": 1,
    }
    assert len(audit(table, "s", bins=0)["attributes"]["s"]["counts"]) == 102


@pytest.mark.parametrize("cells", [[*range(59), "(12)"], [f"{n // 2} kg" for n in range(60)]])
def test_numbers_that_are_not_read_as_such_get_a_note(audit, cells):
    (note,) = audit({"y": [0, 1] * 30, "s": cells}, "s")["notes"]
    assert "of 's' are not plain numbers" in note


@pytest.mark.parametrize(("common", "ranges"), [(0, ["0", "1 to 30"]), (99, ["1 to 30", "99"])])
def test_one_common_number_gets_its_own_range(audit, common, ranges):
    table = {"y": [0, 1] * 200, "s": [common] * 370 + list(range(1, 31))}
    assert list(audit(table, "s")["attributes"]["s"]["counts"]) == ranges


@pytest.mark.parametrize(
    "numbers",
    [
        np.round(90.003 + 0.1 * np.arange(25), 3),
        np.round(-90.007 - 0.1 * np.arange(25), 3),
        1e9 + np.arange(25) / 7,
        np.random.default_rng(0).normal(size=200) * 1e-7,
        np.append(np.arange(25) / 3, [12.345678] * 200),
    ],
)
def test_each_range_holds_its_own_rows_and_no_others(audit, numbers):
    counts = audit({"y": np.arange(len(numbers)) % 2, "s": numbers}, "s")["attributes"]["s"][
        "counts"
    ]
    assert len(counts) > 1
    for name, rows in counts.items():
        ends = [float(end) for end in name.split(" to ")]
        assert np.sum((ends[0] <= numbers) & (numbers <= ends[-1])) == sum(rows.values())


def test_predictions_may_be_spelt_otherwise_than_the_classes(audit):
    table = {"y": ["yes", "no"] * 10, "s": "a", "p": [" Yes", "NO"] * 10}
    assert audit(table, "s", predictions="p")["attributes"]["s"]["predictions"]["accuracy"] == 1


def test_counts_beyond_32_bits_keep_their_figures():
    counts = np.array([[4_500_000_000, 5_000_000_000], [500_000_000, 10_000_000_000]])
    bias = measures.describe_bias(counts, "01", "ab", 0.1)
    assert bias["magnitudes"]["a"] == pytest.approx(stats.entropy([95, 105], [9, 1]))
    assert bias["prevalence_interval"] == pytest.approx([0.25, 0.25], abs=1e-5)
    accuracy = measures.describe_accuracy(counts // 10 * 9, counts, "01", bias)
    assert accuracy["intervals"]["accuracy"] == pytest.approx([0.9, 0.9], abs=1e-5)


def test_blocks_decimal_commas_and_many_values_change_nothing(audit, monkeypatch):
    rng = np.random.default_rng(1)
    table = {"y": rng.integers(2, size=300), "s": rng.normal(size=300).round(2)}
    table["s"][::7] = np.nan
    clean = audit(table, "s", csv={"na_rep": "NA"})["attributes"]
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", 200)
    monkeypatch.setattr(columns, "MOST_VALUES", 50)
    assert (
        audit(table, "s", csv={"na_rep": "NA", "sep": ";", "decimal": ","})["attributes"] == clean
    )


def test_where_keeps_the_rows_that_meet_every_condition(audit):
    train, test = rows_of([[30, 10], [10, 30]]), rows_of([[9, 9], [9, 9]])
    table = {name: train[name] + test[name] * 2 for name in train}
    table |= {
        "split": ["Train"] * 116 + ["test"] * 36,
        "fold": [1.0] * 80 + [2.0] * 36 + [1.0] * 36,
    }
    found = audit(table, "s", where={"split": "train", "fold": "1"})
    assert found["attributes"] == audit(train, "s")["attributes"]
    with pytest.raises(UserError, match="include 'Train', 'test'"):
        audit(table, "s", where={"split": "val"})


def test_accuracy_by_group(audit):
    table = rows_of([[40, 10, 5], [10, 40, 0]])
    guesses = ["0.0" if value == "a" else "1.0" for value in table["s"]]
    guesses[40:42], guesses[0] = ["0.0", "0.0"], ""
    found = audit({**table, "p": guesses}, "s", predictions="p")
    figures = found["attributes"]["s"]["predictions"]
    assert found["missing_predictions"] == 1
    assert [(g["count"], g["accuracy"]) for g in figures["groups"]] == [
        (39, 1),
        (10, 0.2),
        (5, 0),
        (10, 0),
        (40, 1),
    ]
    assert figures["accuracy"] == pytest.approx(81 / 104)
    assert figures["balanced_accuracy"] == pytest.approx(2.2 / 5)
    assert figures["conflicting_accuracy"] == pytest.approx(0.1)
    assert (figures["worst_group_accuracy"], figures["neutral_accuracy"]) == (0, None)
    assert figures["empty_groups"] == [{"class": "1", "attribute": "c"}]
    exact = stats.binomtest(2, 10).proportion_ci(0.93)
    assert figures["groups"][1]["interval"] == pytest.approx(list(exact), abs=2e-3)


PAIR = {"y": [0, 1] * 15, "s": ["a", "b"] * 15}


@pytest.mark.parametrize(
    ("changes", "settings", "message"),
    [
        ({"y": "cat"}, {}, "only one class, 'cat'"),
        ({"y": ""}, {}, "'y' can't be used: it is empty"),
        ({"s": ""}, {}, "'s' can't be used: it is empty"),
        ({"y": np.linspace(0, 1, 30)}, {}, "measurements or names"),
        ({"s": [f"1,{n}00"[:5] for n in range(10, 40)]}, {}, "decimals or thousands"),
        ({"p": np.linspace(0, 1, 30)}, {"predictions": "p"}, "not as a score"),
        ({"p": ["0", "0", "yes"] * 10}, {"predictions": "p"}, "such as 'yes'"),
        ({}, {"predictions": "y"}, "named twice"),
        ({}, {"threshold": math.nan}, "--threshold"),
        ({}, {"smoothing": -1}, "--smoothing"),
        ({}, {"bins": 1}, "--bins"),
    ],
)
def test_refusals(audit, changes, settings, message):
    with pytest.raises(UserError, match=message):
        audit({**PAIR, **changes}, "s", **settings)


@pytest.mark.parametrize(
    ("classes", "values", "message"),
    [(1001, 2, "limit is 1,000"), (2, 10_001, "more than 10,000"), (501, 500, "limit is 250,000")],
)
def test_limits(audit, classes, values, message):
    rows = np.arange(10_001)
    with pytest.raises(UserError, match=message):
        audit({"y": rows % classes, "s": [f"v{n}" for n in rows % values]}, "s")


@pytest.mark.parametrize(("late", "expected"), [("179,325", None), ("0,5", 0.5), ("0.5", 0.5)])
def test_a_decimal_mark_is_not_settled_by_whole_numbers(monkeypatch, late, expected):
    monkeypatch.setattr(columns, "MOST_VALUES", 50)
    reader = columns.ColumnReader("x", 2)
    for cells in ([str(7 * n) for n in range(1, 99)], [late]):
        reader.add(pa.array(cells))
    if expected is None:
        assert "may mark decimals or thousands" in reader.problem
    else:
        assert reader.finish().values[0].startswith(f"{expected} to")
