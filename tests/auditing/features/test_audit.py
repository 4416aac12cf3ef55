import io
import json
import re
import zipfile

import numpy as np
import pytest

from rdbench_jax.audit import main
from rdbench_jax.auditing.features.audit import audit_features
from rdbench_jax.data.features.file import read_features, seeded_split
from rdbench_jax.data.splitting import TEST
from tests import reference

RNG = np.random.default_rng(0)
Y = RNG.integers(2, size=4000)
S = np.where(RNG.random(4000) < 0.9, Y, 1 - Y)
Z = np.stack([2 * Y + RNG.normal(size=4000), 2 * S + 0.1 * RNG.normal(size=4000)], axis=1)
CLEAN = {"features": Z, "labels": Y, "attributes": S}


def save(folder, **changes):
    arrays = {key: value for key, value in (CLEAN | changes).items() if value is not None}
    np.savez(folder / "features.npz", **arrays)
    return folder / "features.npz"


def audit(path, *flags):
    outputs = [f"--{kind}={path.with_suffix(f'.{kind}')}" for kind in ("json", "html")]
    return main([f"--features={path}", *outputs, *flags])


@pytest.mark.slow
def test_a_planted_shortcut_is_measured_and_names_stay_text(tmp_path, capsys):
    words = np.array(["<script>", "=1+1\x1b[2J"])
    assert audit(save(tmp_path, labels=words[Y], predictions=words[S]), "--verbose") == 0
    result = json.loads((tmp_path / "features.json").read_text())
    gaps = [Z[(y == Y) & (S == 0)].mean(0) - Z[(y == Y) & (S == 1)].mean(0) for y in (0, 1)]
    assert result["geometry"]["w_ibmi"] == pytest.approx(np.linalg.norm(gaps, axis=1).mean(), 1e-4)
    assert result["geometry"]["ibmi"] == pytest.approx(reference.ibmi(Z, Y, S), rel=1e-4)
    assert result["geometry_test"]["significant"]
    low, high = result["intervals"]["geometry"]["w_ibmi"]
    assert 1.95 < low < 2.005 < high < 2.05
    assert result["geometry_control"]["w_ibmi"] < 0.2
    # The best rules give Phi(1 - log(9) / 2) and Phi(1).
    assert result["stress"]["worst_group_accuracy"] == pytest.approx(0.46, abs=0.15)
    assert result["balanced_head"]["balanced_accuracy"] == pytest.approx(0.84, abs=0.05)
    assert (result["stress"]["probe_accuracy"], result["test"]["worst_group_accuracy"]) == (1, 0)
    text, page = capsys.readouterr().out, (tmp_path / "features.html").read_text()
    assert "seeded 30%" in text
    assert text.startswith("== Verdict ==\n\nYour model seems to use the attribute as a shortcut")
    assert result["shortcut_test"]["head"] == "test"
    gap = result["stress"]["shortcut_gap"]
    assert gap == result["stress_by_c"]["1_shortcut_gap"] == pytest.approx(0.52, abs=0.15)
    assert f"{100 * gap:.1f}" in page
    assert "C = 0.01" in text
    assert re.search(r"a balanced head does better +yes", text)
    assert "\x1b" not in text
    assert "&lt;script&gt;" in page
    assert "<script>" not in page


HELD_OUT = seeded_split(2 * Y + S) == TEST  # as above, so that nothing is compiled again


@pytest.mark.slow
@pytest.mark.parametrize(
    ("attributes", "verdict"),
    [(np.where(HELD_OUT, S, Y), "seems to use the attribute"), (Y, "can't show a shortcut")],
)
def test_empty_groups_give_no_false_comfort(tmp_path, attributes, verdict):
    features = np.stack([Z[:, 0], Z[:, 1] + 2 * (attributes - S)], axis=1)
    path = save(tmp_path, features=features, attributes=attributes, split=2 * HELD_OUT)
    text = " ".join(audit_features(path).text.split())
    assert verdict in text


def test_words_that_may_mean_missing_are_counted(tmp_path):
    attributes = np.where(np.arange(4000) < 7, np.nan, S).astype(str)
    (note,) = read_features(save(tmp_path, attributes=attributes)).notes
    assert "'nan' in 7 rows" in note


def test_without_attributes_the_conflicting_examples_are_listed(tmp_path):
    assert audit(save(tmp_path, attributes=None, names=np.char.mod(b"%d.jpg", range(4000)))) == 0
    suspects = json.loads((tmp_path / "features.json").read_text())["suspects"]
    for label in (0, 1):
        examples = suspects[str(label)]["examples"]
        assert [(Y[e["row"]], S[e["row"]]) for e in examples] == [(label, 1 - label)] * 10
        assert examples[0]["name"] == f"{examples[0]['row']}.jpg"


