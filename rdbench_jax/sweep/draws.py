"""The values that a random search tries."""

import zlib
from collections.abc import Collection
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from rdbench_jax._core.fields import Field
from rdbench_jax._core.search import OneOf
from rdbench_jax.configuration.schema import declared
from rdbench_jax.configuration.values import flatten
from rdbench_jax.errors import UserError
from rdbench_jax.methods import idle_sections

_DIGITS, _ATTEMPTS = 3, 1000


def draw(name: str, field: Field, recipe: Any, search_seed: int, trial: int) -> Any:
    """Its quantile depends on no method and no other field, so all rows share it."""
    assert field.search is not None
    rng = np.random.default_rng([search_seed, trial, zlib.crc32(name.encode())])
    for _ in range(_ATTEMPTS):
        value = field.search.at(rng.random(), recipe)
        if not isinstance(field.search, OneOf):
            value = round(value) if isinstance(recipe, int) else float(f"{value:.{_DIGITS}g}")
        if not field.allowed or field.allowed.allows(value):
            return value
    raise UserError(f"{name} allows none of the values of its search, {field.search}.")


def draw_trials(
    config: ConfigDict, trials: int, search_seed: int, fixed: Collection[str]
) -> list[dict[str, Any]]:
    """The values of each trial. The first has none, and so is the recipe."""
    # Trials on different data couldn't be compared.
    recipe, left_alone = flatten(config), {"data", *idle_sections(config.method)}
    fields = {
        name: field
        for name, field in declared(config).items()
        if field.search and name in recipe.keys() - fixed and name.split(".")[0] not in left_alone
    }
    drawn = (
        {name: draw(name, field, recipe[name], search_seed, k) for name, field in fields.items()}
        for k in range(1, trials)
    )
    return [{}, *drawn]
