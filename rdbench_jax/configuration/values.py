"""A config as a flat table of dotted names, and its values as they are typed on a command line."""

import difflib
import re
from collections.abc import Collection, Mapping
from typing import Any

from flax import traverse_util
from ml_collections import ConfigDict

from rdbench_jax.errors import UserError

_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_EXPECTED = {bool: "true or false", int: "a whole number", float: "a number"}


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


def parse(name: str, text: str, like: Any) -> Any:
    """`text` as a value of the type of `like`. A tuple's items follow its first, or are words."""
    if isinstance(like, tuple):
        items = re.findall(r"""[^\s,()\[\]'"]+""", text)
        return tuple(parse(name, item, next(iter(like), "")) for item in items)
    if (kind := type(like)) not in (str, *_EXPECTED):
        raise UserError(f"--config.{name} can't be set by a flag, since its default is {like!r}.")
    try:
        return _BOOLEANS[text.lower()] if kind is bool else kind(text)
    except (KeyError, ValueError):
        raise UserError(f"--config.{name} takes {_EXPECTED[kind]}, not {text!r}.") from None


def check_name(name: str, known: Collection[str]) -> None:
    if name not in known:
        nearest = [other for other in known if other.endswith(f".{name}")]
        nearest = nearest or difflib.get_close_matches(name, known, n=2, cutoff=0.7)
        hint = f" Did you mean {' or '.join(nearest)}?" if nearest else ""
        raise UserError(f"Unknown config field {name!r}.{hint} --help lists this config's fields.")
