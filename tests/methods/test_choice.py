"""Validation data chooses a method's strength, and ERM is the fallback."""

import numpy as np
import pytest

from rdbench_jax.configuration import load_config
from rdbench_jax.experiment import run_experiment
from tests.tiny_runs import tiny_config

ON_PHOTOGRAPHS_OR_TEXT = ["bar", "celeba", "cifar10c", "civilcomments", "multinli", "waterbirds"]


def trained(folder, method, **fields):
    fields |= {"optimizer__learning_rate": 0.01, "train__steps": 80, "train__checkpoint_every": 80}
    fields |= {"train__eval_every": 80, "bias": "unbiased"}
    results = run_experiment(tiny_config(f"method={method}", **fields), folder / method)
    with np.load(folder / method / "predictions.npz") as stored:
        return results, stored["test_probabilities"]


@pytest.mark.slow
def test_where_the_expert_sees_the_class_the_model_is_erms(tmp_path):
    intact = {"did__transform": "center_occlusion", "did__occlusion": 0.1}
    results, probabilities = trained(tmp_path, "poe+did", poe__candidates="0,3", **intact)
    np.testing.assert_allclose(probabilities, trained(tmp_path, "erm")[1], atol=1e-4)
    assert results["test"]["accuracy"] > 0.6
    assert results["run"]["method"] == "poe+did"
    assert any("chose the strength 0, which is ERM" in note for note in results["notes"])


@pytest.mark.slow
def test_irm_passes_over_a_weight_that_stops_it_learning(tmp_path):
    chosen, _ = trained(tmp_path / "chosen", "irm", irm__candidates="0,10000")
    fixed, _ = trained(tmp_path / "fixed", "irm", irm__weight=10_000.0)
    assert not fixed["stages"]
    assert chosen["test"]["accuracy"] > fixed["test"]["accuracy"] + 0.2


@pytest.mark.parametrize("name", ON_PHOTOGRAPHS_OR_TEXT)
def test_a_small_recipe_can_fall_back_on_erm_and_a_named_method_stays(name):
    config = load_config(f"{name}_did:scale=small")
    assert config.method == "poe+did"
    assert config.poe.choose_strength
    assert 0 in config.poe.candidates
    assert load_config(f"{name}_did:scale=small,method=lff+did").method == "lff+did"
    assert load_config(f"{name}_did").method == "lff+did"
