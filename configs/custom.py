"""Any method on your own images, texts, table or features. docs/custom.md has their forms.

    python -m rdbench_jax.main --config=custom:scale=frozen --config.data.path=FOLDER_OR_TABLE
    python -m rdbench_jax.main --config=custom:method=group_dro --config.data.path=FEATURES.npz

The method, the model and the recipe follow the data, and any classifier of yours that is given as
backbone.weights. They are starting points, tuned on none of your data.
"""

import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from rdbench_jax._core.notes import collect_notes
from rdbench_jax.configuration import base_config, parse_options, use_pretrained, use_weight_decay
from rdbench_jax.data.examples import find_layout, read_examples, usual_side
from rdbench_jax.data.features.stream import is_features_file
from rdbench_jax.data.sets import custom
from rdbench_jax.data.tabular.labelling import match_classes
from rdbench_jax.errors import MissingData, UserError
from rdbench_jax.methods import guesses_groups
from rdbench_jax.methods.did import TRANSFORMS
from rdbench_jax.models import BACKBONES
from rdbench_jax.models.bert_sizes import read_sizes
from rdbench_jax.models.preprocessing import read_framing
from rdbench_jax.recipes import (
    default_method,
    frozen_recipe,
    photo_model,
    pretrained_bfr,
    small_photo_recipe,
    small_text_recipe,
    table_recipe,
    text_model,
)
from rdbench_jax.runs.imported import describe_checkpoint

# The fields that a table's header may decide.
_COLUMNS = ("target", "attribute", "split", "filename")


def _start(options: str, model: str) -> ConfigDict:
    return base_config(options, data="custom", method="erm", bias="natural", model=model)


def _images(options: str, side: int, names_weights: bool) -> ConfigDict:
    """`side` is that of the photographs. Frozen, DINOv2 is far better than a ResNet."""
    takes_dino = parse_options(options).get("scale") == "frozen" and not names_weights
    config = _start(options, "vit" if takes_dino else photo_model(options))
    if config.scale == "frozen":
        frozen_recipe(config)
        step = 112 if config.model == "vit" else 32  # Patches of 14 and of 16 both divide 112.
        config.data.image_size = step * round(min(max(side, 96), 224) / step)
    elif config.scale == "small":
        small_photo_recipe(config, steps=200)
        pretrained_bfr(config)
    else:
        use_pretrained(config, torchvision=True)
        config.augment.flip = True
        config.did.update(transform="patch_shuffle", patch_size=32)
        config.train.update(steps=5000, batch_size=64, eval_batch_size=128)
        config.optimizer.update(name="sgd", weight_decay=1e-4, schedule="cosine")
        pretrained_bfr(config)
    return config


def _texts(options: str) -> ConfigDict:
    config = _start(options, text_model(options, full="distilbert"))
    if config.scale == "frozen":
        frozen_recipe(config)
    elif config.scale == "small":
        small_text_recipe(config, steps=100, max_tokens=64)
        config.data.update(max_train=2400, max_validation=500, max_test=1500)
    else:
        config.did.transform = "word_shuffle"
        config.train.update(steps=5000, batch_size=32, eval_batch_size=128)
        config.optimizer.update(
            name="adamw", learning_rate=2e-5, weight_decay=0.01, schedule="linear"
        )
    return config


def _table(options: str) -> ConfigDict:
    config = _start(options, "mlp")
    table_recipe(config, steps=1000 if config.scale == "small" else 5000)
    config.train.compare_with_erm = True
    return config


def _features(options: str) -> ConfigDict:
    config = _start(options, "linear")
    if config.scale == "frozen":
        raise UserError("A features file comes from a frozen model already. Leave scale= out.")
    config.did.transform = "column_shuffle"
    config.train.update(
        steps=400,
        batch_size=128,
        steps_per_dispatch=50,
        log_every=50,
        eval_every=400,
        checkpoint_every=400,
        compare_with_erm=True,
    )
    config.optimizer.update(name="adam", learning_rate=3e-3, schedule="cosine")
    use_weight_decay(config, plain=0.003, balanced=0.1, guessed=0.1)
    config.bfr.update(weight=1000.0, normalize=True, corrected=True)
    config.coral.weight = 30.0  # as at scale=frozen
    config.stress.inverse_l2 = 0.01
    return config


