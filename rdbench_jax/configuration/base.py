"""The config that every recipe starts from, and what recipes need to suit their options."""

from collections.abc import Callable

from ml_collections import ConfigDict

from rdbench_jax._core.config_files import STRUCTURE
from rdbench_jax.configuration.schema import SCALES, declared, describe_structure
from rdbench_jax.configuration.values import unflatten
from rdbench_jax.data import DATASETS
from rdbench_jax.errors import UserError, unknown
from rdbench_jax.methods import METHODS, guesses_groups, parse_method
from rdbench_jax.models import BACKBONES, monitored_layers

_TORCHVISION = {"resnet18": "timm/resnet18.tv_in1k", "resnet50": "timm/resnet50.tv_in1k"}


def parse_options(options: str) -> dict[str, str]:
    """Reads the part of --config after the colon.

    Args:
        options: `key=value,...` for any of method, bias, model and scale.

    Returns:
        The values that were given, in lower case.
    """
    parsed: dict[str, str] = {}
    for option in filter(str.strip, options.lower().split(",")):
        key, equals, value = (part.strip() for part in option.partition("="))
        if not equals or key not in STRUCTURE:
            raise UserError(
                f"Unknown option {option!r} after the colon. It takes key=value for "
                f"{', '.join(STRUCTURE)}. Set other fields with flags, such as --config.seed=1."
            )
        if parsed.setdefault(key, value) != value:
            raise UserError(f"{key} is given as both {parsed[key]} and {value}. Give it once.")
    return parsed


def base_config(options: str, *, data: str, method: str, bias: str, model: str) -> ConfigDict:
    """The config that a recipe starts from.

    Args:
        options: the argument of `get_config`, such as "method=erm,scale=small". It overrides the
            three below.
        data: the data set's name.
        method: the recipe's default.
        bias: the recipe's default.
        model: the recipe's default.

    Returns:
        A locked config with every field at its default.
    """
    structure = {"method": method, "bias": bias, "model": model, "scale": "full"}
    structure |= parse_options(options)
    base, modifiers = parse_method(structure["method"])
    structure["method"] = "+".join([base, *modifiers])
    for kind, name, choices in (
        ("data set", data, DATASETS),
        ("model", structure["model"], BACKBONES),
        ("scale", structure["scale"], SCALES),
    ):
        if name not in choices:
            raise unknown(kind, name, choices)

    fields = declared({**structure, "data": {"name": data}})
    config = unflatten({name: field.default for name, field in fields.items()} | structure)
    config.recipe = describe_structure(data, structure)
    config.train.update(sampler=METHODS[base].sampler, selection=METHODS[base].selection)
    config.monitor.layers = monitored_layers(config.model)
    if config.scale == "frozen":  # Only the adapter's output changes, and it is cheap to watch.
        config.monitor.update(layers=config.monitor.layers[-1:], every=50)
    # A text model takes its vocabulary from its checkpoint, and a ViT its kind and sizes.
    if "text" in BACKBONES[config.model].MODALITIES or BACKBONES[config.model].SIZED_BY_WEIGHTS:
        use_pretrained(config)
    return config.lock()


def by_scale(options: str, **recipes: Callable[[str], ConfigDict]) -> ConfigDict:
    """Builds the recipe that `scale=` asks for.

    Args:
        options: the argument of `get_config`.
        recipes: for each scale, a function of those options. `full` is the default.

    Returns:
        That function's config.
    """
    scale = parse_options(options).get("scale", "full")
    if scale not in recipes:
        raise unknown("scale", scale, recipes)
    return recipes[scale](options)


def use_weight_decay(config: ConfigDict, *, plain: float, balanced: float, guessed: float) -> None:
    """Sets the decay that suits the method. Only a strong one keeps rare groups unmemorised.

    Args:
        config: from `base_config`. It is changed in place.
        plain: the value for a method that leaves the groups as they are.
        balanced: for one that draws every group equally often, or erases their differences.
        guessed: the same, if `+guess` has found the groups.
    """
    needs_more = config.train.sampler == "group_balanced" or "erase" in config.method.split("+")
    config.optimizer.weight_decay = plain
    if needs_more and guesses_groups(config.method):
        config.guess.decay_factor = guessed / plain
    elif needs_more:
        config.optimizer.weight_decay = balanced


def use_pretrained(config: ConfigDict, *, torchvision: bool = False) -> None:
    """Starts the config's model from its usual pretrained weights, if it has any.

    Args:
        config: its `backbone.weights` is set.
        torchvision: a ResNet takes torchvision's weights, on which published rates were tuned.
            Its usual ones, `timm/*.a1_in1k`, are larger and so move less.
    """
    usual = BACKBONES[config.model].PRETRAINED
    config.backbone.weights = _TORCHVISION.get(config.model, usual) if torchvision else usual


def adapt_to_model(config: ConfigDict) -> ConfigDict:
    """Changes what can't hold in a ResNet's small or frozen recipe if `model=` names another kind.

    Args:
        config: it is changed in place. A ResNet's is left as it is.

    Returns:
        That config.
    """
    if not config.backbone.weights:
        config.backbone.frozen = 0
    if config.model == "vit" and "image_size" in config.data:
        config.data.image_size = 112  # the smallest that patches of 14 and of 16 pixels divide
    if config.model == "vit" and config.scale != "frozen":
        config.backbone.frozen = 11  # all but the last two blocks
        config.optimizer.learning_rate = 1e-4
    return config
