import dataclasses
import tracemalloc

import numpy as np
import pytest
import scipy.special
from sklearn.linear_model import LogisticRegression

from rdbench_jax.data.dataset import Dataset, Split
from rdbench_jax.diagnostics.fresh_heads import FreshHeads, standardizer, tempered_joint
from rdbench_jax.diagnostics.linear import LinearSolver, Target, fit_linear_heads
from rdbench_jax.evaluation.stress_scores import score_heads


@pytest.mark.parametrize("num_classes", [2, 5])
@pytest.mark.parametrize("separation", [0.5, 20], ids=["overlapping", "separable"])
def test_heads_reach_scikit_learns_optimum_on_collinear_features(num_classes, separation, caplog):
    rng = np.random.default_rng(0)
    labels, weights = rng.integers(num_classes, size=3000), rng.uniform(0.1, 5, 3000)
    latent = rng.normal(size=(3000, 6)) + separation * np.eye(6)[labels]
    features = latent @ rng.normal(size=(6, 20))
    features = ((features - features.mean(0)) / features.std(0)).astype(np.float32)
    (head,) = fit_linear_heads(features, [Target(labels, weights, num_classes)], 0.5)
    reference = LogisticRegression(C=0.5, solver="newton-cholesky", tol=1e-10)
    reference.fit(features.astype(float), labels, sample_weight=weights / weights.mean())
    ours = scipy.special.softmax(features @ head.kernel + head.bias, axis=1)
    np.testing.assert_allclose(ours, reference.predict_proba(features), atol=3e-3)
    assert not caplog.records


@pytest.mark.parametrize("num_classes", [2, 4])
def test_each_head_reaches_its_own_optimum_from_the_one_before(num_classes, caplog):
    """With units that few examples activate, and a C at which the biases decide."""
    rng = np.random.default_rng(0)
    labels = rng.integers(num_classes, size=2000)
    features = rng.normal(size=(2000, 8)) + np.eye(8)[labels]
    features[:, 6:] = np.arange(2000)[:, None] < [1, 12]
    features = standardizer(features)(features).astype(np.float32)
    solver = LinearSolver(features)
    targets = [Target(labels, w, num_classes) for w in (np.ones(2000), 1 + 9.0 * (labels == 0))]
    for c, tolerance in ((1, 3e-3), (1e-4, 1e-4)):
        for head, target in zip(solver.fit(targets, c), targets, strict=True):
            reference = LogisticRegression(C=c, solver="newton-cholesky", tol=1e-10)
            reference.fit(features.astype(float), labels, target.weights / target.weights.mean())
            ours = scipy.special.softmax(features @ head.kernel + head.bias, axis=1)
            np.testing.assert_allclose(ours, reference.predict_proba(features), atol=tolerance)
    assert not caplog.records


def test_a_head_reaches_the_optimum_where_rounding_hides_the_fall_of_its_loss():
    """With units that few examples activate, and a few examples that outweigh the rest."""
    rng = np.random.default_rng(0)
    labels = rng.integers(6, size=1000)
    labels[:6] = range(6)
    means = rng.normal(size=(6, 64))
    features = np.maximum(rng.normal(size=(1000, 64)) + means[labels] / 2 - 2.7, 0).astype("f")
    features, weights = standardizer(features)(features), np.where(rng.random(1000) < 0.01, 100, 1)
    (head,) = fit_linear_heads(features, [Target(labels, weights, 6)], 100)
    weights = weights / weights.mean()
    reference = LogisticRegression(C=100, solver="newton-cholesky", tol=1e-10)
    reference.fit(features.astype(float), labels, weights)

    def loss(kernel, bias):
        logs = scipy.special.log_softmax(features.astype(float) @ kernel + bias, axis=1)
        return (np.sum(kernel**2) / 200 - weights @ logs[range(1000), labels]) / 1000

    assert loss(*head) == pytest.approx(loss(reference.coef_.T, reference.intercept_), abs=1e-5)


def test_a_class_without_training_examples_is_never_predicted():
    features, labels = np.float32([[-1], [1]] * 9), np.array([0, 2] * 9)
    (head,) = fit_linear_heads(features, [Target(labels, np.ones(18), 3)], 1.0)
    assert head.predict(np.float32([[-1], [-0.01], [0.01], [1]])).tolist() == [0, 0, 2, 2]


