"""The modifier `+did`: the auxiliary network sees inputs whose target has been destroyed."""

import dataclasses
import functools

from ml_collections import ConfigDict

from rdbench_jax import destroy
from rdbench_jax.errors import UserError
from rdbench_jax.methods.stage import AUXILIARY, Stage, Task, View

TRANSFORMS = ("pixel_shuffle", "patch_shuffle", "center_occlusion")


def _transform(settings: ConfigDict, task: Task) -> View:
    if settings.transform == "center_occlusion":
        return lambda key, images: destroy.center_occlusion(images, settings.occlusion)
    patch_size = 1 if settings.transform == "pixel_shuffle" else settings.patch_size
    height, width, _ = task.input_shape
    if height % patch_size or width % patch_size or patch_size >= max(height, width):
        raise UserError(
            f"did.patch_size={patch_size} doesn't cut images of {height} x {width} into several "
            "whole patches. Set --config.did.patch_size to a smaller divisor of their size."
        )
    return functools.partial(destroy.patch_shuffle, patch_size=patch_size, axis_name=task.axis_name)


def modify(stage: Stage, config: ConfigDict, task: Task) -> Stage:
    views = {**stage.views, AUXILIARY: _transform(config.did, task)}
    return dataclasses.replace(stage, views=views)
