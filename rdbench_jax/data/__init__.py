"""Data sets, each in one file, and the order in which training visits their examples."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from rdbench_jax.data import celeba, cmnist, coloring, digits
from rdbench_jax.data.dataset import Dataset


class Source(NamedTuple):
    load: Callable[[ConfigDict], Dataset]
    settings: Callable[[str], dict[str, Any]]  # the bias's name -> its fields of config.data
    depends_on_seed: bool


DATASETS = {
    "celeba": Source(celeba.load, celeba.settings, depends_on_seed=False),
    "cmnist": Source(cmnist.load, coloring.settings, depends_on_seed=True),
    "digits": Source(digits.load, coloring.settings, depends_on_seed=True),
}


class DatasetCache:
    """Keeps the latest data set, so that the runs of a sweep read their files once."""

    def __init__(self) -> None:
        self._latest: dict[tuple[str, int | None], Dataset] = {}

    def load(self, config: ConfigDict) -> Dataset:
        source = DATASETS[config.data.name]
        key = (config.data.to_json(), config.seed if source.depends_on_seed else None)
        if key not in self._latest:
            self._latest.clear()
            self._latest[key] = source.load(config)
        return self._latest[key]
