"""RDBench's distributions, and the bounds that decide which of them exist."""

import jax
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from rdbench_jax import metrics
from tests import reference

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)
shares = st.floats(0.05, 0.95)


def binary_joint(num_biased, c, p_class, p_value):
    """The marginals are those of class 0 and value 0."""
    marginals = {
        "class_marginal": [p_class, 1 - p_class],
        "attribute_marginal": [p_value, 1 - p_value],
    }
    return np.asarray(metrics.biased_joint(2, 2, num_biased, c, **marginals))


@pytest.mark.parametrize(
    ("name", "magnitudes", "prevalence"),
    [
        ("lmlp", [0.368] * 10, 0.0),
        ("hmlp", [3.198] + [0.288] * 9, 0.1),
        ("hmhp", [3.198] * 10, 1.0),
        ("unbiased", [0.0] * 10, 0.0),
    ],
)
def test_named_distributions(name, magnitudes, prevalence):
    joint = np.asarray(metrics.rdbench_joint(name))
    assert_allclose([joint.sum(0), joint.sum(1)], 0.1, rtol=1e-5)
    assert_allclose(reference.bias_magnitude(joint), magnitudes, atol=6e-4)
    assert_allclose(reference.bias_prevalence(joint, threshold=1.0), prevalence, atol=1e-6)


def test_a_hand_worked_distribution_with_unequal_marginals():
    joint = metrics.biased_joint(
        3, 4, 2, 0.8, class_marginal=[0.5, 0.3, 0.2], attribute_marginal=[0.3, 0.2, 0.1, 0.4]
    )
    expected = [
        [0.24, 0.02, 0.048, 0.192],
        [0.03, 0.16, 0.022, 0.088],
        [0.03, 0.02, 0.030, 0.120],
    ]
    assert_allclose(joint, expected, atol=1e-6)


def test_values_beyond_the_classes_start_again_at_the_first():
    expected = np.array([[9, 1, 9, 1], [1, 9, 1, 9]]) / 40
    assert_allclose(metrics.biased_joint(2, 4, 4, 0.9), expected, atol=1e-6)


@seeded
@given(st.floats(0.5, 0.99), shares, shares)
def test_a_biased_value_exists_just_when_it_fits_into_the_classes(c, p_class, p_value):
    room = min(p_class - c * p_value, 1 - p_class - (1 - c) * p_value)
    assume(abs(room) > 1e-4)
    if room < 0:
        with pytest.raises(ValueError, match="breaks the bound"):
            binary_joint(1, c, p_class, p_value)
    else:
        joint = binary_joint(1, c, p_class, p_value)
        assert joint.min() >= 0
        found = joint[0].sum(), joint[:, 0].sum(), joint[0, 0]
        assert_allclose(found, (p_class, p_value, c * p_value), atol=1e-6)


@seeded
@given(st.floats(0.7, 0.99), shares, shares)
def test_two_biased_values_need_matched_marginals(c, p_class, p_value):
    assume(abs(p_value - p_class) > 1 - c)
    with pytest.raises(ValueError, match="breaks the bound"):
        binary_joint(2, c, p_class, p_value)
    matched = c * p_value + (1 - c) * (1 - p_value)
    joint = binary_joint(2, c, matched, p_value)
    assert_allclose(np.diag(joint) / joint.sum(0), c, atol=1e-5)


def test_an_impossible_request_names_the_class_and_both_sides_of_the_bound():
    with pytest.raises(ValueError, match=r"need 0\.45 of all examples in class 0.*P\(y\) = 0\.2\."):
        binary_joint(1, 0.9, 0.2, 0.5)


def test_traced_correlations_give_nan_only_where_impossible():
    def joint(c):
        return metrics.biased_joint(2, 2, 1, c, class_marginal=[0.3, 0.7])

    possible, *impossible = np.asarray(jax.jit(jax.vmap(joint))(np.array([0.5, 0.9, -0.1])))
    assert_allclose(possible, [[0.25, 0.05], [0.25, 0.45]], atol=1e-6)
    assert np.isnan(impossible).all()


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ((1, 2, 1, 0.9), {}, "at least 2 classes"),
        ((2, 2, 3, 0.9), {}, "num_biased must lie"),
        ((2, 2, 1, 98), {}, "correlation must lie"),
        ((2, 2, 1, 0.9), {"class_marginal": [0.5, 0.6]}, "class_marginal .* sum to 1"),
        ((2, 2, 1, 0.9), {"attribute_marginal": [1.5, -0.5]}, "attribute_marginal .* non-negative"),
        ((2, 2, 1, 0.9), {"attribute_marginal": [1.0]}, r"attribute_marginal .* shape \[2\]"),
    ],
)
def test_bad_requests(arguments, keywords, message):
    with pytest.raises(ValueError, match=message):
        metrics.biased_joint(*arguments, **keywords)


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(ValueError, match="lmlp, hmlp, hmhp, unbiased"):
        metrics.rdbench_joint("hmpl")
