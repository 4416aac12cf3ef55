"""The stress test on arrays, and how its results and a run's show themselves."""

import json

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from rdbench_jax.data.dataset import KINDS
from rdbench_jax.evaluation.stress_scores import StressTester
from rdbench_jax.experiment import run_experiment
from rdbench_jax.stress import stress_test
from tests.tiny_runs import read_results, tiny_config

RNG = np.random.default_rng(0)
WORDS = np.array(["dog", "cat"])


def examples(agreement, size=400):
    y, other = (RNG.random((2, size)) < [[0.25], [0.5]]).astype(int)
    s = np.where(RNG.random(size) < agreement, y, 1 - y)
    features = np.column_stack([y, 3 * s, 3 * other]) + RNG.normal(size=(size, 3))
    return (features, WORDS[y], 2 * s - 1), other


(TRAIN, TRAIN_OTHER), (TEST, TEST_OTHER) = examples(0.9), examples(0.5)


@pytest.fixture(scope="module")
def results():
    guesses = np.where(TEST[2] == 1, "cat", "dog")
    others = {"other": (TRAIN_OTHER, TEST_OTHER)}
    return stress_test(TRAIN, TEST, predictions=guesses, cross_targets=others, strengths=())


def scikit_learns(labels, **options):
    head = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-8, **options))
    return head.fit(TRAIN[0], labels).predict(TEST[0])


def test_the_heads_are_scikit_learns(results):
    hits = pd.Series(scikit_learns(TRAIN[1], class_weight="balanced") == TEST[1])
    table, stress = hits.groupby([TEST[1], TEST[2]]).mean().unstack(), results["stress"]
    assert stress["class_balanced_worst_group_accuracy"] == pytest.approx(table.min(axis=None))
    assert stress["shortcut_gap"] == pytest.approx((table[1] - table[-1]).abs().max())
    cross = np.mean(scikit_learns(TRAIN_OTHER) == TEST_OTHER)
    assert stress["cross_other_accuracy"] == pytest.approx(cross)


def test_the_results_print_and_become_frames_and_a_plot(results, ax):
    own = results.to_frame("groups").accuracy["test"].to_dict()
    assert own == {("cat", "-1"): 0, ("cat", "1"): 1, ("dog", "-1"): 1, ("dog", "1"): 0}
    gap = [results["stress"]["shortcut_gap"], *results["intervals"]["stress"]["shortcut_gap"]]
    assert results.to_frame().loc["stress", "shortcut_gap"].tolist() == gap
    assert list(results.plot(ax).lines[0].get_xdata()) == [0, 1, 1, 0]
    assert all(part in repr(results) for part in ("cat, -1 (n = ", "Another target: other"))
    without_own_head = type(results)(json.loads(json.dumps(results)))
    for part in (without_own_head, without_own_head["intervals"], without_own_head["groups"]):
        del part["test"]
    assert "Own head" not in without_own_head.summary()
    assert jax.tree.map(lambda leaf: leaf * 2, results)["inverse_l2"] == 2


@pytest.mark.parametrize(
    ("test", "options", "message"),
    [
        (TEST[:2], {}, "a tuple"),
        ((TEST[0][:, :2], *TEST[1:]), {}, r"test features must have shape \[N, 3\]"),
        ((TEST[0] * np.nan, *TEST[1:]), {}, "NaN"),
        ((TEST[0], TEST[1][:9], TEST[2]), {}, r"test labels must have shape \[400\]"),
        ((TEST[0], np.char.add(TEST[1], "."), TEST[2]), {}, "Spell them alike"),
        ((TEST[0], np.where(TEST_OTHER, "cow", "cat"), TEST[2]), {}, "'cow', which the train"),
        ((*TEST[:2], TEST[2] + 5), {}, "which the train attributes lack"),
        (TEST, {"inverse_l2": 0}, "inverse_l2 must be above 0"),
        (TEST, {"cross_targets": {"other": TRAIN_OTHER}}, "as a pair"),
        (TEST, {"predictions": TEST_OTHER}, "both be words"),
    ],
)
def test_bad_arguments_are_refused(test, options, message):
    with pytest.raises(ValueError, match=message):
        stress_test(TRAIN, test, **options)


@pytest.mark.slow
def test_a_runs_features_give_the_runs_figures(tmp_path, monkeypatch, ax):
    seen, of_a_run = {}, StressTester.test

    def spy(tester, features, dataset, settings):
        for name, split in dataset.splits().items():
            seen[name] = np.array(features[name]), split.labels, split.attributes
        return of_a_run(tester, features, dataset, settings)

    monkeypatch.setattr(StressTester, "test", spy)
    config = tiny_config("method=erm", stress__enabled=True)
    run = run_experiment(config, tmp_path)
    found = stress_test(seen["train"], seen["test"], inverse_l2=config.stress.inverse_l2)
    for section in ("stress", "balanced_head", "stress_by_c"):
        # A run knows which values were biased by design, and arrays only how they came out.
        by_kind = {f"{kind}_accuracy": None for kind in KINDS}
        assert found[section] | by_kind == pytest.approx(run[section] | by_kind)

    assert run == read_results(tmp_path) == json.loads(json.dumps(run))
    assert repr(run).startswith("erm on digits")
    frame = run.to_frame().value
    assert frame["geometry/backbone", "w_ibmi"] == run["geometry"]["backbone"]["w_ibmi"]
    assert frame["test", "accuracy"] == run["test"]["accuracy"]
    assert np.nanmin(run.plot(ax).lines[0].get_xdata()) == run["test"]["worst_group_accuracy"]
