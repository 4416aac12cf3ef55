"""A full recipe of each kind lowers for GPUs and TPUs, which needs neither."""

import importlib

import jax
import pytest

from benchmarks.accelerator_step import step_arguments, without_cpu_forms
from rdbench_jax._platform import devices
from rdbench_jax.configuration import load_config
from rdbench_jax.data import DatasetCache
from rdbench_jax.methods.networks import Networks
from rdbench_jax.training.step import build_steps
from tests.fake_models import write_tiny_bert

pytestmark = pytest.mark.slow

# Two networks with views, BFR with rematerialisation, text with dropout, and steps in a loop.
RECIPES = ["cifar10c_did", "watermark_bfr", "multinli_did", "adult_did"]
PLATFORMS = ("cuda", "tpu")


@pytest.fixture(scope="module", autouse=True)
def _as_on_an_accelerator():
    with without_cpu_forms():
        yield


def on_generated_data(name, folder):
    """The recipe with random weights. A text model is shallow and narrow, but of its own kind."""
    recipe = load_config(name)
    fake = importlib.import_module(f"tests.data.fakes.{recipe.data.name}")
    fields = {"data.dir": str(folder), **fake.write(folder), "backbone.weights": ""}
    fields |= {
        f"data.{k}": recipe.data[k] for k in ("image_size", "max_tokens") if k in recipe.data
    }
    if recipe.model in ("bert", "distilbert"):
        weights = write_tiny_bert(folder / "model", ["a"], family=recipe.model)
        fields |= {"backbone.weights": weights, "backbone.frozen": recipe.backbone.frozen}
    return load_config(name, fields)


@pytest.mark.parametrize("name", RECIPES)
def test_on_one_device_and_on_several(name, tmp_path):
    config = on_generated_data(name, tmp_path)
    dataset = DatasetCache().load(config)
    for step in build_steps(config, Networks(config, dataset)):
        program = jax.jit(devices.data_parallel(step.dispatch))
        for count in (1, 4):
            arguments = step_arguments(step, dataset, count)
            exported = jax.export.export(program, platforms=PLATFORMS)(*arguments)
            assert (exported.platforms, exported.nr_devices) == (PLATFORMS, count)
            before, after = (
                [(leaf.shape, leaf.dtype) for leaf in leaves]
                for leaves in (jax.tree.leaves(arguments[0]), exported.out_avals[:-1])
            )
            assert after == before
        assert "all_reduce" in exported.mlir_module()
