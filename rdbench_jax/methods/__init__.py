"""Debiasing methods, one to a file, and the modifiers that compose with them."""

import re
from collections.abc import Callable

from ml_collections import ConfigDict

from rdbench_jax.errors import UserError, unknown
from rdbench_jax.methods import (
    bfr,
    bias_ensemble,
    dfr,
    did,
    disent,
    erm,
    group_dro,
    jtt,
    lff,
    poe,
    rwg,
    subg,
    xrm,
)
from rdbench_jax.methods.stage import MAIN, Method, Stage, Task

METHODS: dict[str, Method] = {
    "erm": erm.METHOD,
    "group_dro": group_dro.METHOD,
    "lff": lff.METHOD,
    "disent": disent.METHOD,
    "bel": bias_ensemble.ON_LFF,
    "bed": bias_ensemble.ON_DISENT,
    "jtt": jtt.METHOD,
    "poe": poe.METHOD,
    "dfr": dfr.METHOD,
    "rwg": rwg.METHOD,
    "subg": subg.METHOD,
    "xrm": xrm.METHOD,
}
MODIFIERS: dict[str, Callable[[Stage, ConfigDict, Task], Stage]] = {
    "did": did.modify,
    "bfr": bfr.modify,
}

# A method's name is also that of its config section, so the config's other parts are taken too.
_TAKEN = frozenset(
    [
        *METHODS,
        *MODIFIERS,
        *("method", "bias", "model", "scale", "recipe", "seed", "data", "backbone", "train"),
        *("augment", "optimizer", "monitor", "stress", "sweep"),
    ]
)


def register_method(name: str, method: Method) -> None:
    """Lets `method=name` run a method of your own. It may be called again."""
    if not re.fullmatch("[a-z][a-z0-9_]*", name):
        raise UserError(
            f"A method's name is a lower-case word such as my_method, and {name!r} isn't one."
        )
    if name in _TAKEN or hasattr(ConfigDict, name):
        raise UserError(f"The name {name!r} is built in. Give your method another.")
    if not isinstance(method, Method):
        raise UserError(f"register_method takes a Method: pass Method(build) for {name}.")
    METHODS[name] = method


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
    if "did" not in modifiers and METHODS[base].needs_did:
        raise UserError(
            f"{name} makes no sense: on whole inputs its auxiliary model would learn the class, "
            f"and leave nothing for the main one. Use {base}+did."
        )
    return base, [modifier for modifier in MODIFIERS if modifier in modifiers]


def idle_sections(name: str) -> set[str]:
    """The methods' and modifiers' config sections that the method `name` never reads."""
    base, modifiers = parse_method(name)
    return {*METHODS, *MODIFIERS} - {base, *METHODS[base].builds_on, *modifiers}


def _check_stages(name: str, last: Stage) -> None:
    if not isinstance(last, Stage) or MAIN not in last.views:
        raise UserError(f"{name}'s build must return its last Stage, which trains a MAIN network.")
    if last.steps or last.sampler:
        raise UserError(
            f"{name}'s last stage follows train.steps and train.sampler. Unset its own."
        )
    earlier = last.earlier()
    names = {stage.name for stage in earlier if stage.name.isidentifier() and stage.steps > 0}
    if len(names) < len(earlier):
        raise UserError(
            f"Each earlier stage of {name} needs steps, and a one-word name of its own."
        )
    if any(stage.previous and not stage.guide for stage in [*earlier, last]):
        raise UserError(
            f"A stage of {name} has a previous one but no guide, so it would learn nothing from it."
        )
    if last.linked and last.refit:
        raise UserError(f"{name} cannot refit a linked head. Leave one of the two out.")


def build_method(config: ConfigDict, task: Task) -> Stage:
    """The last stage of the config's method, with its modifiers applied."""
    base, modifiers = parse_method(config.method)
    stage = METHODS[base].build(config, task)
    _check_stages(base, stage)
    for modifier in modifiers:
        stage = MODIFIERS[modifier](stage, config, task)
    return stage
