"""RWG (Idrissi et al.): ERM on batches in which every group is equally common."""

from ml_collections import ConfigDict

from rdbench_jax.errors import UserError
from rdbench_jax.methods.erm import erm_stage
from rdbench_jax.methods.stage import Method, Stage, Task

_SAMPLER = "group_balanced"


def build(config: ConfigDict, task: Task) -> Stage:
    if config.train.sampler != _SAMPLER:
        raise UserError(
            f"rwg is ERM with the {_SAMPLER} sampler, so train.sampler="
            f"{config.train.sampler} makes no sense. Use method=erm with that sampler."
        )
    return erm_stage(config, task)


METHODS = {"rwg": Method(build, sampler=_SAMPLER, needs_attributes=True)}
