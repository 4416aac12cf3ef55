"""What a model file may say of its run: everything but where things lie on its machine."""

import json
import os
import re
from typing import Any

from ml_collections import ConfigDict

from rdbench_jax.configuration.values import flatten, unflatten
from rdbench_jax.models.checkpoint import CONFIG, TOKENIZER_CONFIG, is_on_hub
from rdbench_jax.models.origin import Origin

LOCAL_WEIGHTS = "<local weights>"

_PLACES = ("data.dir", "data.path", "data.images", "data.folder")
_WHOLE_PATH = re.compile(r"[/~]|\.\.?/|\w+://")


def _is_path(value: Any) -> bool:
    """For the fields of a user's own parts, which nothing marks as paths."""
    if isinstance(value, tuple):
        return any(map(_is_path, value))
    return isinstance(value, str) and bool(
        _WHOLE_PATH.match(value) or (os.sep in value and os.path.exists(value))
    )


def public_config(config: ConfigDict) -> ConfigDict:
    """The sweep is left out, since its lists may set any field."""
    fields = {
        name: type(value)() if name in _PLACES or _is_path(value) else value
        for name, value in flatten(config).items()
        if not name.startswith("sweep.")
    }
    if (weights := config.backbone.weights) and not is_on_hub(weights):
        fields["backbone.weights"] = LOCAL_WEIGHTS
    return unflatten(fields)


def _without_places(entries: dict[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in entries.items() if not k.endswith(("name_or_path", "_file"))}


def public_origin(origin: Origin) -> Origin:
    """transformers writes into a model's configs where it had loaded that model from."""
    configs = {
        name: json.dumps(json.loads(text, object_hook=_without_places))
        for name, text in origin.files.items()
        if name in (CONFIG, TOKENIZER_CONFIG)
    }
    return origin._replace(files={**origin.files, **configs})
