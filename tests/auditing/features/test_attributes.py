"""Several attributes in one file, and the tests behind a verdict."""

import itertools
import json
import shlex

import numpy as np
import pytest
from scipy import stats

from rdbench_jax.auditing.features import group_noise
from rdbench_jax.auditing.features.audit import audit_features
from rdbench_jax.auditing.features.verdict import clearest_sign
from rdbench_jax.auditing.significance import clearest_gap, pooled_gap
from rdbench_jax.data.features.file import read_features
from rdbench_jax.errors import UserError
from tests.auditing.features.test_audit import S, Y, save

NOISE = np.random.default_rng(1).integers(2, size=len(Y))
BOTH = {"attributes": np.c_[NOISE, S], "attribute_names": ["coin", "Place's"]}


@pytest.mark.parametrize(
    ("arrays", "picked", "expected"),
    [
        (BOTH, [], {"coin": NOISE, "Place's": S}),
        (BOTH, [" place's"], {"Place's": S}),
        ({"attributes": np.c_[NOISE, 0 * S, S]}, [], {"0": NOISE, "2": S}),
        ({"attributes": None, "Sex": np.array(["f", "m"])[S]}, ["SEX"], {"sex": S}),
        (BOTH | {"site": S}, ["site", "coin"], {"site": S, "coin": NOISE}),
        ({"attribute_names": "place"}, [], {"place": S}),
        ({"attribute_names": np.array(["land", "water"], object)}, [], {"attributes": S}),
    ],
)
def test_attributes_are_named_columns_or_arrays_of_their_own(tmp_path, arrays, picked, expected):
    found = read_features(save(tmp_path, **arrays), picked).each_attribute
    assert list(found) == list(expected)
    np.testing.assert_array_equal([column.codes for column in found.values()], [*expected.values()])


def test_training_gets_the_combinations_of_several_attributes(tmp_path):
    codes, names = read_features(save(tmp_path, **BOTH)).attributes
    assert [names[code] for code in codes] == [f"{a} & {b}" for a, b in zip(NOISE, S, strict=True)]


@pytest.mark.parametrize(
    ("arrays", "name", "cause"),
    [
        (BOTH, "coins", "Did you mean coin"),
        ({"weather": S}, "wether", "Did you mean weather"),
        (BOTH, "labels", "Unknown attribute 'labels'"),
        ({"attributes": None}, "sex", "has no attribute"),
        ({"site": S[1:]}, "site", "one entry for each"),
    ],
)
def test_a_wrong_name_gets_its_cause(tmp_path, arrays, name, cause):
    with pytest.raises(UserError, match=cause):
        audit_features(save(tmp_path, **arrays), name)


@pytest.mark.slow
def test_the_shortcut_comes_first_with_the_figures_that_it_has_alone(tmp_path):
    report = audit_features(path := save(tmp_path, **BOTH))
    found = json.loads(json.dumps(report.json, allow_nan=False))
    assert (found["attribute"], list(found["attributes"])) == ("Place's", ["Place's", "coin"])
    signs = [own["shortcut_test"]["significant"] for own in found["attributes"].values()]
    assert signs == [True, False]
    alone = audit_features(path, "Place's").json
    for key in ("stress", "geometry", "groups"):
        assert found[key] == found["attributes"]["Place's"][key] == alone[key]
    (verdict,) = report.sections()[0].blocks
    assert "seems to use Place's as a shortcut" in verdict.text
    assert shlex.split(verdict.command)[-1] == "--config.data.attribute=Place's"
    assert audit_features(path, "coin").text.startswith("== Verdict ==\n\nNo shortcut was found")


def test_the_pooled_test_is_exact():
    train = np.array([[9, 1], [1, 9], [5, 4]])
    gap = pooled_gap(np.array([[7, 1], [0, 5], [3, 0]]), np.array([[8, 3], [2, 6], [4, 0]]), train)
    first, second = stats.hypergeom(11, 8, 3), stats.hypergeom(8, 5, 2)
    ways = [(a, b) for a, b in itertools.product(range(4), range(3)) if a + b <= 1]
    assert gap["p_value"] == pytest.approx(sum(first.pmf(a) * second.pmf(b) for a, b in ways))
    assert gap["accuracy"] == pytest.approx((24 / 11 / 3) / (24 / 11 + 12 / 8))
    assert pooled_gap(train, train, np.ones((3, 2))) is None


def sign(rng, classes, rows, harm):
    """Classes differ in accuracy, and a value that is unusual for its class costs `harm`."""
    is_usual = np.eye(2, dtype=bool)[np.arange(classes) % 2]
    train = np.where(is_usual, 9, 1)
    counts = rng.multinomial(rows, train / 10)
    correct = rng.binomial(counts, rng.uniform(0.5, 0.95, (classes, 1)) - harm * ~is_usual)
    gaps = {"group_gaps": clearest_gap(correct, counts)}
    gaps["pooled_gaps"] = pooled_gap(correct, counts, train)
    return clearest_sign({key: {"test": gap} for key, gap in gaps.items()}, 1)


@pytest.mark.parametrize(("classes", "rows"), [(2, 300), (10, 20)])
def test_errors_at_random_rarely_make_a_verdict(classes, rows):
    rng = np.random.default_rng(0)
    assert np.mean([sign(rng, classes, rows, 0)["significant"] for _ in range(200)]) <= 0.05


def test_a_verdict_allows_for_every_test_and_prefers_the_users_head():
    def gaps(stress, test):
        return {"stress": {"p_value": stress}, "test": {"p_value": test}}

    figures = {"group_gaps": gaps(1e-9, 0.01), "pooled_gaps": gaps(1e-9, 0.005)}
    own = {"head": "test", "test": "group_gaps", "p_value": 0.02, "significant": True}
    assert clearest_sign(figures, 1) == own
    assert clearest_sign(figures, 3)["head"] == "stress"


def test_a_shortcut_shows_across_many_classes_whose_groups_are_all_tiny():
    found = sign(np.random.default_rng(0), 300, 5, 0.3)
    assert (found["test"], found["significant"]) == ("pooled_gaps", True)


def test_the_noise_of_all_groups_at_once_is_that_of_each(monkeypatch):
    monkeypatch.setattr(group_noise, "_BLOCK_ROWS", 16)
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(6), [1, 40, 3, 2, 25, 7])
    noise = group_noise.GroupNoise(rng.normal(size=(len(groups), 5)), *np.divmod(groups, 2))
    vectors = rng.normal(size=(3, 5))
    each = [noise.variance_along(group, vectors) for group in range(6)]
    np.testing.assert_allclose(noise.variances_along(vectors), np.transpose(each))
