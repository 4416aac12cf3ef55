"""`guess_groups` on Gaussian features, whose true groups are known."""

import functools

import jax
import numpy as np
import pytest
import scipy.stats

from rdbench_jax import metrics

SIZE, WIDTH = 3000, 12


def draw(rare_share, num_classes=2, seed=0, shift=3.0):
    """Features, classes, who contradicts the shortcut, and a noisy view of the shortcut alone."""
    rng = np.random.default_rng(seed)
    labels, rare = rng.integers(num_classes, size=SIZE), rng.random(SIZE) < rare_share
    values = (labels + rare * rng.integers(1, num_classes, size=SIZE)) % num_classes
    features = rng.normal(size=(SIZE, WIDTH))
    features[np.arange(SIZE), labels] += 1.5
    features[np.arange(SIZE), 6 + values] += shift
    view = features[:, 6:] + rng.normal(size=(SIZE, 6))
    turn = scipy.stats.ortho_group.rvs(WIDTH, random_state=0)
    return features @ turn * np.arange(1, WIDTH + 1) + 5, labels, rare, view


@pytest.mark.parametrize("num_classes", [2, 4])
def test_a_strong_shortcuts_rare_examples_are_found_in_new_data_too(num_classes):
    features, labels, rare, _ = draw(0.05, num_classes)
    guess = metrics.guess_groups(features, labels)
    found = np.asarray(guess.is_rare(features, labels))
    assert guess.is_strong
    assert np.bincount(labels, found).tolist() == np.round(0.07 * np.bincount(labels)).tolist()
    assert found[rare].mean() > 0.9

    features, labels, rare, _ = draw(0.5, num_classes, seed=1)
    assert (guess.is_rare(features, labels) == rare).mean() > 0.9


def test_the_evidence_is_the_skewness_along_fishers_direction():
    features, labels, *_ = draw(0.1, shift=2.0)
    classes = [features[labels == y] for y in (0, 1)]
    covariance = sum(np.cov(each.T, bias=True) for each in classes)
    direction = np.linalg.solve(covariance, classes[1].mean(0) - classes[0].mean(0))
    first, second = (scipy.stats.zscore(each @ direction).clip(-4, 4) ** 3 for each in classes)
    tails = metrics.guess_groups(features, labels).tails
    np.testing.assert_allclose(tails, [(first.mean() - second.mean()) / 2], atol=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_without_a_shortcut_no_example_is_rare(seed):
    features, labels, _, view = draw(0.5, seed=seed)
    guess = metrics.guess_groups(features, labels, [view[:1000]])
    assert not guess.is_strong
    assert not guess.is_rare(features, labels).any()


def test_an_expert_finds_a_shortcut_that_the_classes_own_direction_hides():
    features, labels, rare, view = draw(0.05, shift=1.5)
    noise = np.random.default_rng(1).normal(size=(1000, 6))
    guess = metrics.guess_groups(features, labels, [noise, view[:1000]])
    assert not metrics.guess_groups(features, labels).is_strong
    assert guess.is_strong
    assert guess.is_rare(features, labels)[rare].mean() > 0.5


def test_one_outlier_or_a_constant_column_is_no_shortcut():
    features, labels, *_ = draw(0.5)
    features[0] += 30 * (
        features[labels != labels[0]].mean(0) - features[labels == labels[0]].mean(0)
    )
    guess = metrics.guess_groups(np.column_stack([features, np.ones(SIZE)]), labels)
    assert np.isfinite(guess.tails).all()
    assert not guess.is_strong


def test_bad_labels_raise_and_give_nan_under_jit():
    features, labels, *_ = draw(0.05)
    traced = jax.jit(functools.partial(metrics.guess_groups, num_classes=2))
    expected = metrics.guess_groups(features, labels)
    np.testing.assert_allclose(traced(features, labels).cuts, expected.cuts, atol=1e-2)
    labels[0] = 2
    assert np.isnan(traced(features, labels).cuts).all()
    with pytest.raises(ValueError, match="labels must lie"):
        metrics.guess_groups(features, labels, num_classes=2)
