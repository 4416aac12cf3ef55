"""What the shipped configs share. Each function edits a `base_config`, or picks its model."""

from rdbench_jax.configuration.recipes.did import did_method
from rdbench_jax.configuration.recipes.frozen import frozen_recipe
from rdbench_jax.configuration.recipes.photos import (
    full_photo_recipe,
    photo_model,
    pretrained_bfr,
    small_photo_recipe,
)
from rdbench_jax.configuration.recipes.tables import table_recipe
from rdbench_jax.configuration.recipes.texts import full_text_recipe, small_text_recipe, text_model

__all__ = [
    "did_method",
    "frozen_recipe",
    "full_photo_recipe",
    "full_text_recipe",
    "photo_model",
    "pretrained_bfr",
    "small_photo_recipe",
    "small_text_recipe",
    "table_recipe",
    "text_model",
]