class _Found(NamedTuple):
    """What the data and the weights decide."""

    modality: str
    structure: dict[str, str]
    fields: dict[str, Any]
    side: int = 224  # of the photographs


def _own_preprocessing(weights: str, modality: str) -> dict[str, Any]:
    """The user's own classifier goes on seeing its inputs as it was trained to."""
    if modality == "text":
        return {"data.max_tokens": min(128, read_sizes(weights).positions)}
    framing = read_framing(weights)
    return {"data.image_size": framing.pop("size")} | {f"data.{k}": v for k, v in framing.items()}


@collect_notes()  # Loading the data gives them again.
def _look_at(path: Path, asked: dict[str, Any], given: dict[str, str], weights: str) -> _Found:
    modality, settings, roles = find_layout(path, asked)
    examples = functools.cache(lambda: read_examples(path, asked))
    found = _Found(modality, {}, {f"data.{name}": settings[name] for name in _COLUMNS})
    if "method" not in given:
        found.structure["method"] = default_method(
            bool(settings["word"] or (roles or examples().roles).attributes)
        )
    checkpoint = describe_checkpoint(weights) if weights else None
    if checkpoint and modality in BACKBONES[checkpoint.model].MODALITIES:
        found.structure["model"] = checkpoint.model
        theirs, own = checkpoint.class_names, examples().labels.class_names
        if match_classes(theirs, own) is not None:
            found.fields.update(_own_preprocessing(weights, modality))
            # The repaired model must answer in the original's terms, to take its place.
            if len(theirs) == len(own) and theirs[0] != "LABEL_0":
                found.fields["data.classes"] = tuple(theirs)
    is_sized = modality == "image" and given.get("scale") == "frozen"
    return found._replace(side=usual_side(examples())) if is_sized else found


def _as_stored(stored: ConfigDict) -> _Found:
    is_features = is_features_file(Path(stored.data.path))
    modality = "features" if is_features else TRANSFORMS[stored.did.transform]
    names = (*_COLUMNS, "image_size", "crop", "squash", "resample", "max_tokens", "classes")
    fields = {f"data.{name}": stored.data[name] for name in names}
    return _Found(modality, {"method": stored.method, "model": stored.model}, fields)


def get_config(
    options: str = "", flags: Mapping[str, Any] | None = None, stored: ConfigDict | None = None
) -> ConfigDict:
    """`flags` are the fields that the user gave. They are set later, but say what the data is.

    Where the data is absent, the config that is `stored` in the run's folder says what it was.
    """
    flags = flags or {}
    data = _start(options, "mlp").data.to_dict()
    asked = {name: flags[f"data.{name}"] for name in data if f"data.{name}" in flags}
    data |= asked
    # The run records where a relative path starts, so that it loads from any folder.
    if "data.dir" not in flags:
        is_here = os.path.exists(data["path"])
        data["dir"] = os.getcwd() if is_here else os.environ.get("RDBENCH_DATA_DIR", "")
    weights, given = str(flags.get("backbone.weights", "")), parse_options(options)
    found = _Found("image", {"method": "erm"}, {})
    try:
        found = _look_at(custom.locate(data), asked, given, weights) if data["path"] else found
    except MissingData:
        if not stored or stored.data.get("path") != data["path"]:
            raise
        found = _as_stored(stored)
    options = ",".join(f"{key}={value}" for key, value in (found.structure | given).items())
    images = functools.partial(_images, names_weights=bool(weights), side=found.side)
    recipes = {"image": images, "text": _texts, "table": _table, "features": _features}
    config = recipes[found.modality](options)  # type: ignore[operator]
    if config.scale == "frozen" and config.method in ("group_dro", "group_dro+guess"):
        config.adapter.units = 0  # It gains nothing here, and only a plain head fits transformers.
    # A stored run goes on reading the columns that it found.
    config.update_from_flattened_dict({"data.dir": str(data["dir"]), **found.fields})
    # The steps suit no size of data in particular, so validation says when to stop.
    guesses = guesses_groups(config.method)
    config.train.selection = "val_worst_inferred_group" if guesses else "val_worst_class"
    return config