def split(counts):
    groups = np.repeat(np.arange(4), counts)
    return Split({}, groups // 2, groups % 2)


TRAIN, TEST = split([1900, 100, 100, 1900]), split([500] * 4)
DATASET = Dataset(TRAIN, TEST, TEST, ("a", "b"), ("x", "y"), None, "")


def stress(columns):
    """`columns` makes features from the signs of class and attribute, and from noise."""

    def features(split):
        noise = np.random.default_rng(len(split)).normal(size=(2, len(split)))
        made = columns(2 * split.labels - 1, 2 * split.attributes - 1, noise)
        return np.stack(made, axis=1).astype(np.float32)

    heads = FreshHeads(features(TRAIN), DATASET, 1.0, (), with_projection=False)
    biased, balanced = score_heads(heads, features(TEST), TEST, DATASET)
    return biased.figures, balanced.figures


def test_a_fresh_head_takes_a_shortcut_that_the_features_offer_at_any_scale():
    biased, balanced = stress(lambda y, s, noise: [y + noise[0], s])
    # The best rules give Phi(1 - log(19) / 2) and Phi(1).
    assert biased["worst_group_accuracy"] == pytest.approx(0.318, abs=0.06)
    assert balanced["worst_group_accuracy"] == pytest.approx(0.841, abs=0.06)
    assert (biased["probe_accuracy"], biased["class_guess_accuracy"]) == (1, 0.5)
    rescaled, _ = stress(lambda y, s, noise: [1e4 * (y + noise[0]), 5 + 1e-3 * s])
    assert rescaled == pytest.approx(biased, abs=0.003)


def test_without_the_attribute_a_fresh_head_is_fair_and_probes_only_guess():
    biased, _ = stress(lambda y, s, noise: [y + noise[0], 0.1 + 0 * s])
    assert biased["worst_group_accuracy"] == pytest.approx(0.841, abs=0.06)
    assert biased["probe_accuracy"] == pytest.approx(0.5, abs=0.04)
    assert biased["mlp_probe_accuracy"] == pytest.approx(0.5, abs=0.04)


def test_only_the_mlp_probe_reads_an_attribute_that_hides_in_the_variance():
    biased, _ = stress(lambda y, s, noise: [y + noise[0], (s > 0) * np.sign(noise[1])])
    assert biased["probe_balanced_accuracy"] < 0.8
    assert biased["mlp_probe_balanced_accuracy"] > 0.99


def test_tempering_scales_the_log_odds_ratio_and_keeps_the_marginals():
    counts = np.array([[70, 60], [20, 2]])
    for strength in (0, 0.5, 1, 2):
        joint = tempered_joint(counts, strength)
        odds_ratio = joint[0, 0] * joint[1, 1] / (joint[0, 1] * joint[1, 0])
        assert odds_ratio == pytest.approx((70 * 2 / (60 * 20)) ** strength)
        np.testing.assert_allclose(
            [joint.sum(0), joint.sum(1)], np.array([[90, 62], [130, 22]]) / 152
        )


def test_the_variants_reach_the_best_rules_for_their_own_bias_and_target():
    def with_other_target(split):
        y, s = 2 * split.labels - 1, 2 * split.attributes - 1
        noise = np.random.default_rng(len(split)).normal(size=(2, len(split)))
        features = np.stack([y + noise[0], s, noise[1]], axis=1).astype(np.float32)
        return features, dataclasses.replace(split, other_labels={"up": (noise[1] > 0) * 1})

    (features, train), (held_out, test) = map(with_other_target, (TRAIN, TEST))
    heads = FreshHeads(
        features, dataclasses.replace(DATASET, train=train), 1.0, (0, 50, 100), ["up"]
    )
    figures, _, _ = score_heads(heads, held_out, test, DATASET).biased_head
    worst = {
        name: figures[f"{name}_worst_group_accuracy"]
        for name in ("strength_0", "strength_50", "projected")
    }
    # Phi(1), Phi(1 - log(19) / 4), and Phi(1) again once the attribute's axis is gone.
    assert worst == pytest.approx(
        {"strength_0": 0.841, "strength_50": 0.604, "projected": 0.841}, abs=0.07
    )
    assert figures["strength_100_accuracy"] == pytest.approx(figures["accuracy"], abs=1e-3)
    assert figures["projected_probe_accuracy"] < 0.6
    assert figures["cross_up_worst_group_accuracy"] > 0.97


def test_copies_of_the_test_examples_narrow_none_of_the_intervals():
    def made(split):
        noise = np.random.default_rng(0).normal(size=(len(split), 3))
        features = np.float32(
            noise + np.stack([split.labels, split.attributes, 0 * split.labels], 1)
        )
        others = {"up": (noise[:, 2] + np.sin(np.arange(len(split))) > 0) * 1}
        return features, dataclasses.replace(
            split, other_labels=others, sources=np.arange(len(split))
        )

    (features, train), (held_out, test) = made(TRAIN), made(split([60] * 4))
    heads = FreshHeads(features, dataclasses.replace(DATASET, train=train), 1.0, (0,), ["up"])
    rows = np.repeat(np.arange(len(test)), 5)
    once = score_heads(heads, held_out, test, DATASET).biased_head.intervals
    copied = score_heads(heads, held_out[rows], test.take(rows), DATASET).biased_head.intervals
    assert once["cross_up_worst_group_accuracy"]
    for name, ends in once.items():
        assert copied[name] == pytest.approx(ends, abs=1e-5), name


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_large_constant_column_is_switched_off_and_leaves_the_others_alone(dtype):
    small = np.random.default_rng(0).normal(size=1000) * 1e-3
    features = np.stack([small, np.full(1000, 2e6 + 0.1)], axis=1).astype(dtype)
    expected = np.stack([(small - small.mean()) / small.std(), 0 * small], axis=1)
    np.testing.assert_allclose(standardizer(features)(features), expected, atol=1e-5)


def test_the_features_are_used_up_only_on_request_and_then_never_copied():
    train = split([30_000, 2000, 2000, 30_000])
    features = np.random.default_rng(0).standard_normal((len(train), 200), np.float32)
    features[:, :2] += np.stack([train.labels, train.attributes], axis=1)
    dataset, given = dataclasses.replace(DATASET, train=train), features.copy()
    kept = FreshHeads(features, dataset, 1.0, (), with_probes=False)
    np.testing.assert_array_equal(features, given)
    tracemalloc.start()
    used = FreshHeads(features, dataset, 1.0, (), with_probes=False, overwrite=True)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 0.75 * features.nbytes
    np.testing.assert_array_equal(used.linear["biased"].kernel, kept.linear["biased"].kernel)
