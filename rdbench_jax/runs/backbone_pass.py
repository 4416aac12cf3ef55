"""Runs a frozen backbone over the examples whose features aren't stored yet."""

import functools
import hashlib
import math
import time
from collections.abc import Generator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rdbench_jax import __version__
from rdbench_jax._platform import devices
from rdbench_jax._platform.devices import in_pieces
from rdbench_jax._platform.feature_store import KEY, FeatureStore, complete, content_keys
from rdbench_jax._platform.prefetch import prefetch
from rdbench_jax.data.dataset import Prepare, Split
from rdbench_jax.errors import UserError
from rdbench_jax.methods.frozen import Frozen
from rdbench_jax.methods.stage import View, as_is, unscaled
from rdbench_jax.models.checkpoint import weights_digest
from rdbench_jax.models.classifier import Backbone

_BATCH = 64  # for each device
_ROWS_TO_HASH = 256
_TIMED_ROWS = 32

Stored = Mapping[str, Any]  # a batch of inputs, as a split stores them


def example_digests(split: Split) -> np.ndarray:
    """Of each example's stored input: [N]."""

    def read(position: int) -> np.ndarray:
        rows = np.arange(position * _ROWS_TO_HASH, min((position + 1) * _ROWS_TO_HASH, len(split)))
        arrays = [array for _, array in sorted(split.read(rows).items())]
        contents = (b"".join(array[row].tobytes() for array in arrays) for row in range(len(rows)))
        return content_keys(contents)

    with prefetch(read, math.ceil(len(split) / _ROWS_TO_HASH), split.streamed) as chunks:
        return np.array([digest for chunk in chunks for digest in chunk], KEY)


def _seen(prepare: Prepare, view: View, stored: Stored, seeds: jax.Array) -> jax.Array:
    """The backbone's input. Each example is viewed alone, so its draw is the same in any batch."""
    inputs = prepare(stored)
    if view is as_is:
        return inputs

    def alone(seed: jax.Array, example: jax.Array) -> jax.Array:
        key = jax.random.wrap_key_data(seed, impl="threefry2x32")
        on_one_device = jax.vmap(functools.partial(view, key), axis_name=devices.AXIS)
        return on_one_device(example[None, None])[0, 0]

    return jax.vmap(alone)(seeds, inputs)


@functools.partial(jax.jit, static_argnums=0)
def _encode(backbone: Backbone, variables: Any, inputs: jax.Array) -> jax.Array:
    return backbone.apply(variables, inputs, False).astype(jnp.float32)  # type: ignore[union-attr]


@functools.lru_cache(maxsize=4)
def _program_text(backbone: Backbone, inputs: jax.ShapeDtypeStruct) -> str:
    variables = jax.eval_shape(lambda x: backbone.init(jax.random.key(0), x, False), inputs)
    return _encode.lower(backbone, variables, inputs).as_text()


class BackbonePass:
    """The features of one version of the examples. Every host computes its own."""

    def __init__(self, frozen: Frozen, prepare: Prepare, view: View, draw: int) -> None:
        view = as_is if view is unscaled else view
        self.frozen, self._draw, self._name = frozen, draw, ""
        self._seen = jax.jit(functools.partial(_seen, prepare, view))
        self.width = frozen.shapes["params"]["head"]["kernel"].shape[0]

    def store_name(self, split: Split) -> str:
        """It changes with anything, beside the example, that decides the features."""
        self._name = self._name or self._find_name(split)
        return self._name

    def _find_name(self, split: Split) -> str:
        made_up = {
            name: (np.arange(array.size) % 97 + 1).reshape(array.shape).astype(array.dtype)
            for name, array in split.read(np.zeros(1, int)).items()
        }
        probe = made_up, np.zeros((1, 2), np.uint32)
        # The programs' texts stand for the size, normalisation, view, layers and dtype alike.
        seen = self._seen.lower(*probe)
        programs = seen.as_text(), _program_text(self.frozen.model.backbone, seen.out_info)
        sources = __version__, weights_digest(self.frozen.weights), programs, self._draw
        # A program's text may leave out large constants, which show in its result.
        result = np.asarray(self._seen(*probe)).tobytes()
        return hashlib.sha256(repr(sources).encode() + result).hexdigest()[:32]

    def encode(self, stored: Stored, digests: np.ndarray, variables: Any) -> np.ndarray:
        """[N, D], for a batch with these `example_digests`."""
        seeds = digests.view(np.uint32).reshape(len(digests), -1)[:, :2] + np.uint32(self._draw)

        def encode(piece: tuple[Stored, jax.Array]) -> jax.Array:
            return _encode(self.frozen.model.backbone, variables, self._seen(*piece))

        features = in_pieces(encode, (stored, seeds), _BATCH)
        if not np.isfinite(features).all():
            raise UserError(
                f"The features of {self.frozen.weights} are not finite. Check those weights, or "
                "use --config.train.dtype=float32."
            )
        return features

    @functools.cached_property
    def variables(self) -> Any:
        return devices.replicate(self.frozen.variables())


def _compute(
    passes: Sequence[BackbonePass], split: Split, digests: np.ndarray, rows: np.ndarray
) -> Generator[list[np.ndarray], None, None]:
    """A batch is read once for all passes, while the backbone runs over the one before."""
    size = _BATCH * jax.local_device_count()
    batches = np.split(rows, range(size, len(rows), size))
    with prefetch(lambda index: split.read(batches[index]), len(batches), split.streamed) as inputs:
        for batch, stored in zip(batches, inputs, strict=True):
            yield [each.encode(stored, digests[batch], passes[0].variables) for each in passes]


def run_passes(
    passes: Sequence[BackbonePass], split: Split, digests: np.ndarray, name: str
) -> list[np.ndarray]:
    """Each pass's features [N, D] of a split. `name` is for the progress bar."""

    def compute(rows: np.ndarray, lacking: list[int]) -> Generator[list[np.ndarray], None, None]:
        return _compute([passes[index] for index in lacking], split, digests, rows)

    stores = [FeatureStore(each.store_name(split)) for each in passes]
    width = passes[0].width if passes else 0
    return complete(stores, digests, width, compute, f"{name} features", "example")


def seconds_for_each(backbone_pass: BackbonePass, split: Split, digests: np.ndarray) -> float:
    """From a few examples, which run twice because the first time compiles."""
    rows = np.arange(min(len(split), _TIMED_ROWS))
    list(_compute([backbone_pass], split, digests, rows))
    started = time.perf_counter()
    list(_compute([backbone_pass], split, digests, rows))
    return (time.perf_counter() - started) / len(rows)
