"""A `Portable` as one safetensors file: tensors, and JSON in the header. It holds no code."""

import json
import os
import zlib
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from etils import epath
from flax import traverse_util
from ml_collections import ConfigDict

from rdbench_jax import data, models
from rdbench_jax._platform.devices import AXIS
from rdbench_jax.data.encoders import Encoder, describe_encoder, read_encoder
from rdbench_jax.errors import UserError
from rdbench_jax.methods.frozen import adapter_model
from rdbench_jax.methods.predictor import Joins, Predictor
from rdbench_jax.models import BACKBONES, FEATURE_LAYER
from rdbench_jax.models.adapter import Adapted
from rdbench_jax.models.checkpoint import is_on_hub
from rdbench_jax.models.classifier import Classifier
from rdbench_jax.models.origin import Origin
from rdbench_jax.models.pretrained import pretrained_variables
from rdbench_jax.runs.folder import CONFIG, WEIGHTS_PLACE, Folder
from rdbench_jax.runs.local_paths import LOCAL_WEIGHTS, public_config, public_origin
from rdbench_jax.runs.migrations import completed, describe_old_export
from rdbench_jax.runs.portable import Portable

_FORMAT_VERSION = 1
_LONGEST_HEADER = 100_000_000  # safetensors' own limit
_PARTS = ("config", "classes", "model")
_HOW_TO_EXPORT = "python -m rdbench_jax.export --model=RUN --out=FILE.safetensors"

Tensors = Mapping[str, np.ndarray]


def _checksum(tensors: Tensors, metadata: Mapping[str, str]) -> str:
    checksum = zlib.crc32(ascii([metadata[part] for part in _PARTS]).encode())
    for _, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(tensor.data, checksum)
    return f"{checksum:08x}"


def describe_inputs(model: Portable) -> dict[str, Any] | None:
    """None for a user's own data set, whose code may prepare its inputs in any way."""
    encode = model.encode
    is_known = isinstance(encode, Encoder) and model.config.data.name in data.BUILT_IN
    return describe_encoder(encode) if is_known else None  # type: ignore[arg-type]


def model_bytes(model: Portable, with_backbone: bool = True) -> bytes:
    """Without `with_backbone`, the file keeps only the digest of a frozen one."""
    from safetensors.numpy import save

    config = public_config(model.config)
    description = {
        "format_version": _FORMAT_VERSION,
        "inputs": describe_inputs(model),
        "example": {"shape": model.example.shape, "dtype": model.example.dtype.name},
        "joins": Joins.of(model.predictor.model.backbone)._asdict(),
        "trained_on": model.trained_on,
    }
    if with_backbone:
        description["origin"] = public_origin(model.origin)._asdict()
    else:
        digest = model.origin.digest(model.config.backbone.weights)
        description["backbone"] = {"weights": config.backbone.weights, "digest": digest}
    flat = traverse_util.flatten_dict(dict(model.predictor.variables), sep="/")
    # safetensors writes an array's buffer as it lies in memory.
    tensors = {name: np.array(array, order="C", copy=None) for name, array in flat.items()}
    metadata = {
        "config": config.to_json(),
        "classes": json.dumps(model.class_names),
        "model": json.dumps(description),
    }
    return save(tensors, metadata | {"checksum": _checksum(tensors, metadata)})


def _damaged(path: epath.Path) -> UserError:
    return UserError(
        f"{path} is truncated, damaged or edited. Restore it. A run writes its own again if you "
        "delete its results.json and repeat its command."
    )


def _read(path: epath.Path) -> tuple[Tensors, dict[str, str]]:
    from safetensors import SafetensorError
    from safetensors.numpy import load

    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        header = file.read(length) if length <= _LONGEST_HEADER else b""
    if not header.startswith(b"{"):
        raise UserError(
            f"{path} is no safetensors file. Give a run's folder, or a model that was exported "
            "from one. Pickles (.pt, .bin) are never read."
        )
    try:
        metadata = dict(json.loads(header).get("__metadata__") or {})
        if metadata.keys() >= {"config", "classes"}:
            return load(path.read_bytes()), metadata
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise _damaged(path) from error
    raise UserError(
        f"{path} holds tensors, such as those for PyTorch, but no whole model of rdbench_jax. "
        f"Give the run's folder, or write one with: {_HOW_TO_EXPORT}"
    )


