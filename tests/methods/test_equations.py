"""Each method's defining step, on cases small enough to work by hand."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rdbench_jax.configuration.schema import unused_fields
from rdbench_jax.errors import UserError
from rdbench_jax.methods import build_method, dfr, xrm
from rdbench_jax.methods.stage import Evidence, Examples, Head, HeadData, Task, as_is
from rdbench_jax.models.classifier import Outputs
from tests.tiny_runs import tiny_config

TASK = Task(num_classes=2, num_attributes=2, input_shape=(8, 8, 3), num_features=1, axis_name=None)
TRAIN = Examples(
    indices=np.arange(4),
    labels=np.array([0, 0, 1, 1]),
    attributes=np.array([0, 1, 0, 0]),
    marks=np.array([True, False, True, True]),
)
KEY = np.zeros(2, np.uint32)


def compiled(stage):
    """One program compiles much faster than its operations one by one."""
    return dataclasses.replace(stage, loss=jax.jit(stage.loss))


def build(method, **overrides):
    stage = build_method(tiny_config(f"method={method}", **overrides), TASK)
    return compiled(stage), jax.jit(stage.init)(TRAIN)


def step(stage, state, rows, features=None, **losses):
    """Evaluates a batch in which each network has the given cross-entropies."""
    batch = jax.tree.map(lambda array: array[np.array(rows)], TRAIN)
    features = np.zeros((len(rows), 1)) if features is None else np.array(features)[:, None]
    outputs = {}
    for network, values in losses.items():
        own = np.exp(-np.array(values, float))[:, None]
        outputs[network] = Outputs(
            np.log(np.where(np.eye(2)[batch.labels], own, 1 - own)), features
        )
    return jax.device_get(stage.loss(outputs, state, batch._replace(key=KEY)))


def guide(stage, labels, attributes=None, state=None, **p_y):
    """Runs the guide on two classes, each network giving the true one these probabilities."""

    def logits(network):
        own = np.array(p_y[network])[:, None]
        return np.log(np.where(np.eye(2)[labels], own, 1 - own))

    split = Evidence(np.array(labels), attributes, logits, state=state)
    return stage.guide(split, split, np.random.default_rng(0))


def gce(p, q=0.7 / 9):  # the default for two classes
    return (1 - np.array(p) ** q) / q


def test_erm_is_the_mean_cross_entropy():
    assert step(*build("erm"), [0, 2], main=[1, 2]).loss == pytest.approx(1.5)


def test_group_dro_reweights_before_the_loss_and_leaves_out_empty_groups():
    stage, state = build("group_dro", group_dro__step_size=1.0, group_dro__adjustment=2.0)
    result = step(stage, state, [0, 2, 3], main=[1, 1, 3])
    weights = np.exp([1 + 2, 0 + 2, 2 + 2 / 2**0.5, -np.inf])
    weights /= weights.sum()
    np.testing.assert_allclose(result.state.weights, weights, rtol=1e-5)
    assert result.loss == pytest.approx(weights[0] + 2 * weights[2], rel=1e-5)


@pytest.mark.parametrize("given", [{}, {"q": 0.7}])
def test_lff_weights_by_moving_losses_over_their_class_maxima(given):
    stage, state = build("lff", lff__q=given.get("q", 0.0))
    first = step(stage, state, [0, 1, 2], auxiliary=[1, 4, 2], main=[2, 1, 1])
    # Class 0 has the maxima 4 and 2.
    weights = np.array([0.25 / (0.25 + 1), 1 / (1 + 0.5), 0.5])
    np.testing.assert_allclose(first.diagnostics["weight"], weights, rtol=1e-5)
    expected = np.mean(gce(np.exp([-1, -4, -2]), **given) + weights * [2, 1, 1])
    assert first.loss == pytest.approx(expected, rel=1e-5)

    # Example 0 moves to 1.3 and 1.7, and the 4 of example 1 counts although it isn't in the batch.
    second = step(stage, first.state, [0], auxiliary=[2], main=[1])
    assert second.diagnostics["weight"][0] == pytest.approx(0.325 / (0.325 + 1), rel=1e-5)


def test_lffs_table_ignores_the_order_of_an_example_drawn_twice():
    stage, state = build("lff")
    tables = [step(stage, state, [0, 0], auxiliary=a, main=a).state.table for a in ([1, 2], [2, 1])]
    np.testing.assert_array_equal(*tables)


@pytest.mark.parametrize("transform", ["pixel_shuffle", "patch_shuffle", "center_occlusion"])
def test_did_changes_only_what_the_auxiliary_network_sees(transform):
    views = build("lff+did", did__transform=transform)[0].views
    key, images = jax.random.key(0), jnp.arange(1.0, 193).reshape(1, 8, 8, 3)
    assert (views["main"](key, images) == images).all()
    assert (jax.jit(views["auxiliary"])(key, images) != images).mean() >= 0.25


def test_bfr_adds_its_weighted_term_and_reports_the_classes_it_reached():
    result = step(*build("erm+bfr", bfr__weight=0.5), [0, 1, 2], [1.0, 4.0, 9.0], main=[1, 1, 1])
    assert result.loss == pytest.approx(1 + 0.5 * 3**2)
    assert result.diagnostics["bfr_active"] == 0.5


def test_running_centroids_reach_groups_that_never_share_a_batch():
    stage, state = build("erm+bfr", bfr__weight=1.0, bfr__running_decay=0.9)
    first = step(stage, state, [0], [1.0], main=[1])
    second = step(stage, first.state, [1], [4.0], main=[1])
    assert (first.diagnostics["bfr"], second.diagnostics["bfr"]) == (0, pytest.approx(9))


def test_jtt_repeats_the_errors_and_not_the_successes():
    stage, _ = build("jtt", jtt__upweight=4)
    found = guide(stage, [0, 0, 1, 1], auxiliary=[0.9, 0.4, 0.1, 0.6])
    assert found.marks.tolist() == [False, True, True, False]
    assert (found.repeats.tolist(), found.warning) == ([1, 5, 5, 1], "")
    assert "every training example right" in guide(stage, [0, 1], auxiliary=[0.9, 0.6]).warning


def test_bias_ensemble_keeps_what_three_of_five_are_sure_of():
    stage, _ = build("bel")
    votes = np.array([5, 3, 2, 0, 3, 2])
    members = {f"member{i + 1}": np.where(i < votes, 0.995, 0.985) for i in range(5)}
    found = guide(stage, [0, 0, 0, 0, 1, 1], **members)
    assert (found.marks.tolist(), found.warning) == ([1, 1, 0, 0, 1, 0], "")
    # No example of class 1 has enough votes here, so all of them stay.
    found = guide(stage, [0, 0, 1, 1, 0, 0], **members)
    assert found.marks.tolist() == [1, 1, 1, 1, 1, 0]
    assert "no example of 1 of the 2 classes" in found.warning


def test_the_ensembles_members_each_train_on_gce():
    ensemble = compiled(build("bel", bel__members=2, bel__votes=1)[0].previous)
    # Both rows have the same class, and each member's outputs are for one of them.
    outputs = {
        member: Outputs(np.log([[np.exp(-loss), 1 - np.exp(-loss)]]), None)
        for member, loss in (("member1", 1), ("member2", 3))
    }
    loss = ensemble.loss(outputs, None, jax.tree.map(lambda array: array[:2], TRAIN)).loss
    assert loss == pytest.approx(gce(np.exp([-1, -3])).sum(), rel=1e-5)


def test_bels_biased_network_averages_cross_entropy_over_kept_examples_alone():
    stage, state = build("bel", bel__soft=False)
    weights = np.array([0.25 / (0.25 + 1), 1 / (1 + 0.5), 0.5])
    result = step(stage, state, [0, 1, 2], auxiliary=[1, 4, 2], main=[2, 1, 1])
    assert result.loss == pytest.approx((1 + 2) / 2 + np.mean(weights * [2, 1, 1]), rel=1e-5)
    assert step(stage, state, [1], auxiliary=[4], main=[1]).loss == pytest.approx(0.5)


def test_with_two_classes_bels_biased_network_learns_from_the_other_examples_too():
    result = step(*build("bel"), [0, 1, 2], auxiliary=[1, 4, 2], main=[2, 1, 1])
    biased = result.loss - np.mean(result.diagnostics["weight"] * [2, 1, 1])
    assert biased == pytest.approx(np.average([1, 4, 2], weights=[9, 8, 9]), rel=1e-5)


@pytest.mark.parametrize("method", ["disent", "bed"])
def test_disent_adds_the_losses_on_swapped_bias_features_after_a_fifth(method):
    stage, state = build(method, train__steps=5, bed__soft=False)
    # Example 1 is of class 0 and isn't kept; example 2 is of class 1. Each part gives class 1 odds.
    odds = {
        "main": [1, 3],
        "main_link": [1 / 3, 2],
        "auxiliary": [1 / 4, 9],
        "auxiliary_link": [2, 1],
    }
    outputs = {k: Outputs(jnp.log(jnp.array([[1, a], [1, b]])), None) for k, (a, b) in odds.items()}
    keys = map(jax.random.key, range(9))
    swaps = next(key for key in keys if jax.random.permutation(key, 2)[0] == 1)
    batch = jax.tree.map(lambda array: array[1:3], TRAIN)._replace(key=swaps)

    def bias_loss(p_of_example_1, p_of_example_2):
        if method == "bed":
            return -np.log(p_of_example_2)
        return gce([p_of_example_1, p_of_example_2]).mean()

    # Each example is alone in its class, so W = 1/2.
    plain = -np.log([3 / 4, 6 / 7]).mean() / 2 + bias_loss(2 / 3, 9 / 10)
    # The main head's odds become 1 * 2 and 3 / 3. The bias head's labels move with the features.
    swapped = -np.log([1 / 3, 1 / 2]).mean() / 2 + bias_loss(4 / 5, 18 / 19)
    first = stage.loss(outputs, state, batch)
    assert first.loss == pytest.approx(plain, rel=1e-5)
    assert stage.loss(outputs, first.state, batch).loss == pytest.approx(plain + swapped, rel=1e-5)


def test_poe_multiplies_the_experts_and_trains_the_biased_one_alone():
    stage, state = build("poe+did", poe__strength=1.0)
    batch = jax.tree.map(lambda array: array[:1], TRAIN)

    def loss(logits):
        return stage.loss({k: Outputs(v, None) for k, v in logits.items()}, state, batch).loss

    logits = {"main": jnp.log(jnp.array([[0.6, 0.4]])), "auxiliary": jnp.log(jnp.array([[8.0, 2]]))}
    value, gradients = jax.value_and_grad(loss)(logits)
    assert value == pytest.approx(-np.log(0.8) - np.log(0.48 / (0.48 + 0.08)), rel=1e-5)
    np.testing.assert_allclose(gradients["auxiliary"], [[-0.2, 0.2]], rtol=1e-5)


def test_poe_at_strength_zero_gives_the_main_network_erms_loss():
    result = step(*build("poe+did", poe__strength=0.0), [0, 1], main=[1, 2], auxiliary=[0.1, 0.3])
    assert result.loss == pytest.approx(0.2 + 1.5, rel=1e-5)


def test_poe_can_leave_the_class_prior_to_the_main_network():
    # With the two examples, the classes count as drawn 3 and 1 times: just what the expert says.
    expert = -np.log([0.75, 0.75])
    result = step(
        *build("poe+did", poe__strength=1.0, poe__keep_class_prior=True),
        [0, 1],
        main=[1, 2],
        auxiliary=expert,
    )
    assert result.loss == pytest.approx(expert[0] + 1.5, rel=1e-5)


def chosen_strength(labels, misses, **overrides):
    """`misses` has the validation rows that each of the strengths 0, 1 and 2 gets wrong."""
    settings = {"poe__candidates": "2,0,1"} | overrides
    stage = build_method(tiny_config("method=poe+did", **settings), TASK)
    rows = np.arange(len(labels))
    p_y = {f"candidate{i + 1}": 0.9 - 0.8 * np.isin(rows, each) for i, each in enumerate(misses)}
    (strength,) = set(guide(stage, labels, **p_y).marks)
    return strength


def test_poe_takes_the_best_strength_only_if_it_beats_erm_by_a_standard_error():
    labels, erm = [0] * 100, range(12)
    # Winning 5 rows and losing 3 is 2 +- 2.8 points better. Winning 2 and losing none is 2 +- 1.4.
    assert chosen_strength(labels, [erm, range(5, 15), erm]) == 0
    assert chosen_strength(labels, [erm, range(10), range(11)]) == 1
    assert chosen_strength(labels, [erm, range(10), range(9)]) == 2
    assert chosen_strength(labels, [erm, erm, erm]) == 0


def test_poe_weighs_the_classes_equally_in_its_choice_unless_it_keeps_their_prior():
    labels, misses = [0] * 90 + [1] * 10, [range(92, 100), range(20), range(90)]
    assert chosen_strength(labels, misses) == 1
    assert chosen_strength(labels, misses, poe__keep_class_prior=True) == 0


def test_poes_candidates_see_whole_inputs_and_the_main_network_trains_at_the_choice():
    stage, state = build("poe+did", poe__candidates="0,2")
    whole = {name for name, view in stage.previous.views.items() if view is as_is}
    assert whole == {"candidate1", "candidate2"}
    # The first row's mark, which is the chosen strength, is 1.
    own, expert = -np.log([0.6, 0.6]), -np.log([0.8, 0.8])
    squared = -np.log(0.6 * 0.64 / (0.6 * 0.64 + 0.4 * 0.04))
    both = step(stage.previous, state, [0, 1], candidate1=own, candidate2=own, auxiliary=expert)
    assert both.loss == pytest.approx(expert[0] + own[0] + squared, rel=1e-5)
    last = step(stage, state, [0, 1], main=own, auxiliary=expert)
    assert last.loss == pytest.approx(expert[0] - np.log(0.48 / 0.56), rel=1e-5)


def test_erase_can_also_remove_the_direction_in_which_groups_differ_in_spread():
    labels, attributes = np.divmod(np.arange(4000) % 4, 2)
    # The attribute moves the first feature and stretches the second. The third is the widest.
    features = np.random.default_rng(0).normal(0, [1, 1, 4, 1, 1], (4000, 5))
    features[:, 1] *= 1 + 2 * attributes
    for group in range(4):
        features[group::4] -= features[group::4].mean(axis=0)
    features[:, 0] += 3 * attributes
    config = tiny_config("method=erm+erase", erase__covariance_directions=1)
    erasure = build_method(config, TASK._replace(num_features=5)).erasure
    basis = erasure.fit(HeadData(features, labels, attributes, None))
    assert basis.shape == (erasure.rank, 5)
    np.testing.assert_allclose(basis.T @ basis, np.diag([1, 1, 0, 0, 0]), atol=0.1)


@pytest.mark.filterwarnings("error")
def test_erases_calibration_recovers_the_true_odds_from_its_penalised_head():
    rng = np.random.default_rng(0)
    labels, attributes = np.divmod(np.arange(4000) % 4, 2)
    features = rng.normal(size=(4000, 3)) + np.outer(2 * labels - 1, [1, 0, 0])  # log odds of 2 z
    refit = build_method(tiny_config("method=erm+erase"), TASK._replace(num_features=3)).refit
    like = Head(np.zeros((3, 2)), np.zeros(2))
    head = refit.fit(HeadData(features[:400], labels[:400], attributes[:400], like), rng)
    scale = refit.calibrate(HeadData(features[400:], labels[400:], None, head))
    assert head.kernel[0, 1] < 0.2
    assert scale * head.kernel[0, 1] == pytest.approx(2, rel=0.1)


def test_subg_keeps_as_many_of_each_group_as_the_smallest_has():
    groups = np.repeat([0, 1, 3], [9, 2, 5])
    found = guide(build("subg")[0], groups // 2, groups % 2)
    assert np.bincount(groups, found.repeats).tolist() == [2, 2, 0, 2]
    assert "only 6 of 16" in found.warning


def test_dfrs_solver_meets_the_conditions_of_an_l1_optimum():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(100, 20))
    signs = np.sign(inputs[:, 0] - inputs[:, 1] + rng.normal(size=100))
    w = dfr._lasso(inputs, signs, 0.2)
    pull = 0.2 * (signs / (1 + np.exp(signs * (inputs @ w)))) @ inputs
    assert 2 <= np.count_nonzero(w) < 15
    np.testing.assert_allclose(pull[w != 0], np.sign(w[w != 0]), atol=0.02)
    assert np.abs(pull[w == 0]).max() < 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("num_classes", [2, 3])
def test_dfr_drops_the_feature_that_only_the_large_groups_agree_with(num_classes):
    rng = np.random.default_rng(0)
    y, s = np.indices((num_classes, num_classes)).reshape(2, -1)
    y, s = (np.repeat(values, np.where(y == s, 1000, 50)) for values in (y, s))
    one_hot = np.eye(num_classes)
    core = one_hot[y] + rng.normal(0, 0.3, (len(y), num_classes))
    # Far from standardised, and with a dead unit.
    features = np.hstack([50 + core / 100, 10 * one_hot[s], np.zeros((len(y), 1))])
    task = TASK._replace(num_classes=num_classes, num_attributes=num_classes)
    head = build_method(tiny_config("method=dfr", dfr__fits=5), task).refit.fit(
        HeadData(features, y, s, None), rng
    )
    hits = (features @ head.kernel + head.bias).argmax(axis=1) == y
    assert hits[y != s].mean() > 0.94
    assert hits[y == s].mean() > 0.94
    assert np.abs(head.kernel[num_classes:]).max() * 10 < np.abs(head.kernel).max() / 100 / 10


def test_xrms_twins_train_on_their_own_halves_with_balanced_classes():
    twins = compiled(build("xrm")[0].previous)
    state = xrm.State(trains_a=np.array([1, 0, 1, 0], bool), labels=TRAIN.labels)
    result = step(twins, state, [0, 1, 2], twin_a=[1, 9, 5], twin_b=[9, 2, 9])
    assert result.loss == pytest.approx(((1 + 2) / 2 + 5) / 2, rel=1e-5)
    # The held-out twins are all but sure of the other class. The next loss uses the new labels.
    assert result.state.labels.tolist() == [1, 1, 0, 1]
    again = step(twins, result.state, [0], twin_a=[1], twin_b=[9])
    assert again.loss == pytest.approx(-np.log(1 - np.exp(-1)), rel=1e-5)


def test_xrm_flips_in_proportion_to_the_held_out_twins_confidence():
    twins = build_method(tiny_config("method=xrm"), TASK._replace(num_classes=3)).previous
    train = Examples(jnp.arange(4000), jnp.zeros(4000, int), None, key=KEY)
    says = Outputs(jnp.log(jnp.tile(jnp.array([0.2, 0.2, 0.6]), (4000, 1))), None)

    @jax.jit
    def one_step(train):
        return twins.loss({"twin_a": says, "twin_b": says}, twins.init(train), train).state

    state = one_step(train)
    assert state.trains_a.mean() == pytest.approx(0.5, abs=0.03)
    # (0.6 - 1/3) * 3/2 = 0.4
    assert np.bincount(state.labels) / 4000 == pytest.approx([0.6, 0, 0.4], abs=0.03)


def test_xrms_minority_is_what_either_twin_gets_wrong_and_group_dro_runs_on_it():
    stage, state = build("xrm", group_dro__step_size=1.0)
    twins = {"twin_a": [0.9, 0.4, 0.9, 0.9], "twin_b": [0.9, 0.9, 0.4, 0.9]}
    found = guide(stage, TRAIN.labels, state=xrm.State(None, TRAIN.labels), **twins)
    assert found.marks.tolist() == found.validation_marks.tolist() == [False, True, True, False]
    # By TRAIN's marks, not its attributes, the groups are 1, 0, 3 and 3.
    weights = np.exp([2, 1, -np.inf, 3])
    result = step(stage, state, [0, 1, 2], main=[1, 2, 3])
    np.testing.assert_allclose(result.state.weights, weights / weights.sum(), rtol=1e-5)


def test_xrm_takes_the_highest_flip_rate_among_the_pairs_that_divide_every_class():
    stage, _ = build("xrm", backbone__weights="some")
    # The pairs flipped one, two and three labels, but the last gets all of class 1 wrong.
    state = xrm.State(None, np.array([1, 0, 1, 1, 0, 1, 1, 0, 1, 0, 0, 0]))
    pairs = {"": [0.4, 0.9, 0.4, 0.9], "1": [0.9, 0.4, 0.9, 0.4], "2": [0.4, 0.9, 0.4, 0.4]}
    twins = {f"twin_{twin}{pair}": p_y for pair, p_y in pairs.items() for twin in "ab"}
    assert guide(stage, TRAIN.labels, state=state, **twins).marks.tolist() == [0, 1, 0, 1]
    with pytest.raises(UserError, match="found no groups"):
        guide(stage, TRAIN.labels, state=state, **dict.fromkeys(twins, (0.9, 0.4, 0.9, 0.9)))


def test_xrms_pairs_train_at_their_own_rates_and_flip_their_own_labels():
    config = tiny_config("method=xrm", backbone__weights="some", xrm__rate_factors="1,10")
    twins = compiled(build_method(config, TASK).previous)
    state = twins.init(TRAIN._replace(key=KEY))._replace(trains_a=np.ones(4, bool))
    result = step(twins, state, [0], twin_a=[1], twin_b=[1e-6], twin_a1=[2], twin_b1=[20])
    assert result.loss == pytest.approx(1 + 10 * 2, rel=1e-5)
    assert result.state.labels.tolist() == [0, 0, 1, 1, 1, 0, 1, 1]


@pytest.mark.parametrize("method", ["jtt", "bel", "bed"])
def test_did_reaches_the_earlier_stages(method):
    assert set(build(method)[0].previous.views.values()) == {as_is}
    assert as_is not in build(f"{method}+did")[0].previous.views.values()


@pytest.mark.parametrize(
    ("method", "steps", "expected"),
    [("jtt", 4, 1), ("jtt", 3000, 300), ("bel", 4, 2), ("bed", 3000, 500), ("xrm", 1, 1)],
)
def test_an_earlier_stages_length_follows_train_steps_unless_it_is_set(method, steps, expected):
    assert build(method, train__steps=steps)[0].previous.steps == expected
    assert build(method, **{f"{method}__steps": 7})[0].previous.steps == 7


@pytest.mark.parametrize(
    ("method", "overrides", "expected"),
    [
        ("poe", {}, "poe makes no sense.*Use poe.did"),
        ("dfr+did", {}, "dfr.did makes no sense"),
        ("xrm+did", {}, "xrm.did makes no sense"),
        ("rwg", {"train__sampler": "uniform"}, "rwg is ERM with the group_balanced sampler"),
        ("bed", {"bed__votes": 6}, "bed.votes=6 is more than bed.members=5"),
        ("jtt", {"jtt__upweight": -1}, "jtt.upweight must be from 0"),
    ],
)
def test_what_makes_no_sense_is_refused_by_name(method, overrides, expected):
    with pytest.raises(UserError, match=expected):
        build(method, **overrides)


def test_a_method_counts_the_fields_of_those_it_builds_on_as_used():
    unused = unused_fields(tiny_config("method=bed"))
    assert not {"lff.q", "disent.swap_start", "bed.votes"} & unused
    assert {"bel.votes", "jtt.steps", "group_dro.step_size"} < unused


def test_bfr_gives_each_of_two_attributes_its_own_term():
    task = TASK._replace(num_attributes=4, attribute_shape=(2, 2))
    stage = build_method(tiny_config("method=erm+bfr", bfr__weight=1.0), task)
    batch = Examples(jnp.arange(4), jnp.zeros(4, int), jnp.arange(4))
    # The first attribute adds 3 to the feature, and the second 1.
    outputs = {"main": Outputs(jnp.zeros((4, 2)), jnp.array([[0.0], [1.0], [3.0], [4.0]]))}
    assert stage.loss(outputs, stage.init(batch), batch).loss == pytest.approx(np.log(2) + 9 + 1)


def test_bfrs_further_terms_reach_groups_whose_centroids_agree():
    task = TASK._replace(num_classes=1)
    batch = Examples(jnp.arange(4), jnp.zeros(4, int), jnp.array([0, 0, 1, 1]))
    outputs = {"main": Outputs(jnp.zeros((4, 1)), jnp.array([[-1.0], [1.0], [0.0], [0.0]]))}
    weights = {"bfr__covariance_weight": 0.5, "bfr__collapse_weight": 3.0}
    stage = build_method(tiny_config("method=erm+bfr", **weights), task)
    # At a total variance of 1 the groups' are 2 and 0, and all of it lies within the one class.
    assert stage.loss(outputs, stage.init(batch), batch).loss == pytest.approx(0.5 * 4 + 3)


@pytest.mark.parametrize("suspects", [(False, False), (True, True)])
def test_did_on_a_table_needs_columns_to_keep_and_columns_to_shuffle(suspects):
    config = tiny_config("method=lff+did", did__transform="column_shuffle")
    with pytest.raises(UserError, match=r"--config\.data\.suspect_columns"):
        build_method(config, TASK._replace(modality="table", suspect_columns=suspects))
