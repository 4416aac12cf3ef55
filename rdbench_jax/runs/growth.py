"""The ways in which a command may differ from what its folder holds, and still go on there."""

import copy
import dataclasses

from ml_collections import ConfigDict

from rdbench_jax.configuration.loading import ConfigRequest
from rdbench_jax.configuration.schema import override
from rdbench_jax.configuration.sweeps import AXES, BUDGET_FIELDS, is_sweep
from rdbench_jax.configuration.values import unflatten
from rdbench_jax.errors import UserError
from rdbench_jax.runs.folder import Folder
from rdbench_jax.runs.provenance import Digests

_LISTS = (*AXES, *BUDGET_FIELDS, "settings")


def length_field(config: ConfigDict) -> str:
    return "epochs" if config.train.epochs else "steps"


def at_stored_length(config: ConfigDict, stored: ConfigDict | None) -> ConfigDict:
    """`config` itself, unless the stored run is shorter."""
    unit = length_field(config)
    if not stored or not 0 < stored.train[unit] < config.train[unit]:
        return config
    shorter = copy.deepcopy(config)
    shorter.train[unit] = stored.train[unit]
    return shorter


def _with_stored_axes(request: ConfigRequest, config: ConfigDict, stored: ConfigDict) -> ConfigDict:
    """An option such as `method=erm` narrows a sweep, and brings that method's recipe with it."""
    axes = {
        axis: stored[axis]
        for axis in AXES
        if config[axis] != stored[axis] and (config.sweep[axis] or stored.sweep[axis])
    }
    if not axes:
        return copy.deepcopy(config)
    seed = axes.pop("seed", config.seed)
    try:
        fields = dataclasses.replace(request, structure={**request.structure, **axes}).fields()
    except UserError:  # This config file can't make the stored sweep.
        return copy.deepcopy(config)
    rebuilt = unflatten(fields).lock()
    override(rebuilt, {k: v for k, v in request.leaves.items() if k in fields} | {"seed": seed})
    rebuilt.sweep.update(config.sweep)
    return rebuilt


def _before_growth(request: ConfigRequest, stored: ConfigDict | None) -> ConfigDict:
    """The request's config, cut back to the stored lists and length."""
    config = request.build()
    if not stored or is_sweep(stored) != is_sweep(config):
        return config
    if not is_sweep(config):
        return at_stored_length(config, stored)
    config = _with_stored_axes(request, config, stored)
    # Tuning may begin or end, but a second rule or set of draws would be a hidden budget.
    stays_tuned = stored.sweep.tuning_seed and config.sweep.tuning_seed
    how = () if stays_tuned else ("rule", "search_seed")
    # With a first benchmark, every run's folder would need another name.
    where = ("benchmark",) if stored.sweep.benchmark and config.sweep.benchmark else ()
    config.sweep.update({name: stored.sweep[name] for name in (*_LISTS, *how, *where)})
    # Each run checks its own length.
    config.train.update(steps=stored.train.steps, epochs=stored.train.epochs)
    return config


def check_growth(folder: Folder, request: ConfigRequest, digests: Digests | None = None) -> None:
    """Refuses a folder whose run or sweep can't become the request's. It changes nothing."""
    stored = folder.owner()
    try:
        folder.check_owner(_before_growth(request, stored), request, digests or Digests())
    except UserError:
        if folder.owner() == stored:
            raise
        check_growth(folder, request, digests)  # Another shard has just made the sweep grow.
