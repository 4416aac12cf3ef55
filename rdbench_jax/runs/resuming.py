"""The arguments that give a stored run's config, where a command gives another."""

import contextlib
import dataclasses
import shlex
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from rdbench_jax._core.config_files import STRUCTURE, shipped_configs
from rdbench_jax.configuration.loading import ConfigRequest
from rdbench_jax.configuration.schema import declared
from rdbench_jax.configuration.values import flatten, show
from rdbench_jax.errors import UserError
from rdbench_jax.runs.identity import identity
from rdbench_jax.runs.migrations import completed

# The entries of these lists hold commas themselves.
_SEPARATORS = {"sweep.settings": "; ", "sweep.candidates": "; ", "sweep.benchmark": ","}
_ROUNDS = 6  # of adding flags and building the config again


def _as_typed(name: str, value: Any) -> str:
    return _SEPARATORS[name].join(value) if name in _SEPARATORS else show(value)


def _flags(values: Mapping[str, Any]) -> list[str]:
    return [f"--config.{name}={_as_typed(name, value)}" for name, value in sorted(values.items())]


def _options(structure: Mapping[str, str]) -> str:
    return ",".join(f"{key}={structure[key]}" for key in STRUCTURE if key in structure)


def differences(stored: ConfigDict, config: ConfigDict) -> dict[str, Any]:
    """`stored`'s values, wherever `config` has others that can change a result."""
    own = identity(completed(config.to_dict()))
    return {name: value for name, value in identity(stored).items() if own.get(name) != value}


def _rebuilt(request: ConfigRequest, stored: ConfigDict) -> ConfigRequest:
    """The request, with the fewest options that give the stored recipe, and no flags."""
    request = dataclasses.replace(request, structure={}, leaves={}, stored=stored)
    for key in ("scale", "model", "bias", "method"):  # The scale decides the others' defaults.
        # An option also narrows a sweep to its value, which no flag could then widen.
        is_narrowed = stored.sweep.get(key) == (stored[key],) and request.fields()[f"sweep.{key}"]
        if request.fields()[key] != stored[key] or is_narrowed:
            request = dataclasses.replace(
                request, structure={**request.structure, key: stored[key]}
            )
    return request


def _arguments(
    request: ConfigRequest, stored: ConfigDict, inherited: Mapping[str, Any]
) -> list[str] | None:
    """They are tried before they are offered. None if no flags make this file give `stored`."""
    fields = declared(stored)
    flags = {k: v for k, v in request.leaves.items() if k in fields and fields[k].free}
    # A flag keeps its field out of a random search, even if it repeats the recipe's value.
    fixed = [k for k in request.leaves if stored.sweep.trials and k in fields and fields[k].search]
    flags |= {name: value for name, value in flatten(stored).items() if name in fixed}
    request = _rebuilt(request, stored)
    for _ in range(_ROUNDS):
        typed = {name: _as_typed(name, value) for name, value in flags.items()}
        config = request.with_fields({**inherited, **typed}).build()
        if flatten(config).keys() - flatten(stored).keys():
            return None
        if not (missing := differences(stored, config)):
            shipped = request.path == shipped_configs().get(request.path.stem)
            spec = f"{request.path.stem if shipped else request.path}:{_options(request.structure)}"
            return [f"--config={spec.removesuffix(':')}", *_flags(flags)]
        missing = {k: v for k, v in missing.items() if flatten(config).get(k) != v}
        # A recipe may follow the data's flags, and a seed narrows a sweep, so those come first.
        flags |= (
            {k: v for k, v in missing.items() if k.startswith("data.")}
            or {k: v for k, v in missing.items() if not k.startswith("sweep.")}
            or missing
        )
    return None


def whole_command(
    request: ConfigRequest, stored: ConfigDict, inherited: Mapping[str, Any], folder: object
) -> str | None:
    """The command that goes on with the run in `folder`, if the request's config file can."""
    arguments = None
    if stored.data.name == request.fields()["data.name"]:
        with contextlib.suppress(UserError):
            arguments = _arguments(request, stored, inherited)
    start = "python", "-m", "rdbench_jax.main"
    return shlex.join([*start, *arguments, f"--workdir={folder}"]) if arguments else None


def advice(stored: ConfigDict, config: ConfigDict) -> str:
    """What to change in a command whose config file is unknown."""
    if stored.data.name != config.data.name:
        return f"That run needs a config of the data set {stored.data.name}."
    if stored.recipe != config.recipe:
        # Options change the recipe, so which flags are needed too shows only once they are given.
        return f"That run has these options after the config's colon:\n  {_options(stored)}"
    missing = differences(stored, config)
    if not missing or missing.keys() - flatten(config).keys():
        return "That run was made by a config file with other fields."
    return f"To resume that run, add:\n  {shlex.join(_flags(missing))}"
