"""The defining steps of the baselines from other papers, by hand or against plain formulas."""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from scipy.special import expit, logsumexp, softmax

from rdbench_jax.errors import UserError
from rdbench_jax.methods import METHODS, build_method
from rdbench_jax.methods.stage import MAIN, Evidence, Examples, Head, HeadData, Task
from rdbench_jax.models.classifier import Outputs
from tests.methods.toy import TOY, toy_config, train_toy
from tests.tiny_runs import tiny_config

# The last attribute value never occurs.
TASK = Task(num_classes=3, num_attributes=4, input_shape=(2,), num_features=2, axis_name=None)
TWO_CLASSES = TASK._replace(num_classes=2)
KEY = np.zeros(2, np.uint32)
RNG = np.random.default_rng(0)
LOGITS, FEATURES = RNG.normal(size=(12, 3)), RNG.normal(size=(12, 2))


def build(method, task=TASK, **settings):
    fields = {f"{method}__{name}": value for name, value in settings.items()}
    return build_method(tiny_config(f"method={method}", **fields), task)


def examples(labels, attributes=None, marks=None):
    arrays = (None if each is None else np.array(each) for each in (labels, attributes, marks))
    return Examples(np.arange(len(labels)), *arrays, key=KEY)


def evaluate(stage, batch, logits, features=None, state=None):
    """The `Evaluation`. Its gradient must be finite."""

    def loss(outputs):
        evaluation = stage.loss({MAIN: outputs}, state, batch)
        return evaluation.loss, evaluation

    outputs = Outputs(np.array(logits, float), np.array(features or logits, float))
    gradients, evaluation = jax.jit(jax.grad(loss, has_aux=True))(outputs)
    assert all(np.isfinite(gradient).all() for gradient in gradients)
    return jax.device_get(evaluation)


def entropies(logits, labels):
    return logsumexp(logits, axis=1) - logits[np.arange(len(labels)), labels]


def test_afr_weighs_by_doubt_and_class_size_and_stays_near_the_old_head():
    # With no features only the bias moves. p_y is 3/4 for class 1 and 1/4 for class 0.
    old = Head(np.zeros((1, 2)), np.array([0, np.log(3)]))
    data = HeadData(np.zeros((3, 1)), np.array([0, 1, 1]), None, old)
    stage = build("afr", TWO_CLASSES, gamma=2.0, pull=0.25)
    new = stage.refit.fit(data, RNG)
    weight_of_class_1 = np.exp(-1.5) / (np.exp(-0.5) + np.exp(-1.5))
    # The biases move by -d and d, at which the loss's slope and the pull's cancel.
    d = scipy.optimize.brentq(lambda d: expit(np.log(3) + 2 * d) - weight_of_class_1 + d / 2, -9, 9)
    np.testing.assert_allclose(new.bias - old.bias, [-d, d], atol=1e-4)
    assert (stage.held_out, stage.refit.split) == (0.2, "held_out")


def test_afrs_head_is_the_minimum_for_several_classes():
    labels, old = np.arange(12) % 5 % 3, Head(LOGITS[:2], LOGITS[2])
    p_y = np.exp(-entropies(FEATURES @ old.kernel + old.bias, labels))
    weights = np.exp(-4 * p_y) / np.bincount(labels)[labels]

    def objective(flat):
        head = flat.reshape(3, 3)
        fit = np.average(entropies(FEATURES @ head[:2] + head[2], labels), weights=weights)
        return fit + 0.2 * np.sum((head - LOGITS[:3]) ** 2)

    new = build("afr", gamma=4.0, pull=0.2).refit.fit(HeadData(FEATURES, labels, None, old), RNG)
    expected = scipy.optimize.minimize(objective, np.zeros(9)).x
    np.testing.assert_allclose(np.vstack(new).ravel(), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("count", "mean_of_class_0"),
    [(3, (1 + 4) / 2), (1, 4)],  # Of one, class 1 would have none, so it keeps its first.
)
def test_self_tunes_on_the_largest_disagreements_with_balanced_classes(count, mean_of_class_0):
    features, labels = np.array([[1.0], [2], [4], [8], [16]]), np.array([0, 0, 0, 1, 1])
    early = np.array([[0, 3], [0, 0.1], [-4, 0], [2, 0], [0, 0]])
    data = HeadData(features, labels, None, Head(np.zeros((1, 2)), np.zeros(2)), early)
    stage = build("self", TWO_CLASSES, examples=count, steps=1, learning_rate=0.1)
    new = stage.refit.fit(data, RNG)
    # Every prediction is 1/2, and each class has half of the weight.
    change = 0.1 * (8 - mean_of_class_0) / 4
    np.testing.assert_allclose(np.vstack(new), [[-change, change], [0, 0]], atol=1e-12)


