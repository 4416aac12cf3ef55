"""`+guess` on a features file with a planted shortcut."""

import jax.numpy as jnp
import numpy as np
import pytest
from ml_collections import ConfigDict

from rdbench_jax.configuration import load_config
from rdbench_jax.experiment import run_experiment
from rdbench_jax.main import main
from rdbench_jax.methods import did
from rdbench_jax.methods.stage import Task
from tests.tiny_runs import read_results, tiny_flags

SIZES = 3000, 1000, 2000


def write(path, attributes="true"):
    """The shortcut holds for 95% of the training and validation examples, and half of the rest."""
    rng = np.random.default_rng(0)
    split = np.repeat([0, 1, 2], SIZES)
    labels = rng.integers(2, size=len(split))
    values = labels ^ (rng.random(len(split)) < np.where(split == 2, 0.5, 0.05))
    features = rng.normal(size=(len(split), 8))
    features[:, :2] += np.stack([2 * labels, 4 * values], axis=1)
    given = {"true": {"attributes": values}, "shuffled": {"attributes": rng.permutation(values)}}
    np.savez(path, features=features, labels=labels, split=split, **given.get(attributes, {}))
    return str(path)


def train(tmp_path, method, attributes="true"):
    fields = {"data.path": write(tmp_path / f"{attributes}.npz", attributes)}
    fields |= {"stress.enabled": False, "train.eval_every": 100, "optimizer.learning_rate": 0.02}
    workdir = tmp_path / f"{method}-{attributes}"
    results = run_experiment(load_config(f"custom:method={method}", fields), workdir)
    with np.load(workdir / "predictions.npz") as stored:
        return results, stored["test_probabilities"]


@pytest.mark.parametrize(
    "method",
    [
        "group_dro+guess",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("dfr+guess", "erm+erase+guess", "subg+guess")
        ),
    ],
)
def test_it_repairs_the_worst_group_and_never_reads_the_true_attribute(tmp_path, method):
    results, predictions = train(tmp_path, method)
    # With this shortcut, the best head for the training data gets 33% of the rare groups right.
    assert results["test"]["worst_group_accuracy"] > 0.7
    assert results["group_labels_used"] == []
    assert results["selection"]["rule"] == "val_worst_inferred_group"
    assert results["guess"]["marked_conflicting"] > 0.9 > 0.05 > results["guess"]["marked_aligned"]
    assert "found a strong shortcut" in results.summary()
    for attributes in ("shuffled", "none"):
        np.testing.assert_array_equal(train(tmp_path, method, attributes)[1], predictions)


@pytest.mark.slow
def test_a_search_chooses_by_the_guessed_groups(tmp_path):
    flags = ["--config=custom:method=group_dro+guess", "--config.sweep.trials=2"]
    path = write(tmp_path / "none.npz", "none")
    assert main([*flags, f"--config.data.path={path}", f"--workdir={tmp_path}/runs"]) == 0
    summary = read_results(tmp_path / "runs")
    assert summary["choices"][0]["rule"] == "val_worst_inferred_group"
    assert all(0.6 < each["score"] < 0.95 for each in summary["choices"][0]["candidates"])


@pytest.mark.slow
def test_without_a_shortcut_the_groups_are_the_classes_and_a_note_says_so(tmp_path):
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=2000)
    features = rng.normal(size=(2000, 8)) + 3 * np.eye(8)[labels]
    np.savez(tmp_path / "plain.npz", features=features, labels=labels)
    fields = {"data.path": str(tmp_path / "plain.npz"), "optimizer.learning_rate": 0.02}
    results = run_experiment(load_config("custom:method=rwg+guess", fields), tmp_path / "run")
    assert results["guess"]["marked"] == 0
    assert results["test"]["accuracy"] > 0.9
    assert "only the classes themselves" in results["notes"][-1]


def test_it_is_refused_where_it_could_do_nothing(refusal, tmp_path):
    path = f"--config.data.path={write(tmp_path / 'true.npz')}"
    assert "reads no groups" in refusal("--config=custom:method=erm+guess", path)
    assert "has no weights" in refusal(*tiny_flags("method=group_dro+guess"))


def test_the_second_text_is_what_the_tokenizer_makes_of_an_empty_first_one():
    task = Task(2, 2, (8, 3), 4, None, "text", has_pairs=True)
    pair = [[101, 7, 8, 102, 9, 10, 102, 0], [0, 0, 0, 0, 1, 1, 1, 0], [-1, 0, 1, -1, 2, 2, -1, -2]]
    view = did.transform(ConfigDict({"transform": "second_text"}), task)
    assert view(None, jnp.array(pair).T[None])[0].T.tolist() == [
        [101, 102, 9, 10, 102, 0, 0, 0],
        [0, 0, 1, 1, 1, 0, 0, 0],
        [-1, -1, 2, 2, -1, -2, -2, -2],
    ]
