"""Data sets, each in one file, and the order in which training visits their examples."""

import dataclasses
import importlib
import os
import pkgutil
from typing import Any

from ml_collections import ConfigDict

from rdbench_jax._core import ranges
from rdbench_jax._core.fields import Field, Fields, section
from rdbench_jax._core.notes import collect_notes
from rdbench_jax.data import sets, subsampling
from rdbench_jax.data.dataset import Dataset, Source, note_single_value
from rdbench_jax.data.images.decoding import Normalization
from rdbench_jax.errors import UserError

DATASETS: dict[str, Source] = {
    module.name: importlib.import_module(f"{sets.__name__}.{module.name}").SOURCE
    for module in pkgutil.iter_modules(sets.__path__)
}
BUILT_IN = frozenset(DATASETS)


def register_dataset(name: str, source: Source) -> None:
    """Lets `base_config(data=name)` use a data set of your own. It may be called again.

    Args:
        name: any that isn't built in.
        source: how to load it.
    """
    if name in BUILT_IN:
        raise UserError(f"The data set {name!r} is built in. Give yours another name.")
    DATASETS[name] = source


def fields(name: str, bias: str) -> Fields:
    """Those of `config.data`, for this data set under this bias."""
    common = {
        "name": Field(name, "The data set. The config chooses it."),
        "dir": Field(
            os.environ.get("RDBENCH_DATA_DIR", ""),
            "The folder that holds the data set's folder; by default $RDBENCH_DATA_DIR.",
            free=True,
        ),
        "source": Field(
            "auto",
            "Reads the publisher's files, a copy that TFDS prepared, or the first that is there.",
            ranges.one_of("auto", "files", "tfds"),
        ),
    }
    if not (source := DATASETS.get(name)):
        return section("data", common)
    own = source.settings(bias) | ({} if source.generates_bias else subsampling.settings(bias))
    for key in own.keys() & common.keys():  # A data set may only give these another default.
        own[key] = common[key].at(own[key])
    return section("data", common | own)


def _load_key(config: ConfigDict) -> tuple[Any, ...]:
    return (
        config.data.to_json(),
        config.seed if DATASETS[config.data.name].depends_on_seed else None,
        config.backbone.weights,  # which brings the tokeniser
        Normalization.of(config),
        config.stress.cross_targets,
    )


def _is_subsampled(config: ConfigDict) -> bool:
    return not DATASETS[config.data.name].generates_bias and config.bias != subsampling.NATURAL


def dataset_key(config: ConfigDict) -> tuple[Any, ...]:
    """Configs with equal keys get the same examples from one `DatasetCache`."""
    return *_load_key(config), config.bias, config.seed if _is_subsampled(config) else None


class DatasetCache:
    """Keeps the latest data set, so that the runs of a sweep read their files once."""

    def __init__(self) -> None:
        self._latest: dict[tuple[Any, ...], Dataset] = {}

    def load(self, config: ConfigDict) -> Dataset:
        if (key := _load_key(config)) not in self._latest:
            self._latest.clear()
            with collect_notes() as notes:
                dataset = DATASETS[config.data.name].load(config)
                note_single_value(dataset)
            self._latest[key] = dataclasses.replace(dataset, notes=(*dataset.notes, *notes))
        whole = self._latest[key]
        return subsampling.subsample(whole, config) if _is_subsampled(config) else whole
