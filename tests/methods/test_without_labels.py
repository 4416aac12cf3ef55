"""What a method without attribute labels is given, and what it makes of several destructions."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from rdbench_jax.configuration import load_config
from rdbench_jax.data import DatasetCache
from rdbench_jax.methods import build_method
from rdbench_jax.methods.stage import MAIN, Examples, Task
from rdbench_jax.models.classifier import Outputs
from rdbench_jax.training.batches import read_batches
from rdbench_jax.training.step import Step
from tests.methods.toy import TOY, toy_config, toy_run


def test_only_a_run_without_labels_gets_a_validation_split_as_biased_as_training(tmp_path):
    def counts(method, **fields):
        config = toy_config(f"method={method}", train__biased_validation=True)
        config.update_from_flattened_dict(fields)
        dataset = toy_run(
            config, tmp_path, dataclasses.replace(TOY, debiased_validation=True)
        ).taught
        return dataset.counts(dataset.validation).ravel().tolist(), dataset.debiased_validation

    assert counts("jtt") == ([32, 9, 9, 32], False)  # 32 * 14 / 50 = 8.96
    assert counts("dfr") == counts("jtt", **{"sweep.rule": "val_worst_group"}) == ([32] * 4, True)


def test_the_panel_trusts_a_view_only_as_far_as_it_predicts_unseen_examples():
    config = toy_config("method=poe+did", poe__pick_views=True, did__patch_size=4)
    stage = build_method(config, Task(2, 2, (48, 48, 3), 4, None))
    rng = np.random.default_rng(0)
    labels, indices = rng.integers(2, size=4000), np.arange(4000)
    sign = 2 * labels - 1.0
    # The true log-odds of this evidence are twice its value, and it claims four times.
    evidence = 4 * (sign + rng.normal(size=4000))

    def outputs(log_odds):
        return Outputs(jnp.stack([0 * log_odds, log_odds], axis=1), None)

    seen = {MAIN: outputs(0 * sign)}
    batch = Examples(indices, labels, None, key=jax.random.key(0))
    *_, in_a = state = stage.init(batch)
    for half, is_own in (("a", in_a), ("b", ~in_a)):
        seen[f"thumbnail_{half}"] = outputs(evidence)
        memorised = np.where(is_own, 9 * sign, rng.normal(size=4000))
        seen[f"patch_shuffle_{half}"] = outputs(memorised)
    step = jax.jit(lambda state: stage.loss(seen, state, batch))
    for _ in range(200):
        _, state, weights = step(state)
    np.testing.assert_allclose(weights["thumbnail_weight"], 0.5, atol=0.05)
    assert abs(weights["patch_shuffle_weight"]) < 0.1


def test_the_decay_is_strong_only_where_rare_groups_are_guessed(tmp_path):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=3000)

    def decay(rare_share):
        features = rng.normal(size=(3000, 8))
        features[:, :2] += np.stack([2 * labels, 4 * (labels ^ (rng.random(3000) < rare_share))], 1)
        np.savez(tmp_path / "f.npz", features=features, labels=labels)
        config = load_config("custom:method=group_dro+guess", {"data.path": f"{tmp_path}/f.npz"})
        run = toy_run(config, tmp_path / "run", DatasetCache().load(config))
        step = Step(config, run.networks, run.networks.last)
        with read_batches([step], [run], [None], [range(1)]) as batches:
            return float(next(batches)[0].numbers["weight_decay"].max())

    np.testing.assert_allclose([decay(0.05), decay(0.5)], [0.1, 0.003], rtol=1e-5)
