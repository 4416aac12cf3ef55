"""Debiasing methods and the modifiers that compose with them.

To add one, copy `logit_adjust.py`. Each file's `METHODS` and `MODIFIERS` are found by themselves.
"""

from collections.abc import Iterator

from ml_collections import ConfigDict

from rdbench_jax._core.fields import as_field
from rdbench_jax._core.registry import check_new_name, discover
from rdbench_jax.data.sampling import SAMPLERS
from rdbench_jax.errors import UserError, unknown
from rdbench_jax.methods.stage import MAIN, Method, Modifier, Refit, Stage, Task

METHODS: dict[str, Method] = discover(__name__, "METHODS")
MODIFIERS: dict[str, Modifier] = discover(__name__, "MODIFIERS")

# A method's name is also that of its config section, so the config's other parts are taken too.
_TAKEN = frozenset(
    [
        *METHODS,
        *MODIFIERS,
        *dir(ConfigDict),
        *("method", "bias", "model", "scale", "recipe", "seed", "data", "backbone", "train"),
        *("augment", "optimizer", "monitor", "stress", "sweep"),
    ]
)


def register_method(name: str, method: Method) -> None:
    """Lets `method=name` run a method of your own. It may be called again.

    Args:
        name: a lower-case word, which also names the method's config section.
        method: how to build it.
    """
    check_new_name("method", name, {*_TAKEN, *MODIFIERS})
    if not isinstance(method, Method):
        raise UserError(f"register_method takes a Method: pass Method(build) for {name}.")
    METHODS[name] = method


def register_modifier(name: str, modifier: Modifier) -> None:
    """Lets `method=BASE+name` change any method. It may be called again.

    Args:
        name: a lower-case word, which also names the modifier's config section.
        modifier: what it does to a method's last stage.
    """
    check_new_name("modifier", name, {*_TAKEN, *METHODS})
    if not isinstance(modifier, Modifier):
        raise UserError(f"register_modifier takes a Modifier: pass Modifier(modify) for {name}.")
    MODIFIERS[name] = modifier


def parse_method(name: str) -> tuple[str, list[str]]:
    """Splits a name such as `lff+did` into its base and its modifiers, in the order they apply."""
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
        if MODIFIERS[modifier].needs_auxiliary and not METHODS[base].has_auxiliary:
            suitable = [
                f"{key}+{modifier}" for key, entry in METHODS.items() if entry.has_auxiliary
            ]
            raise UserError(
                f"{name} makes no sense: +{modifier} changes what an auxiliary model sees, and "
                f"{base} has none. Use {', '.join(suitable)}."
            )
    if METHODS[base].needs_did and not any(MODIFIERS[key].needs_auxiliary for key in modifiers):
        raise UserError(
            f"{name} makes no sense: on whole inputs its auxiliary model would learn the class, "
            f"and leave nothing for the main one. Use {base}+did."
        )
    return base, sorted(modifiers, key=lambda key: (MODIFIERS[key].order, key))


def guesses_groups(name: str) -> bool:
    """Whether the method `name` is given guessed attributes, and never the true ones."""
    return "guess" in name.split("+")[1:]


def idle_sections(name: str) -> set[str]:
    """The methods' and modifiers' config sections that the method `name` never reads."""
    base, modifiers = parse_method(name)
    return {*METHODS, *MODIFIERS} - {base, *METHODS[base].builds_on, *modifiers}


def traced_settings(config: ConfigDict) -> dict[str, float]:
    """The method's fields that are declared `traced`, by dotted name."""
    base, modifiers = parse_method(config.method)
    # A user's method may branch on a field of the one that it builds on.
    shared = METHODS[base].builds_on if base in _TAKEN else ()
    return {
        f"{part}.{key}": config[part][key]
        for part in (base, *shared, *modifiers)
        for key, setting in (METHODS | MODIFIERS)[part].settings.items()
        if as_field(setting).traced
    }


def _faults(last: Stage) -> Iterator[str]:
    earlier, refit = last.earlier(), last.refit
    if refit and not isinstance(refit, Refit):
        yield "Its refit must be a Refit: write refit=Refit(fit), where fit takes (data, rng)."
    if last.steps or last.sampler:
        yield "Its last stage follows train.steps and train.sampler. Unset its own."
    if len({s.name for s in earlier if s.name.isidentifier() and s.steps > 0}) < len(earlier):
        yield "Each earlier stage needs steps, and a one-word name of its own."
    if refit and refit.split not in ("validation", "train", *["held_out"] * bool(last.held_out)):
        yield "A Refit's split is validation, train, or held_out if its stage holds examples out."
    if any(stage.refit or stage.erasure for stage in earlier):
        yield "Only the last stage can refit the head, or erase."
    if last.erasure and not refit:
        yield "An erasure needs a refit, since the old head read what was erased."
    heir = last
    while refit and refit.split == "held_out" and heir.starts_from and heir.previous:
        if (heir := heir.previous).held_out < last.held_out:
            yield f"It refits on examples that the stage {heir.name} trained on. Set its held_out."
    for stage in last.stages():
        if stage.sampler and stage.sampler not in SAMPLERS:
            yield f"A stage's sampler is one of {', '.join(SAMPLERS)}."
        sources = stage.previous.views if stage.previous else {}
        if stage.previous and not (stage.guide or stage.starts_from):
            yield "A stage has a previous one but no guide, and doesn't start from it either."
        if not (
            {*stage.starts_from} <= {*stage.views} and {*stage.starts_from.values()} <= {*sources}
        ):
            yield "starts_from maps a stage's own networks to those of the previous stage."
        if not 0 <= stage.held_out < 1:
            yield "held_out is a share, at least 0 and below 1."


def _check_stages(name: str, last: Stage) -> None:
    if not isinstance(last, Stage) or MAIN not in last.views:
        raise UserError(f"{name} must give its last Stage, which trains a MAIN network.")
    if fault := next(_faults(last), None):
        raise UserError(f"The method {name} can't work. {fault}")


def build_method(config: ConfigDict, task: Task) -> Stage:
    """The last stage of the config's method, with its modifiers applied."""
    base, modifiers = parse_method(config.method)
    if guesses_groups(config.method):
        task = task._replace(num_attributes=2, attribute_shape=(2,))
    stage = METHODS[base].build(config, task)
    _check_stages(base, stage)
    for modifier in modifiers:
        only_main = all(set(each.views) == {MAIN} for each in stage.stages())
        if only_main and MODIFIERS[modifier].needs_auxiliary:
            raise UserError(
                f"+{modifier} would change nothing, because every network of {base} is MAIN. Train "
                "its earlier stage's network as AUXILIARY."
            )
        stage = MODIFIERS[modifier].modify(stage, config, task)
        _check_stages(config.method, stage)
    return stage
