"""Runs a network over a whole split on all devices, every example exactly once."""

import functools
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from rdbench_jax._platform import devices
from rdbench_jax._platform.prefetch import prefetch
from rdbench_jax.data.dataset import Prepare, Split
from rdbench_jax.diagnostics.monitor import capture_layers
from rdbench_jax.methods.predictor import Predictor
from rdbench_jax.methods.stage import MAIN, View, as_is
from rdbench_jax.models import FEATURE_LAYER
from rdbench_jax.models.classifier import Classifier

LOGITS = "/logits"  # No layer's path starts with a slash.


def watched_layers(config: ConfigDict) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*config.monitor.layers, FEATURE_LAYER]))


@functools.lru_cache(maxsize=8)
def _program(
    model: Classifier, view: View, layers: tuple[str, ...], prepare: Prepare
) -> Callable[..., dict[str, jax.Array]]:
    """Cached, so that the runs of a sweep compile it once."""

    def on_batch(shared: tuple[Any, jax.Array], stored: Mapping[str, jax.Array]) -> Any:
        variables, seed = shared
        inputs = view(jax.random.key(seed), prepare(stored))
        outputs, captured = capture_layers(model, variables, layers, inputs)
        return jax.lax.all_gather({LOGITS: outputs.logits, **captured}, devices.AXIS, tiled=True)

    return devices.data_parallel(on_batch)


def over_split(
    program: Callable[..., Mapping[str, jax.Array]],
    variables: Any,
    split: Split,
    names: Collection[str],
    batch_size: int,
    rng: np.random.Generator | None = None,
) -> dict[str, np.ndarray]:
    """The named outputs for all of `split`, in its order. Every host gets them all.

    With `rng`, batches are made of random examples, and each gets a random seed.
    """
    batch_size, variables = devices.round_up(batch_size), devices.replicate(variables)
    starts = range(0, len(split), batch_size)
    order, seeds = np.arange(len(split)), np.zeros(len(starts), int)
    if rng is not None:
        order, seeds = rng.permutation(len(split)), rng.integers(2**31, size=len(starts))

    def read(position: int) -> Any:
        # The last batch wraps round to keep the compiled shape. A view may mix its rows.
        indices = order[(starts[position] + np.arange(batch_size)) % len(split)]
        return devices.scatter(split.read(devices.local_share(indices)))

    arrays: dict[str, np.ndarray] = {}

    def keep(start: int, outputs: Mapping[str, jax.Array]) -> None:
        rows = order[start : start + batch_size]
        for name in names:
            part = np.asarray(outputs[name])
            if name not in arrays:
                arrays[name] = np.empty((len(split), *part.shape[1:]), part.dtype)
            arrays[name][rows] = part[: len(rows)]

    pending: list[tuple[int, Mapping[str, jax.Array]]] = []
    with prefetch(read, len(starts), split.streamed) as batches:
        for start, seed, inputs in zip(starts, seeds, batches, strict=True):
            pending.append((start, program((variables, np.int32(seed)), inputs)))
            if len(pending) > 1:  # One batch behind, so that the devices needn't wait for the copy.
                keep(*pending.pop(0))
    keep(*pending.pop())
    return arrays


def forward(
    config: ConfigDict,
    predictor: Predictor,
    prepare: Prepare,
    split: Split,
    layers: Sequence[str] = (),
    view: View = as_is,
    network: str = MAIN,
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The logits of a whole split, and the outputs of `layers`, which must be watched ones.

    The draws of a `view` follow from the seed and the name of the `network`.
    """
    batch_size, rng = config.train.eval_batch_size, None
    if view is not as_is:
        # Its draws depend on the batches, so it gets those of training. They are shuffled,
        # because a view that mixes rows destroys nothing if they are sorted by class.
        batch_size = config.train.batch_size
        rng = np.random.default_rng((config.seed, zlib.crc32(network.encode())))
    paths = tuple(map(predictor.path, watched_layers(config)))
    program = _program(predictor.model, view, paths, prepare)
    names = [LOGITS, *map(predictor.path, layers)]
    arrays = over_split(program, predictor.variables, split, names, batch_size, rng)
    return arrays[LOGITS], {name: arrays[predictor.path(name)] for name in layers}
