"""The optax optimiser that a config asks for."""

from collections.abc import Callable

import optax
from ml_collections import ConfigDict

SCHEDULES: dict[str, Callable[[float, int], optax.ScalarOrSchedule]] = {
    "constant": lambda rate, steps: rate,
    "cosine": optax.cosine_decay_schedule,
    "linear": lambda rate, steps: optax.linear_schedule(rate, 0, steps),
}
OPTIMIZERS = ("adam", "adamw", "sgd")


def build_optimizer(settings: ConfigDict, steps: int) -> optax.GradientTransformation:
    rate = SCHEDULES[settings.schedule](settings.learning_rate, steps)
    if settings.name == "adamw":
        return optax.adamw(rate, weight_decay=settings.weight_decay)
    optimizer = optax.adam(rate) if settings.name == "adam" else optax.sgd(rate, settings.momentum)
    # Decay joins the gradient, as in PyTorch, for which the published recipes were tuned.
    return optax.chain(optax.add_decayed_weights(settings.weight_decay), optimizer)