def _find_backbone(
    path: epath.Path, config: ConfigDict, named: Mapping[str, str], given: str
) -> tuple[str, Origin]:
    """The first place that has the frozen backbone which the run was trained on."""
    places = [given] if given else [named["weights"], config.backbone.weights]
    failures: list[UserError] = []
    for weights in dict.fromkeys(places):
        # A relative path that is gone would be taken for an id on the hub.
        if not given and weights != named["weights"] and not os.path.exists(weights):
            continue
        try:
            origin = Origin.of(BACKBONES[config.model], weights, config.backbone.get("pooling", ""))
            if origin.digest(weights) == named["digest"]:
                return weights, origin
            failures.append(UserError(f"{weights} holds other weights than it was trained on."))
        except UserError as error:
            failures.append(error)
    raise UserError(
        f"The run in {path.parent} doesn't hold its frozen backbone. {failures[0]} If that has "
        "moved, give its place as --weights, or as weights= to load_model."
    )


def _build(config: ConfigDict, num_classes: int, origin: Origin, joins: Joins) -> Classifier:
    settings, is_frozen = dict(config.backbone), config.scale == "frozen"
    with origin.unpacked() as folder:
        # A backbone of the user's own may take its sizes from anything at its weights.
        if settings["weights"] and (origin.files or config.model in models.BUILT_IN):
            settings["weights"] = folder
        settings["bottleneck"] *= not is_frozen  # It follows the adapter.
        plain = models.build_model(config.model, num_classes, AXIS, config.train.dtype, **settings)
    if not is_frozen:
        return Classifier(joins.around(plain.backbone), num_classes)
    adapter = joins.around(adapter_model(config, num_classes).backbone)
    return Classifier(Adapted(encoder=plain.backbone, adapter=adapter), num_classes)


def _backbone_tensors(module: Classifier, shapes: Mapping[str, Any], weights: str) -> Tensors:
    trees = {collection: tree[FEATURE_LAYER] for collection, tree in shapes.items()}
    templates = {name: tree["encoder"] for name, tree in trees.items() if "encoder" in tree}
    loaded = pretrained_variables(module.backbone.encoder, weights, templates)
    nested = {collection: {FEATURE_LAYER: {"encoder": tree}} for collection, tree in loaded.items()}
    return traverse_util.flatten_dict(nested, sep="/")


def _assemble(
    path: epath.Path,
    tensors: Tensors,
    metadata: Mapping[str, str],
    weights: str,
    run: Folder | None,
) -> Portable:
    config, class_names = completed(json.loads(metadata["config"])), json.loads(metadata["classes"])
    record: Mapping[str, Any] = {}
    if run:  # Its own config has the paths.
        config, record = run.config() or config, run.read(CONFIG) or {}
    if config.model not in BACKBONES:
        raise UserError(
            f"{path} used the backbone {config.model!r}, which isn't built in. Add --config=FILE "
            "with the config that registers it; in Python, register it first."
        )
    if "model" in metadata:
        description = json.loads(metadata["model"])
    else:
        description = describe_old_export(path, config, tensors)
    if (version := description["format_version"]) > _FORMAT_VERSION:
        raise UserError(f"{path} has the newer format {version}. Upgrade rdbench_jax to read it.")
    if version and metadata["checksum"] != _checksum(tensors, metadata):
        raise _damaged(path)

    if named := description.get("backbone"):
        named["weights"] = record.get(WEIGHTS_PLACE, named["weights"])
        config.backbone.weights, origin = _find_backbone(path, config, named, weights)
    else:
        if record.get("weights_contents") and is_on_hub(config.backbone.weights):
            # A relative path, which doesn't start from here.
            config.backbone.weights = record.get(WEIGHTS_PLACE, LOCAL_WEIGHTS)
        config.backbone.weights = weights or config.backbone.weights
        origin = Origin(**description["origin"])
    module = _build(config, len(class_names), origin, Joins(**description["joins"]))
    example = jax.ShapeDtypeStruct(**description["example"])
    shapes = jax.eval_shape(module.init, jax.random.key(0), example)
    if named:
        tensors = {**tensors, **_backbone_tensors(module, shapes, config.backbone.weights)}
    wanted = traverse_util.flatten_dict(dict(shapes), sep="/")
    if {k: v.shape for k, v in wanted.items()} != {k: v.shape for k, v in tensors.items()}:
        raise UserError(
            f"The tensors in {path} don't fit the model {config.model!r}. If that backbone is your "
            "own, register it as it was in training."
        )
    predictor = Predictor(module, traverse_util.unflatten_dict(dict(tensors), sep="/"))
    encode = read_encoder(description["inputs"]) if description["inputs"] else None
    prepare = encode.prepare if encode else None
    return Portable(
        config,
        tuple(class_names),
        predictor,
        example,
        origin,
        encode,
        prepare,
        description.get("trained_on"),
    )


def read_model(path: epath.Path, weights: str = "", run: Folder | None = None) -> Portable:
    """`weights` is where the pretrained ones are now, and `run` the folder whose model it is."""
    tensors, metadata = _read(path)
    try:
        return _assemble(path, tensors, metadata, weights, run)
    except UserError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise _damaged(path) from error
