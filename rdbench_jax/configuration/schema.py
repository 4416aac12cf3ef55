"""Refuses a config whose values make no sense, before any work starts."""

from collections.abc import Collection

from ml_collections import ConfigDict

from rdbench_jax._core.ranges import BELOW_ONE, NOT_NEGATIVE, POSITIVE, UP_TO_ONE, Range, between
from rdbench_jax.configuration.base import describe_structure
from rdbench_jax.configuration.values import flatten
from rdbench_jax.data import DATASETS
from rdbench_jax.data.sampling import SAMPLERS
from rdbench_jax.errors import UserError, unknown
from rdbench_jax.evaluation.selection import RULES
from rdbench_jax.methods import METHODS, idle_sections
from rdbench_jax.methods.did import TRANSFORMS
from rdbench_jax.training.optimizers import OPTIMIZERS, SCHEDULES

_CHOICES: dict[str, Collection[str]] = {
    "data.source": ("auto", "files", "tfds"),
    "train.sampler": SAMPLERS,
    "train.selection": RULES,
    "train.dtype": ("float32", "bfloat16"),
    "optimizer.name": OPTIMIZERS,
    "optimizer.schedule": SCHEDULES,
    "did.transform": TRANSFORMS,
}

_RANGES: dict[str, Range] = {
    "seed": between(0, 2**31 - 1),
    "data.image_size": between(8, 1024),
    "backbone.frozen": NOT_NEGATIVE,
    "backbone.bottleneck": between(0, 4096),
    "backbone.bottleneck_gain": POSITIVE,
    "train.steps": between(1, 2**31 - 1),
    "train.batch_size": between(1, 2**16),
    "train.eval_batch_size": between(1, 2**16),
    "train.steps_per_dispatch": between(1, 1000),
    "train.parallel_seeds": between(1, 1000),
    "data.memory_limit_mb": NOT_NEGATIVE,
    "train.log_every": POSITIVE,
    "train.eval_every": POSITIVE,
    "train.checkpoint_every": POSITIVE,
    "augment.shift": between(0, 1024),
    "optimizer.learning_rate": POSITIVE,
    "optimizer.weight_decay": NOT_NEGATIVE,
    "optimizer.momentum": BELOW_ONE,
    "group_dro.step_size": NOT_NEGATIVE,
    "group_dro.adjustment": NOT_NEGATIVE,
    "lff.q": UP_TO_ONE,
    "lff.decay": BELOW_ONE,
    "did.patch_size": POSITIVE,
    "did.occlusion": UP_TO_ONE,
    "bfr.weight": NOT_NEGATIVE,
    "bfr.alignment_weight": NOT_NEGATIVE,
    "bfr.separation_weight": NOT_NEGATIVE,
    "bfr.covariance_weight": NOT_NEGATIVE,
    "bfr.kernel_weight": NOT_NEGATIVE,
    "bfr.collapse_weight": NOT_NEGATIVE,
    "stress.strengths": Range(
        "whole percentages from 0 to 400", lambda values: set(values) <= set(range(401))
    ),
    "bfr.running_decay": BELOW_ONE,
    "stress.inverse_l2": POSITIVE,
}


def unused_fields(config: ConfigDict) -> set[str]:
    """The fields that this run's method, transform and optimiser never read."""
    idle = idle_sections(config.method)
    read = {
        "did.patch_size": config.did.transform == "patch_shuffle",
        "did.occlusion": config.did.transform == "center_occlusion",
        "backbone.bottleneck_gain": config.backbone.bottleneck != 0,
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
    own = {name: method.ranges for name, method in METHODS.items()}
    own["data"] = DATASETS[config.data.name].ranges
    ranges = _RANGES | {f"{part}.{k}": v for part, fields in own.items() for k, v in fields.items()}
    for name, value in flatten(config).items():
        if name in _CHOICES and value not in _CHOICES[name]:
            raise unknown(name, value, _CHOICES[name])
        if name in ranges and not ranges[name].allows(value):
            raise UserError(
                f"{name} must be {ranges[name].description}, not {value}. Set --config.{name}."
            )
