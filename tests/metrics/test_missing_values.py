"""`where` masks a missing value in any kind of pandas column."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rdbench_jax import destroy, losses, metrics
from tests.metrics import cases

pytestmark = pytest.mark.usefixtures("unoptimized")

Z, Y, S = cases.examples()
Y, S, P = Y % 2, S % 2, cases.noisy_predictions(Y) % 2
KEPT = np.arange(cases.N) % 5 > 0
KERNEL = cases.head_kernel()
MEMBERS = np.column_stack([S == 0, Y == 0])

OF_NUMBERS = {
    "group_dro_loss": lambda z, y, s, p, m, **kw: losses.group_dro_loss(
        np.asarray(z)[:, 0], y, [0.5, 0.5], **kw
    ),
    "generalized_cross_entropy": lambda z, y, s, p, m, **kw: losses.generalized_cross_entropy(
        Z, y, **kw
    ),
}
FUNCTIONS = OF_NUMBERS | {
    "group_counts": lambda z, y, s, p, m, **kw: metrics.group_counts(y, s, **kw),
    "group_accuracy": lambda z, y, s, p, m, **kw: metrics.group_accuracy(p, y, s, **kw),
    "by_membership": lambda z, y, s, p, m, **kw: metrics.accuracy_by_membership(p, y, m, **kw),
    "group_centroids": lambda z, y, s, p, m, **kw: metrics.group_centroids(z, y, s, **kw),
    "stream_centroids": lambda z, y, s, p, m, **kw: metrics.stream_centroids(z, y, s, **kw),
    "projection": lambda z, y, s, p, m, **kw: metrics.projection_sensitivity(z, y, s, KERNEL, **kw),
    "kernel_gap": lambda z, y, s, p, m, **kw: losses.kernel_gap(z, y, s, **kw),
    "within_class_share": lambda z, y, s, p, m, **kw: losses.within_class_share(z, y, **kw),
}
NUMBERS = {
    "float": lambda c: c.astype(float),
    "Int64": lambda c: c.astype("Int64"),
    "boolean": lambda c: c.astype("boolean"),
    "object": lambda c: c.astype(object),
    "category of integers": lambda c: c.astype("category"),
}
COLUMNS = NUMBERS | {
    "string": lambda c: c.astype("string"),
    "category of words": lambda c: c.astype(str).astype("category"),
}


def with_gaps(values, kind):
    return COLUMNS[kind](pd.Series(values)).where(KEPT)


def frame_with_gaps(values, dtype):
    frame = pd.DataFrame(values).astype(dtype)
    frame.loc[~KEPT] = pd.NA
    return frame


@pytest.mark.slow
@pytest.mark.parametrize("name", FUNCTIONS)
def test_masked_missing_values_change_nothing(name):
    expected = jax.tree.leaves(FUNCTIONS[name](Z, Y, S, P, MEMBERS, where=KEPT))
    z, members = frame_with_gaps(Z, "Float64"), frame_with_gaps(MEMBERS, "boolean")
    for kind in NUMBERS if name in OF_NUMBERS else COLUMNS:
        y, s, p = (with_gaps(values, kind) for values in (Y, S, P))
        found = FUNCTIONS[name](z, y, s, p, members, where=y.notna())
        for ours, theirs in zip(jax.tree.leaves(found), expected, strict=True):
            assert_allclose(ours, theirs, rtol=1e-5, equal_nan=False, err_msg=kind)


@pytest.mark.parametrize("kind", COLUMNS)
def test_a_missing_value_that_is_not_masked_is_refused(kind):
    with pytest.raises(ValueError, match="where="):
        metrics.group_counts(with_gaps(Y, kind), S, where=np.arange(cases.N) > 0)


def test_a_fraction_is_no_class_and_an_unmasked_gap_is_no_feature():
    with pytest.raises(ValueError, match=r"must hold integers, found 0\.5"):
        metrics.group_counts(Y / 2, S, where=KEPT)
    for function in (metrics.group_centroids, metrics.stream_centroids):
        with pytest.raises(ValueError, match="features must hold numbers"):
            function(frame_with_gaps(Z, "Float64"), Y, S, where=np.arange(cases.N) > 0)


def test_under_jit_a_missing_value_is_masked_or_spoils_the_result():
    @jax.jit
    def worst(labels, where):
        sizes = {"num_classes": 2, "num_attributes": 2}
        return metrics.worst_group_accuracy(
            P, labels, with_gaps(S, "boolean"), **sizes, where=where
        )

    labels = with_gaps(Y, "float").to_numpy()
    assert worst(labels, KEPT) == metrics.worst_group_accuracy(P[KEPT], Y[KEPT], S[KEPT])
    assert np.isnan(worst(labels, np.arange(cases.N) > 0))


def test_a_column_shuffle_leaves_masked_gaps_where_they_are():
    keep, key = np.arange(cases.D) < 2, jax.random.key(0)
    found = destroy.column_shuffle(key, frame_with_gaps(Z, "Float64"), keep, where=KEPT)
    expected = destroy.column_shuffle(key, Z, keep, where=KEPT)
    assert_array_equal(found, np.where(KEPT[:, None], expected, np.nan))
