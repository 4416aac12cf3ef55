"""Debiasing methods, one to a file, and the modifiers that compose with them."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from rdbench_jax.errors import UserError, unknown
from rdbench_jax.methods import bfr, did, erm, group_dro, lff
from rdbench_jax.methods.stage import Stage, Task
from rdbench_jax.ranges import Range


class Method(NamedTuple):
    build: Callable[[ConfigDict, Task], Stage]
    sampler: str = "uniform"  # the default of train.sampler
    has_auxiliary: bool = False
    settings: Mapping[str, Any] = {}  # the config section of the method's name, with its defaults
    ranges: Mapping[str, Range] = {}  # of those fields


METHODS = {
    "erm": Method(erm.build),
    "group_dro": Method(group_dro.build, sampler="group_balanced"),
    "lff": Method(lff.build, has_auxiliary=True),
}
MODIFIERS: dict[str, Callable[[Stage, ConfigDict, Task], Stage]] = {
    "did": did.modify,
    "bfr": bfr.modify,
}


def parse_method(name: str) -> tuple[str, list[str]]:
    """Splits a name such as `lff+did` into its base and its modifiers, in a fixed order."""
    base, *modifiers = (part.strip() for part in name.split("+"))
    if base in MODIFIERS:
        raise UserError(f"{base} modifies another method. Write lff+{base}, for instance.")
    if base not in METHODS:
        raise unknown("method", base, METHODS)
    for modifier in modifiers:
        if modifier not in MODIFIERS:
            raise unknown(f"modifier in {name}:", modifier, MODIFIERS)
        if modifiers.count(modifier) > 1:
            raise UserError(f"The method {name} has +{modifier} twice. Give it once.")
    if "did" in modifiers and not METHODS[base].has_auxiliary:
        suitable = ", ".join(f"{key}+did" for key, entry in METHODS.items() if entry.has_auxiliary)
        raise UserError(
            f"{name} makes no sense: +did changes what an auxiliary model sees, and {base} has "
            f"none. Use {suitable}."
        )
    return base, [modifier for modifier in MODIFIERS if modifier in modifiers]


def build_method(config: ConfigDict, task: Task) -> Stage:
    base, modifiers = parse_method(config.method)
    stage = METHODS[base].build(config, task)
    for modifier in modifiers:
        stage = MODIFIERS[modifier](stage, config, task)
    return stage
