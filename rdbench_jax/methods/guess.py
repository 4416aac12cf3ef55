"""The modifier `+guess`: a method that needs attribute labels gets guessed ones.

It changes no stage. Before training, `metrics.guess_groups` divides each class in two, and the
method is given that data in place of the true one. This is in neither paper.
"""

import math

from ml_collections import ConfigDict

from rdbench_jax._core import ranges
from rdbench_jax._core.fields import Field
from rdbench_jax.methods import did
from rdbench_jax.methods.stage import Modifier, Task, View

_THUMBNAIL_SIZE, _PATCHES_ACROSS = 4, 24


def experts_views(task: Task) -> dict[str, View]:
    """DiD's transforms that leave least of a class. The evidence chooses among them."""
    settings = {"thumbnail_size": _THUMBNAIL_SIZE}
    if task.modality == "image":
        names, side = ["thumbnail", "patch_shuffle"], math.gcd(*task.input_shape[:2])
        sizes = range(1, max(side // _PATCHES_ACROSS, 1) + 1)
        settings["patch_size"] = max(size for size in sizes if side % size == 0)
    elif task.modality == "text":
        names = ["second_text"] if task.has_pairs else ["word_shuffle"]
    else:  # To destroy a table's class, one must know its attribute.
        names = []
    return {
        name: did.transform(ConfigDict({**settings, "transform": name}), task) for name in names
    }


_SETTINGS = {
    "share": Field(
        0.07, "The rare part of each class, under a strong shortcut.", ranges.between(0.001, 0.49)
    ),
    "sample": Field(
        3000,
        "How many photographs or texts are also destroyed, for the experts. With 0 there are none.",
        ranges.between(0, 10**6),
    ),
}
MODIFIERS = {"guess": Modifier(lambda stage, config, task: stage, _SETTINGS, order=200)}
