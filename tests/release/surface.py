"""Describes the public names, flags and config fields of whichever rdbench_jax is imported."""

import contextlib
import dataclasses
import importlib
import inspect
import io
import re

from rdbench_jax.configuration import load_config

COMMANDS = {
    "main": "rdbench_jax.main",
    "audit": "rdbench_jax.audit",
    "stress": "rdbench_jax.stress",
    "report": "rdbench_jax.report.__main__",
}
_PLAIN = (type(None), bool, int, float, str)


def find(dotted):
    """`module:name.member`."""
    module, _, name = dotted.partition(":")
    found = importlib.import_module(f"rdbench_jax.{module}")
    for part in name.split("."):
        found = getattr(found, part)
    return found


def _default(value):
    if value is inspect.Parameter.empty:
        return "required"
    return repr(value) if isinstance(value, _PLAIN) or value == () else "optional"


def describe(value):
    """A constant's value, or the parameters of something that can be called."""
    if isinstance(value, _PLAIN):
        return {"value": value}
    if not callable(value) or (inspect.isclass(value) and issubclass(value, BaseException)):
        return {}
    parameters = inspect.signature(value).parameters.values()
    description = {
        "parameters": [f"{p.name} {p.kind.name} {_default(p.default)}" for p in parameters]
    }
    if hasattr(value, "_fields"):
        description["fields"] = list(value._fields)
    return description


def members(value):
    """The public methods and properties that a class defines itself."""
    if not inspect.isclass(value):
        return []
    fields = getattr(value, "_fields", ())
    if dataclasses.is_dataclass(value):
        fields = [field.name for field in dataclasses.fields(value)]
    return [name for name in vars(value) if not name.startswith("_") and name not in fields]


def flags(command):
    text = io.StringIO()
    with contextlib.redirect_stdout(text), contextlib.suppress(SystemExit):
        importlib.import_module(COMMANDS[command]).main(["--help"])
    return sorted(set(re.findall(r"--[a-z][a-z-]*", text.getvalue())))


def fields(spec):
    """The type of each field of a config, by dotted name."""

    def walk(section, prefix):
        for name, value in section.items():
            if isinstance(value, dict):
                yield from walk(value, f"{prefix}{name}.")
            else:
                yield f"{prefix}{name}", type(value).__name__

    return dict(walk(load_config(spec).to_dict(), ""))
