"""The optax optimiser that a config asks for."""

from collections.abc import Callable, Mapping
from typing import Any

import optax
from ml_collections import ConfigDict

from rdbench_jax._core import ranges, search
from rdbench_jax._core.fields import Field
from rdbench_jax.errors import UserError, unknown

SCHEDULES: dict[str, Callable[[float, int], optax.ScalarOrSchedule]] = {
    "constant": lambda rate, steps: rate,
    "cosine": optax.cosine_decay_schedule,
    "linear": lambda rate, steps: optax.linear_schedule(rate, 0, steps),
}
FIELDS = {
    "optimizer.name": Field("adam", "The optimiser.", ranges.one_of("adam", "adamw", "sgd")),
    "optimizer.learning_rate": Field(
        1e-3, "The rate at the first step.", ranges.POSITIVE, search=search.Around(5)
    ),
    "optimizer.schedule": Field(
        "constant", "Whether the rate stays, or how it falls to 0.", ranges.one_of(*SCHEDULES)
    ),
    "optimizer.weight_decay": Field(
        0.0,
        "On all parameters. adamw decouples it, and the others add it to the gradient.",
        ranges.NOT_NEGATIVE,
        search=search.Around(10),
    ),
    "optimizer.momentum": Field(
        0.9, "That of sgd.", ranges.BELOW_ONE, read_if=lambda config: config.optimizer.name == "sgd"
    ),
}


def changed_settings(settings: ConfigDict, changes: Mapping[str, Any]) -> ConfigDict:
    """The `optimizer` section with a stage's own values."""
    for key, value in changes.items():
        if key not in settings:
            raise unknown("field of a stage's optimizer:", key, settings.keys())
        if (allowed := FIELDS[f"optimizer.{key}"].allowed) and not allowed.allows(value):
            raise UserError(f"A stage's optimizer.{key} must be {allowed.description}.")
    return ConfigDict({**settings.to_dict(), **changes})


def build_optimizer(settings: ConfigDict, steps: int) -> optax.GradientTransformation:
    rate = SCHEDULES[settings.schedule](settings.learning_rate, steps)
    if settings.name == "adamw":
        return optax.adamw(rate, weight_decay=settings.weight_decay)
    optimizer = optax.adam(rate) if settings.name == "adam" else optax.sgd(rate, settings.momentum)
    # Decay joins the gradient, as in PyTorch, for which the published recipes were tuned.
    return optax.chain(optax.add_decayed_weights(settings.weight_decay), optimizer)
