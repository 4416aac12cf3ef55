"""Every config field, with its default. docs/configs.md explains them."""

import os
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from rdbench_jax.configuration.sweeps import OPTIONAL_SWEEP_FIELDS, SWEEP_FIELDS
from rdbench_jax.configuration.values import flatten
from rdbench_jax.data import DATASETS, data_settings
from rdbench_jax.diagnostics.fresh_heads import STRENGTHS
from rdbench_jax.errors import UserError, unknown
from rdbench_jax.methods import METHODS, parse_method
from rdbench_jax.models import BACKBONES, monitored_layers

# A recipe depends on these, so they are settled before it is built.
STRUCTURE = ("method", "bias", "model", "scale")
SCALES = ("full", "small")


def parse_options(options: str) -> dict[str, str]:
    """Reads `key=value,...`, the part of --config after the colon."""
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


def describe_structure(data: str, structure: Mapping[str, str]) -> str:
    return f"{data}:{','.join(f'{key}={structure[key]}' for key in STRUCTURE)}"


def optional_defaults() -> dict[str, dict[str, Any]]:
    """The fields that a stored config may lack, and then counts as having at these values.

    Every new field goes here, with a default that leaves training as it was without the field.
    """
    return {
        "data": {"source": "auto"},
        "augment": {"black_border": False},
        "backbone": {"weights": "", "frozen": 0, "bottleneck": 0, "bottleneck_gain": 1.0},
        "stress": {"cross_targets": (), "strengths": STRENGTHS},
        "bfr": {"covariance_weight": 0.0, "kernel_weight": 0.0, "collapse_weight": 0.0},
        "sweep": OPTIONAL_SWEEP_FIELDS,
        **{name: dict(method.settings) for name, method in METHODS.items() if method.settings},
    }


def absent_fields() -> dict[str, Any]:
    """`optional_defaults` by dotted name, with the fields that only some data sets have."""
    return flatten(optional_defaults()) | {"data.skip_damaged": False}


def base_config(options: str, *, data: str, method: str, bias: str, model: str) -> ConfigDict:
    """The locked config that a recipe starts from.

    Args:
        options: the argument of `get_config`, such as "method=erm,scale=small". It overrides the
            three below.
        data: the data set's name.
        method: the recipe's default.
        bias: the recipe's default.
        model: the recipe's default.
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

    fields = {
        **structure,
        "recipe": describe_structure(data, structure),
        "seed": 0,
        "data": {
            "name": data,
            "dir": os.environ.get("RDBENCH_DATA_DIR", ""),
            **data_settings(data, structure["bias"]),
        },
        "train": {
            "steps": 1000,
            "batch_size": 256,
            "sampler": METHODS[base].sampler,
            "selection": METHODS[base].selection,
            "log_every": 100,
            "eval_every": 500,
            "eval_batch_size": 512,
            "checkpoint_every": 500,
            "dtype": "float32",
            "steps_per_dispatch": 1,
            "parallel_seeds": 1,
        },
        "augment": {"flip": False, "shift": 0},
        "optimizer": {
            "name": "adam",
            "learning_rate": 1e-3,
            "schedule": "constant",
            "weight_decay": 0.0,
            "momentum": 0.9,
        },
        "group_dro": {"step_size": 0.01, "adjustment": 0.0},
        "lff": {"q": 0.7, "decay": 0.7},
        "did": {"transform": "pixel_shuffle", "patch_size": 8, "occlusion": 0.5},
        "bfr": {
            "weight": 1.0,
            "normalize": False,
            "alignment_weight": 0.0,
            "separation_weight": 0.0,
            "running_decay": 0.0,
        },
        "monitor": {"layers": monitored_layers(structure["model"])},
        "stress": {"enabled": True, "inverse_l2": 1.0},
        "sweep": SWEEP_FIELDS,
    }
    config = ConfigDict(fields)
    config.update(optional_defaults())
    # A text model has no vocabulary without its checkpoint.
    if "text" in BACKBONES[config.model].MODALITIES:
        use_pretrained(config)
    return config.lock()


def use_pretrained(config: ConfigDict) -> None:
    """Starts the config's model from its usual pretrained weights, if it has any."""
    config.backbone.weights = BACKBONES[config.model].PRETRAINED
