"""The memory that the full recipes' steps need on a GPU: python -m benchmarks.memory [NAME ...].

JAX's CUDA plugin compiles each step for an A100, which needn't be present. Install it with
pip install "jax[cuda12]". The data is random and has the real shapes; the weights are downloaded.
"""

import argparse
import functools
import sys
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from ml_collections import ConfigDict

from benchmarks.accelerator_step import step_arguments, without_cpu_forms
from benchmarks.our_loop import photographs, texts
from rdbench_jax._platform.devices import AXIS
from rdbench_jax.configuration import load_config
from rdbench_jax.errors import UserError
from rdbench_jax.methods.networks import Networks
from rdbench_jax.training.step import Step, build_steps

_A100 = """
platform_name: "CUDA"
device_description_str: "A100"
dnn_version_info { major: 9 minor: 10 }
gpu_device_info {
  cuda_compute_capability { major: 8 }
  core_count: 108  fpus_per_core: 64  clock_rate_ghz: 1.41
  device_memory_size: 85899345920  memory_bandwidth: 2039000000000  l2_cache_size: 41943040
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  registers_per_block_limit: 65536  registers_per_core_limit: 65536
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 166912
  shared_memory_per_core: 167936
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
}
"""
# Choosing among kernels means timing them on the device, and Triton's need such a choice.
_WITHOUT_TUNING = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}


class _Shape(NamedTuple):
    classes: int = 2
    values: int = 2
    side: int = 0  # of images whose size the config doesn't state


# The other full recipes have the network, method and batch of one of these, or train an MLP.
RECIPES = {
    "cifar10c_did": _Shape(10, 10, side=32),
    "celeba_bfr": _Shape(),
    "celeba_did": _Shape(),
    "bar_did": _Shape(6),
    "custom": _Shape(),
    "urbancars_bfr": _Shape(values=4),
    "waterbirds_did": _Shape(),
    "watermark_bfr": _Shape(1000),
    "civilcomments_did": _Shape(),
    "multinli_did": _Shape(3),
}


def _absent_gpu() -> Mesh:
    try:
        gpu = topologies.get_topology_desc("a100", "cuda", target_config=_A100, topology="1x1x1")
    except NotImplementedError:
        sys.exit('This needs JAX\'s CUDA plugin. Install it with: pip install "jax[cuda12]"')
    return Mesh(np.array(gpu.devices), (AXIS,))


def _on_one_device(step: Step, states: Any, shard: Any) -> Any:
    return step.dispatch(states, jax.tree.map(lambda array: array[0], shard))


def needed_bytes(config: ConfigDict, shape: _Shape, mesh: Mesh) -> int:
    """Of the most demanding stage: its weights, optimiser, batch and temporary arrays."""
    if config.model in ("bert", "distilbert"):
        dataset = texts(config.data.max_tokens, shape.classes)
    else:
        dataset = photographs(shape.side or config.data.image_size, *shape[:2], count=2048)
    specs, sizes = (PartitionSpec(), PartitionSpec(AXIS)), []
    for step in build_steps(config, Networks(config, dataset)):
        dispatch = functools.partial(_on_one_device, step)
        mapped = jax.shard_map(
            dispatch, mesh=mesh, in_specs=specs, out_specs=specs[0], check_vma=False
        )
        shardings = tuple(NamedSharding(mesh, spec) for spec in specs)
        program = jax.jit(mapped, in_shardings=shardings, donate_argnums=0)
        lowered = program.lower(*step_arguments(step, dataset, 1))
        used = lowered.compile(_WITHOUT_TUNING).memory_analysis()
        own = used.argument_size_in_bytes + used.output_size_in_bytes - used.alias_size_in_bytes
        sizes.append(own + used.temp_size_in_bytes)
    return max(sizes)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.memory", description=__doc__)
    parser.add_argument("names", nargs="*", help="configs, such as celeba_bfr:model=resnet50")
    explanation = "changes a config's field, as in train.rematerialize=false"
    parser.add_argument(
        "--set", action="append", default=[], metavar="FIELD=VALUE", help=explanation
    )
    arguments = parser.parse_args()
    if unknown := {name.partition(":")[0] for name in arguments.names} - RECIPES.keys():
        parser.error(f"{min(unknown)} is none of {', '.join(RECIPES)}")
    fields = dict(setting.partition("=")[::2] for setting in arguments.set)
    jax.config.update("jax_platforms", "cpu")
    try:
        configs = {name: load_config(name, fields) for name in arguments.names or RECIPES}
    except UserError as error:
        sys.exit(str(error).replace("--help", "rdbench_jax.main's --help"))
    mesh = _absent_gpu()
    for name, config in configs.items():
        with without_cpu_forms():
            size = needed_bytes(config, RECIPES[name.partition(":")[0]], mesh)
        how = f"{config.method}, {config.model}, batch {config.train.batch_size}"
        print(f"{name} ({how}): {size / 2**30:.1f} GiB", flush=True)


if __name__ == "__main__":
    main()
