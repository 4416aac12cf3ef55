"""The optax optimiser that a config and a stage ask for."""

from collections.abc import Callable, Mapping
from typing import Any

import optax
from ml_collections import ConfigDict

from rdbench_jax.configuration.training import FIELDS
from rdbench_jax.errors import UserError, unknown
from rdbench_jax.methods.stage import Stage

SCHEDULES: dict[str, Callable[[float, int], optax.ScalarOrSchedule]] = {
    "constant": lambda rate, steps: rate,
    "cosine": optax.cosine_decay_schedule,
    "linear": lambda rate, steps: optax.linear_schedule(rate, 0, steps),
}


def changed_settings(settings: ConfigDict, changes: Mapping[str, Any]) -> ConfigDict:
    """The `optimizer` section with a stage's own values."""
    for key, value in changes.items():
        if key not in settings:
            raise unknown("field of a stage's optimizer:", key, settings.keys())
        if (allowed := FIELDS[f"optimizer.{key}"].allowed) and not allowed.allows(value):
            raise UserError(f"A stage's optimizer.{key} must be {allowed.description}.")
    return ConfigDict({**settings.to_dict(), **changes})


def build_optimizer(
    settings: ConfigDict, stage: Stage, steps: int, frozen: Any, learning_rate: Any, decay: Any
) -> optax.GradientTransformation:
    """`frozen` is None, or has a bool for each parameter that says whether it stays as it is."""
    rate = SCHEDULES[settings.schedule](learning_rate, steps)
    if settings.name == "adamw":
        optimizer = optax.adamw(rate, weight_decay=decay)
    else:
        plain = optax.adam(rate) if settings.name == "adam" else optax.sgd(rate, settings.momentum)
        # Decay joins the gradient, as in PyTorch, for which the published recipes were tuned.
        optimizer = optax.chain(optax.add_decayed_weights(decay), plain)
    if stage.rate_factor:
        optimizer = optax.chain(optimizer, optax.scale_by_schedule(stage.rate_factor))
    return optimizer if frozen is None else optax.selective_transform(optimizer, freeze_mask=frozen)
