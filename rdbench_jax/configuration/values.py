"""A config as a flat table of dotted names, and values for it as typed on a command line."""

import difflib
import re
from collections.abc import Mapping
from typing import Any

from flax import traverse_util
from ml_collections import ConfigDict

from rdbench_jax.errors import UserError

_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_EXPECTED = {bool: "true or false", int: "a whole number", float: "a number"}
_SEED_LISTS = ("sweep.seed", "sweep.tuning_seed")
# The entries of these hold commas themselves.
_SEPARATORS = {
    "sweep.settings": ";",
    "sweep.candidates": ";",
    "sweep.benchmark": r",(?!\s*\w+=)",
}


def flatten(config: ConfigDict | Mapping[str, Any]) -> dict[str, Any]:
    """Dotted names and their values. Lists, which JSON makes of tuples, are tuples again."""
    nested = config.to_dict() if isinstance(config, ConfigDict) else dict(config)
    flat = traverse_util.flatten_dict(nested, sep=".")
    return {name: tuple(v) if isinstance(v, list) else v for name, v in flat.items()}


def unflatten(fields: Mapping[str, Any]) -> ConfigDict:
    return ConfigDict(traverse_util.unflatten_dict(dict(fields), sep="."))


def show(value: Any) -> str:
    """A field's value as it would be typed."""
    if isinstance(value, tuple | list):
        return f"({','.join(map(show, value))})"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _parse(name: str, text: str, like: Any) -> Any:
    if name in _SEPARATORS:
        return tuple(filter(None, map(str.strip, re.split(_SEPARATORS[name], text))))
    if isinstance(like, tuple):
        first = 0 if name in _SEED_LISTS else next(iter(like), "")
        return tuple(_parse(name, item, first) for item in re.findall(r"""[^\s,()\[\]'"]+""", text))
    kind = type(like)
    try:
        return _BOOLEANS[text.lower()] if kind is bool else kind(text)
    except (KeyError, ValueError):
        raise UserError(f"--config.{name} takes {_EXPECTED[kind]}, not {text!r}.") from None


def override(config: ConfigDict, values: Mapping[str, Any]) -> None:
    """Sets fields by dotted name. A string is read as the type that the field has."""
    current = flatten(config)
    for name, value in values.items():
        if name not in current:
            nearest = [known for known in current if known.endswith(f".{name}")]
            nearest = nearest or difflib.get_close_matches(name, current, n=2, cutoff=0.7)
            hint = f" Did you mean {' or '.join(nearest)}?" if nearest else ""
            raise UserError(
                f"Unknown config field {name!r}.{hint} --help lists this config's fields."
            )
        if isinstance(value, str):
            value = _parse(name, value, current[name])
        config.update_from_flattened_dict({name: value})
