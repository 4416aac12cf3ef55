"""Which examples each training step sees: a function of (seed, step) and nothing else."""

import functools
from collections.abc import Callable

import numpy as np

from rdbench_jax.data.dataset import Split

Sampler = Callable[[int], np.ndarray]

# Tags that keep these draws apart from the others made from the same seed.
_EPOCH_STREAM, _BALANCED_STREAM = 1, 2


def _uniform(split: Split, batch_size: int, seed: int) -> Sampler:
    """Walks through one shuffled epoch after another, so that no example is left out."""
    size = len(split)

    @functools.lru_cache(maxsize=2)
    def order(epoch: int) -> np.ndarray:
        return np.random.default_rng([seed, _EPOCH_STREAM, epoch]).permutation(size)

    def sample(step: int) -> np.ndarray:
        start, stop = step * batch_size, (step + 1) * batch_size
        epochs = range(start // size, (stop - 1) // size + 1)
        return np.concatenate(
            [order(e)[max(start - e * size, 0) : stop - e * size] for e in epochs]
        )

    return sample


def _balanced(strata: np.ndarray, batch_size: int, seed: int) -> Sampler:
    """Divides each batch evenly among the strata that have examples, drawing with replacement."""
    members = np.argsort(strata, kind="stable")
    _, starts, sizes = np.unique(strata[members], return_index=True, return_counts=True)

    def sample(step: int) -> np.ndarray:
        rng = np.random.default_rng([seed, _BALANCED_STREAM, step])
        chosen = np.resize(rng.permutation(len(sizes)), batch_size)
        return members[starts[chosen] + rng.integers(sizes[chosen])]

    return sample


def _class_balanced(split: Split, batch_size: int, seed: int) -> Sampler:
    return _balanced(split.labels, batch_size, seed)


def _group_balanced(split: Split, batch_size: int, seed: int) -> Sampler:
    groups = split.labels * (split.attributes.max() + 1) + split.attributes
    return _balanced(groups, batch_size, seed)


SAMPLERS: dict[str, Callable[[Split, int, int], Sampler]] = {
    "uniform": _uniform,
    "class_balanced": _class_balanced,
    "group_balanced": _group_balanced,
}
SAMPLERS_THAT_READ_GROUPS = frozenset({"group_balanced"})


def with_repeats(
    name: str, split: Split, repeats: np.ndarray, batch_size: int, seed: int
) -> Sampler:
    """The named sampler, on a split that holds each example `repeats` times."""
    rows = np.repeat(np.arange(len(split)), repeats)
    sample = SAMPLERS[name](Split({}, split.labels[rows], split.attributes[rows]), batch_size, seed)
    return lambda step: rows[sample(step)]
