"""What a run says of itself before it trains."""

from rdbench_jax.configuration import load_config
from rdbench_jax.data import DatasetCache
from rdbench_jax.evaluation.description import describe_data
from rdbench_jax.evaluation.summary import format_bias
from rdbench_jax.experiment import announce
from tests.tiny_runs import tiny_config


def announced(bias):
    return format_bias(describe_data(DatasetCache().load(tiny_config(f"bias={bias}"))))


def test_a_sparse_bias_is_announced_with_the_prevalence_of_its_design():
    assert "Biased by design: red -> 0. Their prevalence is 10." in announced("hmlp")
    assert announced("hmhp").endswith("Their prevalence is 100.0%.")
    assert announced("unbiased").endswith("none. Their prevalence is 0.0%.")


def test_a_slow_recipe_is_named_by_its_model(caplog, tmp_path):
    announce(load_config("multinli_did"), tmp_path)
    assert "the full recipe with model=bert takes hours" in caplog.text
