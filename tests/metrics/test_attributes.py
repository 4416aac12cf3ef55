"""Attributes that are several columns, intervals, or integers that can't be codes."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rdbench_jax import losses, metrics

pytestmark = pytest.mark.usefixtures("unoptimized")

RNG = np.random.default_rng(0)
Y, P, S = RNG.integers(2, size=(3, 60))
Z = RNG.normal(size=(60, 3))
SIGNS, AGE = 2 * S - 1, 20 + 40 * S
SEX = RNG.choice(["f", "m"], 60)
TWO_VALUES = {
    "signs": SIGNS,
    "jax signs": jnp.asarray(SIGNS),
    "list of signs": SIGNS.tolist(),
    "nullable signs": pd.Series(SIGNS, dtype="Int8"),
    "huge": 10**12 + S,
    "intervals": pd.cut(pd.Series(AGE * 2), [5, 100, 200]),  # As words, (100, 200] is first.
    "one column": pd.DataFrame({"age": AGE}),
    "two columns": pd.DataFrame({"old": S == 1, "band": pd.cut(AGE, [0, 30, 99])}),
}


def figures(s, y=Y, p=P, **sizes):
    return jax.tree.leaves(
        [
            metrics.group_accuracy(p, y, s, **sizes),
            metrics.stream_centroids(Z, y, s, **sizes),
            losses.bfr_loss(Z, y, s, **sizes),
        ]
    )


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, rtol=1e-6, equal_nan=False)


@pytest.mark.parametrize("form", TWO_VALUES)
def test_every_form_of_an_attribute_gives_the_figures_of_its_codes(form):
    assert_same(figures(TWO_VALUES[form]), figures(S))
    if form != "huge":
        assert_same(figures(TWO_VALUES[form], num_attributes=2), figures(S))


def test_columns_are_crossed_and_only_the_combinations_that_occur_are_groups():
    frame = pd.DataFrame({"sex": SEX, "sign": SIGNS}, index=RNG.permutation(60))
    kept = (SEX == "f") | (SIGNS == 1)
    tally = metrics.group_accuracy(P, Y, frame.where(pd.Series(kept, frame.index)), where=kept)
    expected = pd.Series(P == Y)[kept].groupby([Y[kept], SEX[kept], SIGNS[kept]]).mean()
    found = pickle.loads(pickle.dumps(tally)).to_frame().accuracy
    assert found.index.names == ["class", "sex", "sign"]
    assert found.to_dict() == pytest.approx(expected.to_dict())

    weights = pd.crosstab(Y[kept], [SEX[kept], SIGNS[kept]]).iloc[:, ::-1]
    assert tally.weighted(weights).value == pytest.approx(np.mean((P == Y)[kept]))


def test_integers_that_can_be_codes_keep_their_places_in_the_table():
    years = 2013 + S
    assert_array_equal(metrics.group_counts(Y, years)[:, 2013:], metrics.group_counts(Y, S))
    assert metrics.group_accuracy(P, Y, years).to_frame().index.levels[1].tolist() == [2013, 2014]
    padded = metrics.group_counts(Y, np.where(S, 2, -1), where=S == 1)
    assert padded.shape == (2, 3)


@pytest.mark.parametrize(
    "figure", [metrics.w_ibmi_from_centroids, metrics.corrected_w_ibmi_from_centroids]
)
def test_the_pairs_of_postcodes_fit_in_memory(figure):
    wide, narrow = (metrics.stream_centroids(Z + S[:, None], Y, s) for s in (S * 99_999, S))
    assert figure(wide) == pytest.approx(figure(narrow))
    assert figure(narrow) > 1


def test_minus_one_beside_zero_may_mean_unknown_and_is_never_counted_silently():
    unknown = np.where(np.arange(60) < 5, -1, S)
    for attributes in (unknown, pd.DataFrame({"s": unknown})):
        with pytest.warns(UserWarning, match="-1 counts as a value of its own"):
            assert metrics.group_counts(Y, attributes)[:, 0].sum() == 5
    for size in (2, 3):
        with pytest.raises(ValueError, match="attributes must lie in"):
            metrics.group_counts(Y, unknown, num_attributes=size)


def test_traced_signs_are_codes_out_of_range():
    def worst(attributes):
        return metrics.worst_group_accuracy(P, Y, attributes, num_classes=2, num_attributes=2)

    assert np.isnan(jax.jit(worst)(SIGNS))


def test_labels_may_be_signs_if_the_predictions_are_too():
    assert_same(figures(S, 2 * Y - 1, 2 * P - 1), figures(S))
    with pytest.raises(ValueError, match="so predictions must be too"):
        metrics.group_accuracy(P, 2 * Y - 1, S)
    with pytest.raises(ValueError, match="labels must lie in"):
        metrics.group_counts(-np.ones_like(Y), S)


def test_a_batch_without_a_negative_value_is_combined_rightly_or_refused():
    rows = [S == 1, np.arange(60) < 30]
    with pytest.raises(ValueError, match="pandas categorical"):
        metrics.merge_centroids(*(metrics.stream_centroids(Z, Y, SIGNS, where=r) for r in rows))
    for column, size in (
        (pd.Series(SIGNS, dtype="category"), 2),
        (pd.DataFrame({"sex": SEX, "sign": SIGNS}, dtype="category"), 4),
    ):
        parts = [
            metrics.group_accuracy(P[r], Y[r], column[r], num_attributes=size)
            for r in (S == 1, S == 0)
        ]
        whole = metrics.group_accuracy(P, Y, column)
        assert_array_equal(jax.tree.map(jnp.add, *parts), whole)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (pd.cut(AGE, 2), pd.cut(AGE, 3), "same edges"),
        (pd.DataFrame({"a": S, "b": P}), pd.DataFrame({"b": P, "a": S}), "columns a, b and"),
        (pd.DataFrame({"a": SEX}), pd.DataFrame({"a": np.char.upper(SEX)}), "Spell them alike"),
        (SIGNS, SIGNS.astype(str), "integers and the other with words"),
    ],
)
def test_batches_that_name_their_groups_differently_are_not_merged(first, second, message):
    with pytest.raises(ValueError, match=message):
        metrics.merge_centroids(*(metrics.stream_centroids(Z, Y, s) for s in (first, second)))


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        (pd.DataFrame({"sex": SEX, "z": Z[:, 0]}), "'z' must hold .* pandas.cut"),
        (pd.cut(AGE, [30, 99]), "found nan"),
        (pd.DataFrame({"sex": SEX})[["sex", "sex"]], "a name of its own"),
        (pd.DataFrame({"sex": SEX[:5]}), r"shape \[60\]"),
    ],
)
def test_what_makes_no_groups_is_refused(attributes, message):
    with pytest.raises(ValueError, match=message):
        metrics.group_counts(Y, attributes)
