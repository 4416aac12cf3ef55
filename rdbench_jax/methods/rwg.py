"""RWG (Idrissi et al.): ERM on batches in which every group is equally common."""

from ml_collections import ConfigDict

from rdbench_jax.errors import UserError
from rdbench_jax.methods import erm
from rdbench_jax.methods.stage import Method, Stage, Task


def build(config: ConfigDict, task: Task) -> Stage:
    if config.train.sampler != METHOD.sampler:
        raise UserError(
            f"rwg is ERM with the {METHOD.sampler} sampler, so train.sampler="
            f"{config.train.sampler} makes no sense. Use method=erm with that sampler."
        )
    return erm.build(config, task)


METHOD = Method(build, sampler="group_balanced")
