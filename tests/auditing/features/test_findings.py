"""What the features audit makes of repeated rows, and what it claims."""

import numpy as np
import pytest

from rdbench_jax.auditing.features import audit
from rdbench_jax.auditing.features.sections import _probe_claim
from rdbench_jax.data.features.file import read_features

RNG = np.random.default_rng(0)
Y, S = RNG.integers(2, size=(2, 200))
Z = RNG.normal(size=(200, 128))
FOUR_TIMES = RNG.permutation(np.repeat(np.arange(200), 4))


def save(folder, **arrays):
    np.savez(folder / "f.npz", **arrays)
    return folder / "f.npz"


def repeated(folder, rows, **others):
    return save(folder, features=Z[rows], labels=Y[rows], **others)


@pytest.mark.slow
def test_copies_neither_leak_nor_narrow_intervals_nor_make_a_finding(tmp_path, monkeypatch):
    splits, score = [], audit.score_sections
    monkeypatch.setattr(
        audit, "score_sections", lambda *args: splits.append(args[2]) or score(*args)
    )
    report = audit.audit_features(repeated(tmp_path, FOUR_TIMES, attributes=S[FOUR_TIMES]))
    found = report.json
    assert found["stress"]["accuracy"] < 0.65
    assert (found["distinct_examples"], found["shared_test_rows"]) == (200, 0)
    assert set(np.unique(splits[0].sources, return_counts=True)[1]) == {4}
    once = audit.measure_geometry(
        Z.astype(np.float32), Y, S, {"num_classes": 2, "num_attributes": 2}
    )
    assert found["geometry"]["w_ibmi"] == pytest.approx(once["values"]["w_ibmi"], rel=1e-5)
    assert found["intervals"]["geometry"]["w_ibmi"] == pytest.approx(
        once["intervals"]["w_ibmi"], rel=1e-3
    )
    text = " ".join(report.text.split())
    assert "600 of the 800 rows repeat" in text
    assert " yes " not in text


def test_copies_stay_in_one_fold_and_are_listed_once(tmp_path):
    suspects = audit.audit_features(repeated(tmp_path, FOUR_TIMES)).json["suspects"].values()
    assert sum(found["errors"] for found in suspects) > 0.35 * 800
    assert len({FOUR_TIMES[e["row"]] for found in suspects for e in found["examples"]}) == 20


def test_copies_stay_on_one_side_of_a_seeded_split(tmp_path):
    data = read_features(repeated(tmp_path, FOUR_TIMES, attributes=S[FOUR_TIMES]))
    train, test, _ = audit._train_and_test_rows(data, data.attributes)
    assert not set(FOUR_TIMES[train]) & set(FOUR_TIMES[test])
    assert len(test) == pytest.approx(240, abs=8)


def test_a_given_split_that_shares_rows_loses_them(tmp_path):
    rows = np.append(np.arange(200), np.arange(30))
    data = read_features(
        repeated(tmp_path, rows, attributes=S[rows], split=2 * (np.arange(230) >= 150))
    )
    train, test, shared = audit._train_and_test_rows(data, data.attributes)
    assert shared == 30
    assert not {*data.sources[train]} & {*data.sources[test]}
    assert data.notes[-1].startswith("Left out 30 of")


@pytest.mark.parametrize(
    "features", [np.column_stack([Y, S]), Z[Y], Z[:, :6] > 0, (30 * Z[:, :1]).round()]
)
def test_features_that_are_categories_are_not_taken_for_copies(tmp_path, features):
    data = read_features(save(tmp_path, features=features, labels=Y, attributes=S))
    np.testing.assert_array_equal(data.sources, np.arange(200))
    assert "look like categories" in data.notes[0]


def test_copies_are_found_whatever_their_labels_and_the_sign_of_zero(tmp_path):
    features = np.column_stack([np.tile(Z, (2, 1)), np.repeat([0.0, -0.0], 200)])
    data = read_features(save(tmp_path, features=features, labels=np.append(Y, S)))
    np.testing.assert_array_equal(data.sources, np.tile(np.arange(200), 2))


@pytest.mark.slow
def test_a_gap_that_balancing_does_not_cure_is_still_reported(tmp_path):
    y, s = np.divmod(np.repeat(np.arange(4), [950, 50, 50, 950]), 2)
    features = np.random.default_rng(0).normal(size=(2000, 512))
    features[:, :2] += np.column_stack([2 * y, 2 * s])
    report = audit.audit_features(save(tmp_path, features=features, labels=y, attributes=s))
    gap, text = report.json["group_gaps"]["stress"], " ".join(report.text.split())
    assert gap["rest_of_class_accuracy"] - gap["accuracy"] > 0.3
    assert "a balanced head does better not shown" in text
    assert "errors depend on the attribute yes" in text
    assert "The probes find the attribute yes" in text


def test_a_probe_that_only_knows_the_class_finds_nothing():
    # Each class's commonest value in training has no test row, so the class guess scores 0.
    probes = ("probe_balanced_accuracy", "mlp_probe_balanced_accuracy")
    intervals = dict.fromkeys(probes, (0.45, 0.55)) | {"class_guess_balanced_accuracy": (0, 0.05)}
    found = {
        "stress": dict.fromkeys(probes, 0.5),
        "intervals": {"stress": intervals},
        "data": {"counts": {"train": [[9, 1, 1], [1, 9, 1]], "test": [[0, 99, 99], [99, 0, 99]]}},
    }
    _, is_shown, _ = _probe_claim(found)
    assert is_shown is False
