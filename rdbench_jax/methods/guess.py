"""The modifier `+guess`: a method that needs attribute labels gets guessed ones.

It changes no stage. Before training, `metrics.guess_groups` divides each class in two, and the
method is given that data in place of the true one. This is in neither paper.
"""

from rdbench_jax._core import ranges
from rdbench_jax._core.fields import Field
from rdbench_jax.methods.stage import Modifier

_SETTINGS = {
    "share": Field(
        0.07, "The rare part of each class, under a strong shortcut.", ranges.between(0.001, 0.49)
    ),
    "decay_factor": Field(
        1.0,
        "What multiplies the weight decay if rare groups are found, so that they aren't memorised.",
        ranges.POSITIVE,
    ),
    "sample": Field(
        3000,
        "How many photographs or texts are also destroyed, for the experts. With 0 there are none.",
        ranges.between(0, 10**6),
    ),
}
MODIFIERS = {"guess": Modifier(lambda stage, config, task: stage, _SETTINGS, order=200)}
