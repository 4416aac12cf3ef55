"""Every full recipe's step lowers for GPUs and TPUs, which needs neither."""

import importlib
from pathlib import Path

import jax
import pytest
from rdbench_jax.training.trainer import make_trainers

from benchmarks.accelerator_step import step_arguments, without_cpu_forms
from rdbench_jax._platform import devices
from rdbench_jax.configuration import load_config
from rdbench_jax.configuration.sweeps import is_sweep
from rdbench_jax.data import DatasetCache
from rdbench_jax.methods.networks import Networks
from tests.fake_models import write_tiny_bert
from tests.tiny_runs import ROOT

pytestmark = pytest.mark.slow

NAMES = sorted(Path(path).stem for path in (ROOT / "configs").glob("*.py"))
RECIPES = [name for name in NAMES if not is_sweep(load_config(name))]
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
    if recipe.data.name == "celeba":  # The generated faces are few, and have few columns.
        attribute = recipe.data.attribute.replace("Young", "Bald")
        fields |= {"data.attribute": attribute, "stress.cross_targets": ""}
        name += ":bias=natural"
    if recipe.model in ("bert", "distilbert"):
        weights = write_tiny_bert(folder / "model", ["a"], family=recipe.model)
        fields |= {"backbone.weights": weights, "backbone.frozen": recipe.backbone.frozen}
    return load_config(name, fields)


@pytest.mark.parametrize("name", RECIPES)
def test_on_one_device_and_on_several(name, tmp_path):
    config = on_generated_data(name, tmp_path)
    dataset = DatasetCache().load(config)
    for trainer in make_trainers(config, Networks(config, dataset)):
        program = jax.jit(devices.data_parallel(trainer.dispatch))
        for count in (1, 4):
            arguments = step_arguments(trainer, dataset, count)
            exported = jax.export.export(program, platforms=PLATFORMS)(*arguments)
            assert (exported.platforms, exported.nr_devices) == (PLATFORMS, count)
            before, after = (
                [(leaf.shape, leaf.dtype) for leaf in leaves]
                for leaves in (jax.tree.leaves(arguments[0]), exported.out_avals[:-1])
            )
            assert after == before
        assert "all_reduce" in exported.mlir_module()
