"""Gathers the fields that a config has, from whatever declares them, and checks their values."""

import textwrap
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from rdbench_jax import data, methods, models
from rdbench_jax._core.config_files import STRUCTURE
from rdbench_jax._core.fields import Field, Fields, section
from rdbench_jax._core.ranges import between
from rdbench_jax.configuration import sweeps, training, values
from rdbench_jax.errors import UserError, unknown
from rdbench_jax.evaluation import inspector, selection, stress_scores
from rdbench_jax.methods import frozen

SCALES = ("full", "small", "frozen")

_GENERAL = {
    "method": Field("", "The method, then any modifiers, as in lff+did."),
    "bias": Field("", "lmlp, hmlp, hmhp or unbiased; for a real data set, also natural."),
    "model": Field("", "The backbone."),
    "scale": Field(
        "full",
        "The recipe: full, small for a two-core CPU, or frozen to run a pretrained backbone once.",
    ),
    "recipe": Field("", "What this config was built for. It is a record, and can't be set."),
    "seed": Field(
        0,
        "Decides the first weights, the batches, all random draws and who carries a bias.",
        between(0, 2**31 - 1),
    ),
}
_OWNERS = (training, selection, inspector, stress_scores, sweeps)


def declared(config: ConfigDict | Mapping[str, Any]) -> Fields:
    """The fields for this data set, bias and model. What isn't registered declares none."""
    fields = _GENERAL | data.fields(config["data"]["name"], config["bias"])
    fields |= models.fields(config["model"])
    if config["scale"] == "frozen":
        fields |= frozen.FIELDS
    for owner in _OWNERS:
        fields |= owner.FIELDS
    for name, entry in (methods.METHODS | methods.MODIFIERS).items():
        fields |= section(name, entry.settings)
    return fields


def override(config: ConfigDict, given: Mapping[str, Any]) -> None:
    """Sets fields by dotted name. A string is read as the type that the field has."""
    current, fields = values.flatten(config), declared(config)
    for name in given.keys() & fields.keys():
        config.update_from_flattened_dict(dict(fields[name].displaces))
    for name, value in given.items():
        values.check_name(name, current)
        if isinstance(value, str):
            own = fields[name].parse if name in fields else None
            value = own(value) if own else values.parse(name, value, current[name])
        config.update_from_flattened_dict({name: value})


def unused_fields(config: ConfigDict) -> set[str]:
    """The fields that this run never reads, given its method and its other settings."""
    try:
        idle = methods.idle_sections(config.method)
    except UserError:  # A stored run's method may be a user's own, whose module isn't loaded.
        idle = methods.MODIFIERS.keys() - config.method.split("+")
    fields = declared(config)
    conditions = {name: field.read_if for name, field in fields.items() if field.read_if}
    return {
        name
        for name in values.flatten(config)
        if name.split(".")[0] in idle or (name in conditions and not conditions[name](config))
    }


def describe_condition(name: str, config: ConfigDict) -> str:
    """For a note on an unused field: its meaning, if other settings decide whether it is read."""
    field = declared(config).get(name)
    return f" Its meaning: {field.meaning}" if field and field.read_if else ""


def describe_structure(data_name: str, structure: Mapping[str, str]) -> str:
    return f"{data_name}:{','.join(f'{key}={structure[key]}' for key in STRUCTURE)}"


def check_config(config: ConfigDict) -> None:
    """Refuses a config whose values make no sense, before any work starts."""
    # Other fields were derived from these, so changing one afterwards would only change a label.
    if config.recipe != (now := describe_structure(config.data.name, config)):
        raise UserError(
            f"This config was built for {config.recipe}, but now says {now}. Choose the data set "
            "with --config=NAME and the others after its colon, or pass them to base_config."
        )
    fields = declared(config)
    for name, value in values.flatten(config).items():
        if name not in fields or not (allowed := fields[name].allowed) or allowed.allows(value):
            continue
        if allowed.choices:
            raise unknown(name, value, allowed.choices)
        raise UserError(f"{name} must be {allowed.description}, not {value}. Set --config.{name}.")
    if bool(config.train.steps) == bool(config.train.epochs):
        raise UserError(
            "train.steps must be 0 if train.epochs is set, and otherwise 1 or more. They are "
            f"{config.train.steps} and {config.train.epochs}."
        )


def describe_fields(config: ConfigDict) -> str:
    """For --help: each field with its value, meaning and range. Those without effect come last."""
    fields, current, unused = declared(config), values.flatten(config), unused_fields(config)

    def entry(name: str) -> str:
        field = fields.get(name, Field(None, ""))
        limits = f" It must be {field.allowed.description}." if field.allowed else ""
        limits += f" A search draws it from {field.search}." if field.search else ""
        text = textwrap.indent(textwrap.fill(f"{field.meaning}{limits}".strip(), 88), " " * 6)
        return f"  --config.{name}={values.show(current[name])}\n{text}".rstrip()

    names = [name for name in fields | current if name in current]
    return "\n".join(
        [
            "fields:",
            *(entry(name) for name in names if name not in unused),
            "\nfields without effect under this method and these settings:",
            *(entry(name) for name in names if name in unused),
        ]
    )