def test_self_measures_disagreement_from_the_early_prediction():
    # KL(1/2 || 0.999) = 2.8, and KL(0.999 || 1/2) = 0.7. Only the first example moves weight 0.
    sure = np.log(999)
    early, head = np.array([[0, 0], [0, sure]]), Head(np.array([[0, sure], [0, 0]]), np.zeros(2))
    data = HeadData(np.eye(2), np.zeros(2, int), None, head, early)
    new = build("self", TWO_CLASSES, examples=1, steps=1).refit.fit(data, RNG)
    assert (new.kernel != head.kernel).any(axis=1).tolist() == [True, False]


def test_selfs_head_gets_the_early_logits_of_the_rows_that_no_stage_saw(tmp_path, monkeypatch):
    seen, original = [], METHODS["self"]

    def spy(config, task):
        stage = original.build(config, task)
        refit = stage.refit._replace(fit=lambda data, rng: seen.append(data) or data.head)
        return dataclasses.replace(stage, refit=refit)

    monkeypatch.setitem(METHODS, "self", original._replace(build=spy))
    run, _, guide = train_toy(toy_config("method=self"), tmp_path)
    last, (data,) = run.networks.last, seen
    rows = last.previous.held_out_rows(TOY.train, 0)
    assert (last.previous.steps, last.starts_from, rows.sum()) == (3, {MAIN: MAIN}, 26)
    np.testing.assert_array_equal(data.marks, guide.marks[rows])
    np.testing.assert_array_equal(data.labels, TOY.train.labels[rows])
    assert data.attributes is None


def blends(stage, batch, draws):
    """[draws, N, N]: how much of each example is in each blend, and the stage's own draws."""
    keys = jax.random.split(KEY, draws)
    view = jax.vmap(
        lambda key: stage.batch_view(jnp.eye(len(batch.labels)), batch._replace(key=key))
    )
    return jax.device_get(jax.jit(view)(keys))


def test_mixup_blends_a_permutation_by_one_beta_draw_and_the_labels_alike():
    stage, batch = build("mixup", alpha=1.0), examples(np.arange(12) % 3)
    mixed, (partners, shares) = blends(stage, batch, 500)
    assert (np.sort(partners) == np.arange(12)).all()
    assert (shares == shares[:, :1]).all()
    # The larger of u and 1 - u is uniform from 1/2 to 1.
    np.testing.assert_allclose(np.quantile(shares, [0, 0.5, 1]), [0.5, 0.75, 1], atol=0.03)
    soft_labels = mixed[0] @ np.eye(3)[batch.labels]
    expected = -np.sum(soft_labels * np.log(softmax(LOGITS, axis=1))) / 12
    found = evaluate(stage, batch._replace(draw=(partners[0], shares[0])), LOGITS)
    assert found.loss == pytest.approx(expected, rel=1e-5)


def test_mixup_leaves_token_ids_alone_and_blends_what_the_head_reads():
    stage, batch = build("mixup", TASK._replace(modality="text")), examples([0, 1])
    tokens = np.array([[5, 6], [7, 8]])
    assert (jax.jit(stage.batch_view)(tokens, batch)[0] == tokens).all()
    draw = np.array([1, 0]), np.array([0.75, 0.75])
    found = evaluate(stage, batch._replace(draw=draw), [[4, 0], [0, 4]])
    # Both blends have the logits 3 for their own class and 1 for the other.
    assert found.loss == pytest.approx(-0.75 * np.log(expit(2)) - 0.25 * np.log(expit(-2)))


def test_lisa_pairs_within_classes_or_within_values_a_batch_at_a_time():
    batch = examples(labels=[0, 0, 0, 1, 2], attributes=[0, 1, 2, 0, 3])
    mixed, (_, shares) = blends(build("lisa", within_class=0.3), batch, 600)
    takes = (mixed > 0) & ~np.eye(5, dtype=bool)
    within_class = takes[:, 1].any(axis=1)
    assert within_class.mean() == pytest.approx(0.3, abs=0.06)
    pairs = [
        np.argwhere(takes[kind].any(axis=0)).tolist() for kind in (within_class, ~within_class)
    ]
    assert pairs == [[[0, 1], [0, 2], [1, 0], [1, 2], [2, 0], [2, 1]], [[0, 3], [3, 0]]]
    assert (shares[:, 4] == 1).all()
    # The larger of u and 1 - u has the mean 11/16 under Beta(2, 2).
    assert shares[:, 0].mean() == pytest.approx(11 / 16, abs=0.02)


