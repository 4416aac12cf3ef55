import jax
import numpy as np
import pytest

from rdbench_jax._platform import devices
from rdbench_jax.data.dataset import Dataset, Split
from rdbench_jax.evaluation.forward import over_split
from rdbench_jax.evaluation.scores import score
from rdbench_jax.evaluation.selection import Selected, select


def split(counts, copies=1):
    groups = np.repeat(np.arange(4), counts)
    return Split({"row": np.arange(len(groups))}, groups // 2, groups % 2, copies)


def dataset(test):
    # The second value is biased towards class 0.
    return Dataset(split([40, 39, 20, 1]), test, test, ("a", "b"), ("x", "y"), None, "")


@pytest.mark.parametrize("batch_size", [1, 7, 37, 1000])
def test_every_example_is_evaluated_once_and_in_order(batch_size):
    def scale(shared, inputs):
        return {"out": jax.lax.all_gather(shared[0] * inputs["row"], devices.AXIS, tiled=True)}

    program = devices.data_parallel(scale)
    for rng in (None, np.random.default_rng(0)):
        found = over_split(program, 2, split([9, 9, 9, 10]), ["out"], batch_size, rng)["out"]
        np.testing.assert_array_equal(found, 2 * np.arange(37))


def test_each_host_reads_only_its_share(monkeypatch):
    for name, value in {"process_count": 2, "process_index": 1, "local_device_count": 2}.items():
        monkeypatch.setattr(f"jax.{name}", lambda value=value: value)
    assert devices.local_share(np.arange(8)).tolist() == [[4, 5], [6, 7]]


def test_figures_worked_by_hand():
    test = split([4, 2, 2, 2])
    figures = score(np.array([0, 0, 0, 1, 0, 0, 1, 0, 0, 0]), test, dataset(test)).figures
    assert figures == pytest.approx(
        {
            "accuracy": 0.6,
            "balanced_accuracy": (0.75 + 1 + 0.5 + 0) / 4,
            "train_weighted_accuracy": (40 * 0.75 + 39 + 20 * 0.5) / 100,
            "worst_group_accuracy": 0,
            "worst_class_accuracy": 0.25,
            "aligned_accuracy": 1,
            "conflicting_accuracy": 0,
            "neutral_accuracy": 4 / 6,
        }
    )


def test_an_empty_group_is_null_and_left_out():
    test = split([2, 2, 2, 0])
    scores = score(test.labels, test, dataset(test))
    assert scores.figures["conflicting_accuracy"] is scores.groups[3]["accuracy"] is None
    assert scores.figures["worst_group_accuracy"] == scores.figures["balanced_accuracy"] == 1


def test_copies_of_an_example_dont_narrow_an_interval():
    once, twice = split([5] * 4), split([10] * 4, copies=2)
    first, second = (score(0 * s.labels, s, dataset(s)).intervals for s in (once, twice))
    assert first["accuracy"] == pytest.approx(second["accuracy"])


@pytest.mark.parametrize(
    ("rule", "step"),
    [("last", 4), ("val_accuracy", 1), ("val_worst_class", 2), ("val_worst_group", 3)],
)
def test_each_rule_follows_its_own_figure(rule, step):
    names = [f"validation/{kind}accuracy" for kind in ("", "worst_class_", "worst_group_")]
    best = Selected(0, -np.inf, {})
    for now, values in enumerate(np.eye(4)[:, :3], start=1):
        best = select(rule, best, now, {"at": now}, dict(zip(names, values, strict=True)))
    assert (best.step, best.variables) == (step, {"at": step})
