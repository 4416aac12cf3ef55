"""Refuses a config whose values make no sense, before any work starts."""

import math
from collections.abc import Callable, Collection

from ml_collections import ConfigDict

from rdbench_jax.configuration.defaults import describe_structure
from rdbench_jax.configuration.fields import flatten
from rdbench_jax.data.sampling import SAMPLERS
from rdbench_jax.errors import UserError, unknown
from rdbench_jax.methods.did import TRANSFORMS
from rdbench_jax.training.optimizers import OPTIMIZERS, SCHEDULES
from rdbench_jax.training.selection import RULES

_CHOICES: dict[str, Collection[str]] = {
    "train.sampler": SAMPLERS,
    "train.selection": RULES,
    "train.dtype": ("float32", "bfloat16"),
    "optimizer.name": OPTIMIZERS,
    "optimizer.schedule": SCHEDULES,
    "did.transform": TRANSFORMS,
}

_Range = tuple[str, Callable[[float], bool]]
_POSITIVE: _Range = ("above 0", lambda value: 0 < value < math.inf)
_NOT_NEGATIVE: _Range = ("0 or more", lambda value: 0 <= value < math.inf)
_UP_TO_ONE: _Range = ("above 0 and at most 1", lambda value: 0 < value <= 1)
_BELOW_ONE: _Range = ("at least 0 and below 1", lambda value: 0 <= value < 1)


def _between(low: int, high: int) -> _Range:
    return f"from {low} to {high:,}", lambda value: low <= value <= high


_RANGES: dict[str, _Range] = {
    "seed": _between(0, 2**31 - 1),
    "data.image_size": _between(8, 1024),
    "train.steps": _between(1, 2**31 - 1),
    "train.batch_size": _between(1, 2**16),
    "train.eval_batch_size": _between(1, 2**16),
    "train.steps_per_dispatch": _between(1, 1000),
    "train.parallel_seeds": _between(1, 1000),
    "data.memory_limit_mb": _NOT_NEGATIVE,
    "train.log_every": _POSITIVE,
    "train.eval_every": _POSITIVE,
    "train.checkpoint_every": _POSITIVE,
    "augment.shift": _between(0, 1024),
    "optimizer.learning_rate": _POSITIVE,
    "optimizer.weight_decay": _NOT_NEGATIVE,
    "optimizer.momentum": _BELOW_ONE,
    "group_dro.step_size": _NOT_NEGATIVE,
    "group_dro.adjustment": _NOT_NEGATIVE,
    "lff.q": _UP_TO_ONE,
    "lff.decay": _BELOW_ONE,
    "did.patch_size": _POSITIVE,
    "did.occlusion": _UP_TO_ONE,
    "bfr.weight": _NOT_NEGATIVE,
    "bfr.alignment_weight": _NOT_NEGATIVE,
    "bfr.separation_weight": _NOT_NEGATIVE,
    "bfr.running_decay": _BELOW_ONE,
    "stress.inverse_l2": _POSITIVE,
}


def unused_fields(config: ConfigDict) -> set[str]:
    """The fields that this run's method, transform and optimiser never read."""
    parts = config.method.split("+")
    idle = {section for section in ("group_dro", "lff", "did", "bfr") if section not in parts}
    read = {
        "did.patch_size": config.did.transform == "patch_shuffle",
        "did.occlusion": config.did.transform == "center_occlusion",
        "optimizer.momentum": config.optimizer.name == "sgd",
        "stress.inverse_l2": config.stress.enabled,
        "data.correlation": config.data.get("num_biased") != 0,
    }
    return {
        name for name in flatten(config) if name.split(".")[0] in idle or not read.get(name, True)
    }


def check_config(config: ConfigDict) -> None:
    # Other fields were derived from these, so changing one afterwards would only change a label.
    if config.recipe != (now := describe_structure(config.data.name, config)):
        raise UserError(
            f"This config was built for {config.recipe}, but now says {now}. Choose the data set "
            "with --config=NAME and the others after its colon, or pass them to base_config."
        )
    for name, value in flatten(config).items():
        if name in _CHOICES and value not in _CHOICES[name]:
            raise unknown(name, value, _CHOICES[name])
        if name in _RANGES and not _RANGES[name][1](value):
            raise UserError(f"{name} must be {_RANGES[name][0]}, not {value}. Set --config.{name}.")
