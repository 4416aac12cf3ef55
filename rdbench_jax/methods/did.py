"""The modifier `+did`: the auxiliary network sees inputs whose target has been destroyed."""

import dataclasses
import functools
import math
from collections.abc import Callable

import jax
import numpy as np
from ml_collections import ConfigDict

from rdbench_jax import destroy
from rdbench_jax._core import ranges
from rdbench_jax._core.fields import Field
from rdbench_jax.errors import UserError
from rdbench_jax.methods.stage import MAIN, Modifier, Stage, Task, View

# Each with the inputs that it suits.
TRANSFORMS = {
    "pixel_shuffle": "image",
    "patch_shuffle": "image",
    "center_occlusion": "image",
    "thumbnail": "image",
    "word_shuffle": "text",
    "second_text": "text",
    "column_shuffle": "table",
}
_THUMBNAIL_SIZE, _PATCHES_ACROSS = 4, 24


def _word_shuffle(task: Task) -> View:
    def view(key: jax.Array, text: jax.Array) -> jax.Array:
        tokens = destroy.word_shuffle(key, text[..., 0], text[..., 2], axis_name=task.axis_name)
        return text.at[..., 0].set(tokens)

    return view


def _column_shuffle(task: Task) -> View:
    if not any(task.suspect_columns) or all(task.suspect_columns):
        raise UserError(
            "+did on a table keeps the suspect columns and shuffles the others, so it needs some "
            "of each. Set --config.data.suspect_columns to some of the inputs, but not all."
        )
    keep = np.array(task.suspect_columns)
    return functools.partial(destroy.column_shuffle, keep=keep, axis_name=task.axis_name)


def transform(settings: ConfigDict, task: Task) -> View:
    """T, from the `did` section of a config."""
    if TRANSFORMS[settings.transform] != task.modality:
        suitable = " or ".join(name for name, kind in TRANSFORMS.items() if kind == task.modality)
        raise UserError(
            f"did.transform={settings.transform} doesn't suit {task.modality} data. Set "
            f"--config.did.transform to {suitable}."
        )
    if settings.transform == "second_text":
        if not task.has_pairs:
            raise UserError("did.transform=second_text needs pairs of texts. Use word_shuffle.")
        return lambda key, text: destroy.second_text(text)
    if task.modality == "text":
        return _word_shuffle(task)
    if task.modality == "table":
        return _column_shuffle(task)
    if settings.transform == "center_occlusion":
        return lambda key, images: destroy.center_occlusion(images, settings.occlusion)
    height, width, _ = task.input_shape
    if settings.transform == "thumbnail":
        if (size := settings.thumbnail_size) >= max(height, width):
            raise UserError(
                f"did.thumbnail_size={size} destroys nothing in images of {height} x {width}. Set "
                "--config.did.thumbnail_size to a few pixels."
            )
        return lambda key, images: destroy.thumbnail(images, size)
    patch_size = 1 if settings.transform == "pixel_shuffle" else settings.patch_size
    if height % patch_size or width % patch_size or patch_size >= max(height, width):
        raise UserError(
            f"did.patch_size={patch_size} doesn't cut images of {height} x {width} into several "
            "whole patches. Set --config.did.patch_size to a smaller divisor of their size."
        )
    return functools.partial(destroy.patch_shuffle, patch_size=patch_size, axis_name=task.axis_name)


def experts_views(task: Task) -> dict[str, View]:
    """The transforms that leave least of a class, by name, for a method that picks among them."""
    settings = {"thumbnail_size": _THUMBNAIL_SIZE}
    if task.modality == "image":
        names, side = ["thumbnail", "patch_shuffle"], math.gcd(*task.input_shape[:2])
        sizes = range(1, max(side // _PATCHES_ACROSS, 1) + 1)
        settings["patch_size"] = max(size for size in sizes if side % size == 0)
    elif task.modality == "text":
        names = ["second_text"] if task.has_pairs else ["word_shuffle"]
    else:  # To destroy a table's class, one must know its attribute.
        names = []
    return {name: transform(ConfigDict({**settings, "transform": name}), task) for name in names}


def modify(stage: Stage, config: ConfigDict, task: Task) -> Stage:
    """Every network but the main one sees T(x), in every stage."""
    return _destroying(stage, transform(config.did, task), task)


def _destroying(stage: Stage, destroyed: View, task: Task) -> Stage:
    intact = {MAIN, *stage.intact}
    return dataclasses.replace(
        stage,
        views={name: view if name in intact else destroyed for name, view in stage.views.items()},
        previous=stage.previous and _destroying(stage.previous, destroyed, task),
        # The columns that DiD keeps in a table are the attribute.
        knows_attributes=stage.knows_attributes or task.modality == "table",
    )


def _with(name: str) -> Callable[[ConfigDict], bool]:
    return lambda config: config.did.transform == name


_SETTINGS = {
    "transform": Field(
        "pixel_shuffle", "What destroys the class and keeps the bias.", ranges.one_of(*TRANSFORMS)
    ),
    "patch_size": Field(
        8, "A patch's side in pixels.", ranges.POSITIVE, read_if=_with("patch_shuffle")
    ),
    "thumbnail_size": Field(
        4, "The side in pixels that images shrink to.", ranges.POSITIVE, read_if=_with("thumbnail")
    ),
    "occlusion": Field(
        0.5,
        "The hidden box's side, as a share of the image's.",
        ranges.UP_TO_ONE,
        read_if=_with("center_occlusion"),
    ),
}
MODIFIERS = {"did": Modifier(modify, _SETTINGS, needs_auxiliary=True, order=0)}
