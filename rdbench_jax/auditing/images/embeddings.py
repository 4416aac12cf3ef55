"""Runs pretrained networks over photographs and words, and keeps the results by their contents."""

import functools
import hashlib
from collections.abc import Callable, Generator, Sequence
from typing import Any

import jax
import numpy as np

from rdbench_jax import __version__
from rdbench_jax._platform import devices
from rdbench_jax._platform.devices import in_pieces
from rdbench_jax._platform.feature_store import FeatureStore, complete, content_keys
from rdbench_jax.auditing.report import with_flags
from rdbench_jax.data.images.decoding import Normalization
from rdbench_jax.errors import UserError
from rdbench_jax.models import BACKBONES
from rdbench_jax.models.checkpoint import tensor_files, weights_digest
from rdbench_jax.models.classifier import Backbone
from rdbench_jax.models.pretrained import pretrained_variables
from rdbench_jax.models.siglip_text import SiglipText, tokenize
from rdbench_jax.models.vit_config import read_layout

SIGLIP = SiglipText.PRETRAINED
RESNET = BACKBONES["resnet18"].PRETRAINED

_BATCH = 16  # for each device
_PIECES = 4  # of that size between two steps of the progress bar
_WEIGHTS, _BACKBONE = {"backbone.weights": "--weights"}, {"backbone.weights": "--backbone"}


def check_weights(siglip: str, resnet: str | None, side: int) -> None:
    """Fetches what is missing, so that no fault shows only after minutes of work."""
    with with_flags(_WEIGHTS):
        tokenize(siglip, [""])
        BACKBONES["vit"].pixel_statistics(siglip)
        if side % (patch := read_layout(siglip).patch):
            raise UserError(f"--image-size must be a multiple of {patch}, the model's patch.")
        tensor_files(siglip)
    if resnet is not None:
        with with_flags(_BACKBONE):
            tensor_files(resnet)


def _features(
    backbone: Backbone,
    weights: str,
    inputs: np.ndarray,
    prepare: Callable[[jax.Array], jax.Array],
    title: str,
    unit: str,
) -> np.ndarray:
    @jax.jit
    def encode(variables: Any, batch: jax.Array) -> jax.Array:
        return backbone.apply(variables, prepare(batch), False)  # type: ignore[return-value]

    one = jax.ShapeDtypeStruct((1, *inputs.shape[1:]), inputs.dtype)
    shapes = jax.eval_shape(lambda x: backbone.init(jax.random.key(0), prepare(x), False), one)

    def compute(rows: np.ndarray, stores: list[int]) -> Generator[list[np.ndarray], None, None]:
        variables = devices.replicate(pretrained_variables(backbone, weights, shapes))
        size = _BATCH * _PIECES * jax.local_device_count()
        for batch in np.split(rows, range(size, len(rows), size)):
            features = in_pieces(functools.partial(encode, variables), inputs[batch], _BATCH)
            if not np.isfinite(features).all():
                raise UserError(f"The features of {weights} are not finite. Check those weights.")
            yield [features]

    # The program's text stands for the size, the normalisation and the layers alike.
    program = encode.lower(shapes, one)
    sources = __version__, weights_digest(weights), program.as_text()
    store = FeatureStore(hashlib.sha256(repr(sources).encode()).hexdigest()[:32])
    keys = content_keys(row.tobytes() for row in inputs)
    return complete([store], keys, program.out_info.shape[1], compute, title, unit)[0]


def _image_features(model: str, weights: str, pixels: np.ndarray, title: str) -> np.ndarray:
    kind = BACKBONES[model]
    normalize = Normalization(*kind.pixel_statistics(weights))
    return _features(
        kind.for_weights(weights),
        weights,
        pixels,
        lambda x: normalize({"image": x}),
        title,
        "image",
    )


def unit_length(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def embed_images(weights: str, pixels: np.ndarray) -> np.ndarray:
    """SigLIP's unit vectors [N, D] for uint8 photographs [N, H, W, 3]."""
    with with_flags(_WEIGHTS):
        return unit_length(_image_features("vit", weights, pixels, "describing photographs"))


def embed_texts(weights: str, texts: Sequence[str]) -> np.ndarray:
    """SigLIP's unit vectors [N, D], in the same space as those of `embed_images`."""
    with with_flags(_WEIGHTS):
        tower, tokens = SiglipText.for_weights(weights), tokenize(weights, texts)
        return unit_length(_features(tower, weights, tokens, lambda x: x, "reading words", "word"))


def resnet_features(weights: str, pixels: np.ndarray) -> np.ndarray:
    """A ResNet-18's pooled features [N, 512]."""
    with with_flags(_BACKBONE):
        return _image_features("resnet18", weights, pixels, "features for predictions")
