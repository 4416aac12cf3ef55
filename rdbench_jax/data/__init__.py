"""Data sets, each in one file, and the order in which training visits their examples."""

import dataclasses
import importlib
import pkgutil
from typing import Any

from ml_collections import ConfigDict

from rdbench_jax.data import sets, subsampling
from rdbench_jax.data.dataset import Dataset, Source, note_single_value
from rdbench_jax.data.notes import collect_notes
from rdbench_jax.errors import UserError

DATASETS: dict[str, Source] = {
    module.name: importlib.import_module(f"{sets.__name__}.{module.name}").SOURCE
    for module in pkgutil.iter_modules(sets.__path__)
}
_BUILT_IN = frozenset(DATASETS)


def register_dataset(name: str, source: Source) -> None:
    """Lets `base_config(data=name)` use a data set of your own. It may be called again."""
    if name in _BUILT_IN:
        raise UserError(f"The data set {name!r} is built in. Give yours another name.")
    DATASETS[name] = source


def data_settings(name: str, bias: str) -> dict[str, Any]:
    """The fields of `config.data` that belong to this data set under this bias."""
    source = DATASETS[name]
    return source.settings(bias) | ({} if source.generates_bias else subsampling.settings(bias))


class DatasetCache:
    """Keeps the latest data set, so that the runs of a sweep read their files once."""

    def __init__(self) -> None:
        self._latest: dict[tuple[Any, ...], Dataset] = {}

    def load(self, config: ConfigDict) -> Dataset:
        source = DATASETS[config.data.name]
        key = (
            config.data.to_json(),
            config.seed if source.depends_on_seed else None,
            config.backbone.weights,  # which brings the tokeniser
            config.stress.cross_targets,
        )
        if key not in self._latest:
            self._latest.clear()
            with collect_notes() as notes:
                dataset = source.load(config)
                note_single_value(dataset)
            self._latest[key] = dataclasses.replace(dataset, notes=(*dataset.notes, *notes))
        if source.generates_bias or config.bias == subsampling.NATURAL:
            return self._latest[key]
        return subsampling.subsample(self._latest[key], config)
