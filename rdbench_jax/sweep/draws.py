"""The values that a random search tries."""

import zlib
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from rdbench_jax._core.fields import Field
from rdbench_jax._core.search import OneOf
from rdbench_jax.configuration.schema import declared
from rdbench_jax.configuration.values import flatten
from rdbench_jax.errors import UserError
from rdbench_jax.methods import idle_sections

_DIGITS, _ATTEMPTS, _STRATA = 3, 1000, 5


def _quantiles(name: str, search_seed: int, trial: int) -> Iterator[float]:
    """They depend on no method and no other field, so all rows share them.

    The first is the trial's own, and the others replace it if its value isn't allowed. Each five
    trials visit every fifth of the range once, since a few independent draws often fall together.
    """
    (block, place), field = divmod(trial - 1, _STRATA), zlib.crc32(name.encode())
    stratum = np.random.default_rng([search_seed, field, 0, block]).permutation(_STRATA)[place]
    rng = np.random.default_rng([search_seed, field, 1, trial])
    yield float(stratum + rng.random()) / _STRATA
    yield from rng.random(_ATTEMPTS).tolist()


def draw(name: str, field: Field, recipe: Any, search_seed: int, trial: int) -> Any:
    """The field's value in a trial from 1 on."""
    assert field.search is not None
    for quantile in _quantiles(name, search_seed, trial):
        value = field.search.at(quantile, recipe)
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
