"""Automatic Feature Reweighting (Qiu et al.): ERM, then a new head from examples that it held out.

The head minimises sum_i w_i CE_i + pull * |head - ERM's head|^2. The weights sum to 1, and are
proportional to exp(-gamma p_y) under ERM's head, divided by the size of the example's class.
"""

import dataclasses

import numpy as np
import scipy.special
from ml_collections import ConfigDict

from rdbench_jax._core import ranges, search
from rdbench_jax._core.fields import Field
from rdbench_jax.methods.erm import erm_stage
from rdbench_jax.methods.stage import Head, HeadData, Method, Refit, Stage, Task


def build(config: ConfigDict, task: Task) -> Stage:
    settings = config.afr

    def refit(data: HeadData, rng: np.random.Generator) -> Head:
        from scipy.optimize import minimize

        inputs = np.column_stack([data.features, np.ones(len(data.labels))])
        old, targets = np.vstack(data.head), np.eye(task.num_classes)[data.labels]
        p_y = np.sum(targets * scipy.special.softmax(inputs @ old, axis=1), axis=1)
        class_sizes = np.bincount(data.labels)[data.labels]
        weights = scipy.special.softmax(-settings.gamma * p_y - np.log(class_sizes))[:, None]

        def objective(change: np.ndarray) -> tuple[float, np.ndarray]:
            log_p = scipy.special.log_softmax(inputs @ (old + change.reshape(old.shape)), axis=1)
            value = settings.pull * change @ change - np.sum(weights * targets * log_p)
            gradient = inputs.T @ (weights * (np.exp(log_p) - targets))
            return value, gradient.ravel() + 2 * settings.pull * change

        change = minimize(objective, np.zeros(old.size), jac=True, method="L-BFGS-B").x
        new = old + change.reshape(old.shape)
        return Head(new[:-1], new[-1])

    return dataclasses.replace(
        erm_stage(config, task), held_out=settings.held_out, refit=Refit(refit, split="held_out")
    )


_SETTINGS = {
    "gamma": Field(
        2.0,
        "How much more an example weighs if ERM doubts it. With 0 only the classes are balanced.",
        ranges.NOT_NEGATIVE,
        search=search.LogUniform(0.5, 15),
    ),
    "pull": Field(
        1.0,
        "The weight of the squared distance between the new head and ERM's.",
        ranges.POSITIVE,
        search=search.LogUniform(0.1, 3),
    ),
    "held_out": Field(
        0.2,
        "The share of the training examples that is kept for the new head.",
        ranges.between(0.001, 0.9),
    ),
}
METHODS = {"afr": Method(build, settings=_SETTINGS)}
