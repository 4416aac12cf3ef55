"""Runs a frozen backbone over the examples whose features aren't stored yet."""

import functools
import hashlib
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rdbench_jax import __version__
from rdbench_jax._platform import devices
from rdbench_jax._platform.prefetch import prefetch
from rdbench_jax.data.dataset import Prepare, Split
from rdbench_jax.errors import UserError
from rdbench_jax.methods.frozen import Frozen
from rdbench_jax.methods.stage import View, as_is
from rdbench_jax.models.checkpoint import weights_digest
from rdbench_jax.models.classifier import Backbone
from rdbench_jax.runs.feature_store import KEY, FeatureStore
from rdbench_jax.training.progress import progress_bar

_BATCH = 64  # for each device
_BATCHES_IN_A_PART = 8  # An interruption loses no more than these.
_ROWS_TO_HASH = 256

Stored = Mapping[str, Any]  # a batch of inputs, as a split stores them


def example_digests(split: Split) -> np.ndarray:
    """Of each example's stored input: [N]."""

    def read(position: int) -> list[bytes]:
        rows = np.arange(position * _ROWS_TO_HASH, min((position + 1) * _ROWS_TO_HASH, len(split)))
        arrays = [array for _, array in sorted(split.read(rows).items())]
        contents = (b"".join(array[row].tobytes() for array in arrays) for row in range(len(rows)))
        return [hashlib.sha256(content).digest()[: KEY.itemsize] for content in contents]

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
        self._frozen, self._draw = frozen, draw
        self._seen = jax.jit(functools.partial(_seen, prepare, view))
        self._title = "features" if view is as_is else f"features of the view, draw {draw + 1}"

    def features(self, split: Split, digests: np.ndarray, name: str) -> np.ndarray:
        """[N, D], for a split with these `example_digests`. `name` is for the progress bar."""
        keys, rows, copies = np.unique(digests, return_index=True, return_inverse=True)
        store = FeatureStore(self._store_name(split))
        width = self._frozen.shapes["params"]["head"]["kernel"].shape[0]
        features, missing = np.empty((len(keys), width), np.float32), np.ones(len(keys), bool)
        for positions, found in store.find(keys):
            features[positions], missing[positions] = found, False

        def keep(positions: np.ndarray, computed: np.ndarray) -> None:
            features[positions] = computed
            store.add(keys[positions], computed)

        if missing.any():
            with progress_bar(
                f"{name} {self._title}", (~missing).sum(), len(keys), "example"
            ) as bar:
                self._compute(split, rows, keys, np.flatnonzero(missing), keep, bar.update)
        return features[copies]

    def _store_name(self, split: Split) -> str:
        """It changes with anything, beside the example, that decides the features."""
        made_up = {
            name: (np.arange(array.size) % 97 + 1).reshape(array.shape).astype(array.dtype)
            for name, array in split.read(np.zeros(1, int)).items()
        }
        probe = made_up, np.zeros((1, 2), np.uint32)
        # The programs' texts stand for the size, normalisation, view, layers and dtype alike.
        seen = self._seen.lower(*probe)
        programs = seen.as_text(), _program_text(self._frozen.model.backbone, seen.out_info)
        sources = __version__, weights_digest(self._frozen.weights), programs, self._draw
        # A program's text may leave out large constants, which show in its result.
        result = np.asarray(self._seen(*probe)).tobytes()
        return hashlib.sha256(repr(sources).encode() + result).hexdigest()[:32]

    def _compute(
        self,
        split: Split,
        rows: np.ndarray,
        keys: np.ndarray,
        positions: np.ndarray,
        keep: Callable[[np.ndarray, np.ndarray], None],
        advance: Callable[[int], Any],
    ) -> None:
        size, variables = _BATCH * jax.local_device_count(), self._variables
        batches = np.split(positions, range(size, len(positions), size))
        seeds = keys.view(np.uint32).reshape(len(keys), -1)[:, :2] + np.uint32(self._draw)

        def read(index: int) -> Any:
            padded = np.resize(batches[index], size)  # to keep the compiled shape
            return devices.scatter((split.read(rows[padded]), seeds[padded]))

        part: list[np.ndarray] = []
        with prefetch(read, len(batches), split.streamed) as inputs:
            for done, (batch, read_ahead) in enumerate(zip(batches, inputs, strict=True), start=1):
                encoded = _encode(self._frozen.model.backbone, variables, self._seen(*read_ahead))
                part.append(np.asarray(encoded)[: len(batch)])
                if not np.isfinite(part[-1]).all():
                    raise UserError(
                        f"The features of {self._frozen.weights} are not finite. Check those "
                        "weights, or use --config.train.dtype=float32."
                    )
                advance(len(batch))
                if len(part) == _BATCHES_IN_A_PART or done == len(batches):
                    keep(np.concatenate(batches[done - len(part) : done]), np.concatenate(part))
                    part = []

    @functools.cached_property
    def _variables(self) -> Any:
        return devices.replicate(self._frozen.variables())
