"""`evaluate` on tables of predictions, whose figures are counted by hand."""

import json

import numpy as np
import pandas as pd
import pytest

from rdbench_jax import evaluate
from rdbench_jax.data.examples import read_examples

GROUPS = [(label, place) for label in ("cat", "dog") for place in ("home", "park")]


def table(rng, size=200, **accuracies):
    """Each keyword is a column of predictions, with its chance of being right in each group."""
    frame = pd.DataFrame(np.repeat(GROUPS, size, axis=0), columns=["animal", "place"])
    other = frame["animal"].map({"cat": "dog", "dog": "cat"})
    for name, chances in accuracies.items():
        frame[name] = frame["animal"].where(
            rng.random(len(frame)) < np.repeat(chances, size), other
        )
    return frame


def run(tmp_path, frame, *flags):
    frame.to_csv(tmp_path / "t.csv", index=False)
    files = [f"--inputs={tmp_path}/t.csv", f"--json={tmp_path}/out.json"]
    status = evaluate.main(
        [*files, "--target=animal", "--attribute=place", "--predictions=new", *flags]
    )
    return status, json.loads((tmp_path / "out.json").read_text()) if status != 1 else None


def by_group(frame, column):
    return (frame[column] == frame["animal"]).groupby([frame["animal"], frame["place"]]).mean()


def test_the_figures_and_the_gain_are_those_of_the_groups(tmp_path, capsys):
    frame = table(np.random.default_rng(0), old=[0.97, 0.5, 0.6, 0.97], new=[0.9] * 4)
    status, found = run(tmp_path, frame, "--baseline=old", "--min-worst-group=0.8")
    new, old = by_group(frame, "new"), by_group(frame, "old")
    assert status == 0
    assert found["test"]["worst_group_accuracy"] == pytest.approx(new.min())
    assert found["baseline"]["test"]["balanced_accuracy"] == pytest.approx(old.mean())
    low, high = found["intervals"]["test"]["worst_group_accuracy"]
    assert low < new.min() < high
    gain = found["difference"]["worst_group_accuracy"]
    assert gain["value"] == pytest.approx(new.min() - old.min())
    assert 0 < gain["low"] < gain["value"] < gain["high"]
    printed = capsys.readouterr().out
    assert "Better than the baseline on the worst group" in printed
    assert printed.count("\n") <= 25


def test_a_regression_or_a_low_worst_group_fails_the_gate(tmp_path, capsys):
    frame = table(np.random.default_rng(0), old=[0.9] * 4, new=[0.9, 0.9, 0.65, 0.9])
    assert run(tmp_path, frame, "--baseline=old")[0] == 3
    assert "Worse than the baseline on the worst group (now dog, home;" in capsys.readouterr().out
    assert run(tmp_path, frame, "--min-worst-group=0.8")[0] == 3
    assert run(tmp_path, frame, "--min-worst-group=0.5")[0] == 0


def test_groups_of_four_are_too_few_to_tell(tmp_path, capsys):
    frame = table(np.random.default_rng(0), 4, old=[1] * 4, new=[1, 1, 0, 1])
    assert run(tmp_path, frame, "--baseline=old")[0] == 0
    assert "has 4 test example(s), and judging the worst group takes 30" in capsys.readouterr().out


def test_only_test_rows_count_and_none_may_go_unanswered(tmp_path, capsys):
    frame = table(np.random.default_rng(0), new=[0.7] * 4)
    frame["split"] = np.resize(["train", "test"], len(frame))
    frame.loc[frame["split"] == "train", "new"] = ""
    _, found = run(tmp_path, frame)
    assert found["test"]["balanced_accuracy"] == pytest.approx(by_group(frame[1::2], "new").mean())
    assert run(tmp_path, frame, "--split=")[0] == 1
    assert "400 scored row(s) have no 'new'" in capsys.readouterr().err


@pytest.mark.slow
def test_an_equal_model_passes_and_a_regressed_one_fails_in_simulation(tmp_path):
    rng, usual = np.random.default_rng(0), [0.9, 0.8, 0.8, 0.9]

    def statuses(chances, trials):
        frames = (table(rng, old=usual, new=chances) for _ in range(trials))
        return np.array([run(tmp_path, frame, "--baseline=old")[0] for frame in frames])

    assert np.mean(statuses(usual, 200) == 0) >= 0.95
    assert np.mean(statuses([0.55, 0.8, 0.8, 0.9], 20) == 3) >= 0.9


def test_a_tiny_group_that_is_the_worst_hides_no_loss_in_the_others(tmp_path, capsys):
    frame = table(np.random.default_rng(0), old=[0.95] * 4, new=[0.5, 0.95, 0.95, 0.95])
    frame.loc[len(frame)] = ["cat", "moon", "dog", "dog"]
    assert run(tmp_path, frame, "--baseline=old")[0] == 3
    assert "on the worst of the groups with 6 or more test examples" in capsys.readouterr().out


def test_a_word_makes_the_groups_of_texts(tmp_path):
    texts = ["Never again", "I never, ever", "nevertheless", "whenever", "never's"] * 8
    frame = pd.DataFrame({"text": texts, "animal": ["cat", "dog"] * 20, "new": "cat"})
    frame["place"] = np.resize(["a", "b", "c"], 40)
    _, found = run(tmp_path, frame, "--word=never")
    counts = {g["attribute"]: g["count"] for g in found["groups"]["test"] if g["class"] == "cat"}
    assert counts == {"with never": 8, "without never": 12}


def test_a_repair_that_lifts_small_groups_at_some_cost_to_the_large_ones_passes(tmp_path, capsys):
    frame = table(np.random.default_rng(0), 600, old=[0.99, 0.2, 0.2, 0.99], new=[0.88] * 4)
    frame = pd.concat([frame[:612], frame[1788:]])
    assert run(tmp_path, frame, "--baseline=old")[0] == 0
    assert "Too few to tell" in capsys.readouterr().out


def test_a_sample_of_a_models_training_texts_tells_how_many_others_are_its_own(tmp_path):
    texts = [
        f"This is the review number {n}, which is long enough to be like no other."
        for n in range(4000)
    ]
    frame = pd.DataFrame({"text": texts, "y": [0, 1] * 2000})
    frame["split"] = np.repeat(["train", "val", "test"], [2000, 1000, 1000])
    frame.to_csv(tmp_path / "t.csv", index=False)
    examples = read_examples(tmp_path / "t.csv", {})
    recipe = examples.recipe_of_split()
    shares = [examples.share_trained_on(np.arange(n, n + 2000), recipe) for n in (0, 1000, 2000)]
    assert shares == [1, pytest.approx(0.5, abs=0.1), 0]