def test_cnc_contrasts_by_the_first_networks_predictions():
    stage = build("cnc", temperature=0.5)
    batch = examples(labels=[0, 0, 1, 2], marks=[[0], [1], [0], [2]])
    features = [[2, 0], [3, 4], [-1, 0], [0, 0]]
    found = evaluate(stage, batch, np.zeros((4, 3)), features)
    # The first has a positive at the cosine 0.6 and a negative at -1. The second has a positive
    # alone, which costs nothing, and the others have none.
    contrast = (np.log(np.exp(1.2) + np.exp(-2)) - 1.2) / 2
    assert found.loss == pytest.approx(0.75 * contrast + 0.25 * np.log(3), rel=1e-5)


def test_cnc_draws_a_classs_errors_as_often_as_its_successes_and_notes_when_there_are_none():
    def guide(predictions):
        split = Evidence(np.array([0, 0, 0, 0, 1, 1]), None, lambda name: np.eye(3)[predictions])
        return build("cnc").guide(split, split, RNG)

    found = guide([0, 0, 0, 2, 1, 1])
    assert (found.repeats.tolist(), found.warning) == ([1, 1, 1, 3, 1, 1], "")
    assert found.marks.ravel().tolist() == [0, 0, 0, 2, 1, 1]
    assert "nothing to contrast" in guide([0, 0, 0, 0, 1, 1]).warning


def test_coral_matches_means_and_covariances_of_the_values_that_have_two_examples():
    values, labels = np.array([0, 0, 0, 0, 1, 1, 1, 2, 2, 2, 2, 3]), np.arange(12) % 3
    stage = build("coral", TASK._replace(num_attributes=5), weight=3.0)
    parts = [FEATURES[values == value] for value in range(3)]
    gaps = [
        np.mean((a.mean(axis=0) - b.mean(axis=0)) ** 2) + np.mean((np.cov(a.T) - np.cov(b.T)) ** 2)
        for a, b in itertools.combinations(parts, 2)
    ]
    found = evaluate(stage, examples(labels, values), LOGITS, (FEATURES + 100).tolist())
    expected = entropies(LOGITS, labels).mean() + 3 * np.mean(gaps)
    assert found.loss == pytest.approx(expected, rel=1e-4)
    assert evaluate(stage, examples(labels, 0 * values), LOGITS).diagnostics["coral"] == 0


@pytest.mark.parametrize(
    ("step", "full", "optimizer", "weight", "divisor"),
    [
        (3, 100, "sgd", 1, 1),
        (4, 100, "sgd", 100, 100),
        (4, 100, "adam", 100, 1),
        (3, 0, "sgd", 0, 1),
    ],
)
def test_irm_multiplies_the_slopes_of_two_halves_and_weighs_them_more_later(
    step, full, optimizer, weight, divisor
):
    values, labels = np.array([0, 1, 0, 0, 1, 0, 2, 0, 1, 1, 0, 0]), np.arange(12) % 3
    rows = [np.flatnonzero(values == value) for value in range(3)]

    def risk(rows, w=1.0):
        return entropies(w * LOGITS[rows], labels[rows]).mean()

    def slope(rows):
        return (risk(rows, 1.001) - risk(rows, 0.999)) / 0.002

    # The third value has one example, and so no two halves.
    penalty = np.mean([slope(each[::2]) * slope(each[1::2]) for each in rows[:2]])
    config = tiny_config("method=irm", irm__weight=float(full), optimizer__name=optimizer)
    found = evaluate(build_method(config, TASK), examples(labels, values), LOGITS, state=step)
    expected = (np.mean([*map(risk, rows)]) + weight * penalty) / divisor
    assert found.loss == pytest.approx(expected, rel=1e-4)
    assert found.state == step + 1


@pytest.mark.parametrize(("share", "expected"), [(0.1, 4), (0.375, (4 + 3 / 2) / 1.5), (1.0, 2.5)])
def test_cvar_dro_is_the_mean_of_the_worst_share(share, expected):
    p_y = np.exp(-np.array([2.0, 4, 1, 3]))
    logits = np.log(np.stack([p_y, 1 - p_y], axis=1))
    found = evaluate(build("cvar_dro", share=share), examples([0] * 4), logits)
    assert found.loss == pytest.approx(expected, rel=1e-5)


def test_logit_adjustment_adds_the_smoothed_prior_of_each_examples_value():
    stage = build("logit_adjust", strength=2.0)
    state = jax.jit(stage.init)(examples(labels=[0, 0, 0, 1, 2], attributes=[0, 0, 0, 0, 1]))
    found = evaluate(stage, examples([0, 1], [0, 1]), np.zeros((2, 3)), state=state)
    # One more in each group gives the counts (4, 2, 1) and (1, 1, 2), which are then squared.
    assert found.loss == pytest.approx(-(np.log(16 / 21) + np.log(1 / 6)) / 2, rel=1e-5)


def test_logit_adjustment_refuses_a_sampler_that_has_balanced_the_groups_already():
    with pytest.raises(UserError, match="twice"):
        build_method(tiny_config("method=logit_adjust", train__sampler="group_balanced"), TASK)