def test_the_seeded_split_holds_out_a_share_of_every_group():
    groups = np.repeat([2, 0, 1], [100, 10, 1])
    assert np.bincount(groups[seeded_split(groups) == TEST], minlength=3).tolist() == [3, 0, 30]


@pytest.mark.parametrize(
    "changes",
    [
        {"labels": Y.astype(float)[:, None], "attributes": S.astype(bool)},
        {"labels": None, "Labels": 2 * Y - 1, "attributes": np.array([b"a", b"b"])[S]},
        {"labels": np.array([["cat", " CAT"], ["dog", "dog "]])[Y, S]},
    ],
)
def test_arrays_as_people_save_them_read_as_clean_ones(tmp_path, changes):
    data = read_features(save(tmp_path, **changes))
    np.testing.assert_array_equal([data.labels.codes, data.attributes.codes], [Y, S])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"labels": 0 * Y}, "at least two values"),
        ({"labels": Y[1:]}, "one entry for each of the 4,000 rows"),
        ({"labels": None}, "has no labels"),
        ({"labels": Y.astype(object)}, "pickled"),
        ({"labels": np.arange(4000)}, "the limit is 1,000"),
        ({"attributes": np.arange(4000) % 101}, "the limit is 100"),
        ({"labels": np.arange(4000) % 1000, "attributes": np.arange(4000) % 11}, "11,000 groups"),
        ({"attributes": np.stack([S, Y])}, "one entry for each of the 4,000 rows"),
        ({"attributes": np.c_[S, Y], "attribute_names": ["a", " A"]}, "a name of its own"),
        ({"attributes": np.c_[S, Y], "attribute_names": ["a"]}, "each of the 2 columns"),
        ({"attributes": np.tile(S[:, None], 51)}, "the limit is 50"),
        ({"attributes": np.zeros((4000, 2))}, "at least two values"),
        (
            {"features": np.zeros((4, 8193)), "labels": [0, 1] * 2, "attributes": None},
            "8,192 features",
        ),
        ({"attributes": np.where(np.arange(4000) < 7, np.nan, S)}, "missing in 7 rows"),
        ({"features": np.where(np.arange(4000)[:, None] == 5, np.nan, Z)}, "first in row 5"),
        ({"features": Z[:0]}, "features must be numbers"),
        ({"features": np.zeros((4000, 2), "V2")}, "bfloat16"),
        ({"labels": 1e19 * (Y + 1)}, "too large to be classes"),
        ({"predictions": Y + 1}, "name no class, such as '2'"),
        ({"labels": np.array(["no", "yes"])[Y], "predictions": Y}, "or a code: 'no', 'yes'"),
        ({"split": 3 * Y}, "split has the value '3'"),
        ({"split": 0 * Y}, "needs train (0) and test (2) rows"),
        ({"split": 2 * Y}, "class '1' has no train row"),
    ],
)
def test_a_bad_file_gets_its_cause_and_leaves_no_output(tmp_path, capsys, changes, cause):
    assert audit(save(tmp_path, **changes)) == 1
    assert cause in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["features.npz"]


@pytest.mark.parametrize(
    ("classes", "spellings"),
    [(["no", "yes"], [" No", "YES"]), ([0, 1], ["0.0", "1.00"]), (["10.0", "20.0"], [10, 20])],
)
def test_predictions_may_be_spelt_otherwise_than_the_labels(tmp_path, classes, spellings):
    path = save(tmp_path, labels=np.array(classes)[Y], predictions=np.array(spellings)[S])
    np.testing.assert_array_equal(read_features(path).predictions, S)


def test_a_column_far_from_zero_keeps_its_variation(tmp_path):
    features = read_features(save(tmp_path, features=Z + np.array([0, 1.7e9]))).features
    np.testing.assert_allclose(features - features[0], Z - Z[0], atol=1e-5)


def test_an_empty_or_oversized_file_is_refused_unread(tmp_path, capsys):
    path, header = tmp_path / "features.npz", io.BytesIO()
    path.touch()
    assert audit(path) == 1
    fields = {"descr": "<f2", "fortran_order": False, "shape": (1_500_000, 512)}
    np.lib.format.write_array_header_1_0(header, fields)
    with zipfile.ZipFile(path, "w") as archive:
        for name in ("features.npy", "labels.npy"):
            archive.writestr(name, header.getvalue())
    assert audit(path) == 1
    message = capsys.readouterr().err
    assert "is no .npz file" in message
    assert "the limit is 4" in message
