"""BiasEnsemble (Lee et al.): the biased network learns only from examples that look aligned.

Several networks train briefly on GCE, each on its own batches. An example is kept if enough of them
give its class a probability above a threshold. Then LfF (`bel`) or DisEnt (`bed`) runs from fresh
networks, with the biased one's GCE replaced by its mean cross-entropy over the kept examples.
With fewer than ten classes the others still count in part, or the opposite shortcut is learnt.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from ml_collections import ConfigDict

from rdbench_jax import losses
from rdbench_jax._core import ranges, search
from rdbench_jax._core.arrays import divide_or_zero
from rdbench_jax._core.fields import Field
from rdbench_jax.errors import UserError
from rdbench_jax.methods.disent import disent_stage
from rdbench_jax.methods.lff import BiasLoss, gce_exponent, lff_stage
from rdbench_jax.methods.stage import (
    Evaluation,
    Evidence,
    Examples,
    Guide,
    Method,
    Stage,
    Task,
    as_is,
    cross_entropy,
    global_mean,
    stateless,
)
from rdbench_jax.models.classifier import Outputs

# The authors' members train for 1,000 steps, but vote with the weights that they had after 500.
_USUAL_STEPS = 500


def _build(
    name: str,
    last_stage: Callable[[ConfigDict, Task, BiasLoss], Stage],
    config: ConfigDict,
    task: Task,
) -> Stage:
    settings, q = config[name], gce_exponent(config, task)
    if settings.votes > settings.members:
        raise UserError(
            f"{name}.votes={settings.votes} is more than {name}.members={settings.members} can "
            f"give. Lower --config.{name}.votes."
        )
    others_weight = 1 - losses.easy_emphasis(task.num_classes) if settings.soft else 0.0
    members = [f"member{index + 1}" for index in range(settings.members)]

    def members_loss(outputs: Mapping[str, Outputs], state: None, batch: Examples) -> Evaluation:
        values = []
        for turn, member in enumerate(members):
            labels = batch.labels[turn :: len(members)] if settings.own_batches else batch.labels
            values.append(losses.generalized_cross_entropy(outputs[member].logits, labels, q))
        # A sum, so that each member gets the gradient that it would get alone.
        return Evaluation(global_mean(jnp.stack(values).sum(axis=0), task), state, {})

    def guide(train: Evidence, validation: Evidence, rng: np.random.Generator) -> Guide:
        own_class = np.arange(len(train.labels)), train.labels
        p_y = np.stack([scipy.special.softmax(train.logits(m), axis=1)[own_class] for m in members])
        kept = np.sum(p_y > settings.confidence, axis=0) >= settings.votes
        # A biased network that never saw a class would find all of it equally hard.
        unseen = np.setdiff1d(train.labels, train.labels[kept])
        warning = (
            f"BiasEnsemble kept no example of {len(unseen)} of the {task.num_classes} classes, so "
            "the biased network trains on all examples of those. That is usual under a weak or "
            f"sparse bias; otherwise raise {name}.steps or lower {name}.confidence."
        )
        return Guide(kept | np.isin(train.labels, unseen), warning=warning if len(unseen) else "")

    def kept_cross_entropy(logits: jax.Array, batch: Examples) -> jax.Array:
        weights = jnp.where(batch.marks, 1.0, others_weight)
        kept_losses = weights * cross_entropy(logits, batch.labels)
        return divide_or_zero(kept_losses, global_mean(weights, task))

    ensemble = Stage(
        stateless,
        members_loss,
        views=dict.fromkeys(members, as_is),
        name="ensemble",
        steps=settings.steps or min(_USUAL_STEPS, math.ceil(config.train.steps / 2)),
        own_batches=settings.own_batches,
    )
    last = last_stage(config, task, kept_cross_entropy)
    return dataclasses.replace(last, previous=ensemble, guide=guide)


_SETTINGS = {
    "steps": Field(
        0,
        "The ensemble's steps; 0 is 500, or half of train.steps if that is less.",
        ranges.between(0, 2**31 - 1),
    ),
    "members": Field(5, "The number of networks in the ensemble.", ranges.between(1, 32)),
    "votes": Field(3, "The votes that keep an example.", ranges.POSITIVE),
    "confidence": Field(
        0.99,
        "A member votes for an example if it gives its class more.",
        ranges.BELOW_ONE,
        search=search.Uniform(0.9, 0.999),
    ),
    "own_batches": Field(True, "Each member draws its own batches.", before=False),
    "soft": Field(
        True,
        "With fewer than ten classes, an example that isn't kept weighs (10 - classes) / 9, not 0.",
        before=False,
    ),
}
METHODS = {
    name: Method(
        functools.partial(_build, name, last_stage),
        has_auxiliary=True,
        settings=_SETTINGS,
        builds_on=builds_on,
    )
    for name, last_stage, builds_on in (
        ("bel", lff_stage, ("lff",)),
        ("bed", disent_stage, ("lff", "disent")),
    )
}
