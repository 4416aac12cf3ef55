"""What a run was made from, beside its config: its data, its first weights and the software."""

import copy
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
from ml_collections import ConfigDict

from rdbench_jax import __version__
from rdbench_jax.data import DatasetCache
from rdbench_jax.data.dataset import Dataset
from rdbench_jax.errors import MissingData, UserError
from rdbench_jax.models.checkpoint import TENSORS, local_digest

Versions = Mapping[str, str | None]


def versions() -> Versions:
    return {"rdbench_jax": __version__, "jax": jax.__version__}


class Digests(NamedTuple):
    """Of what a run reads, under the names that `config.json` gives them. "" is unknown."""

    data_fingerprint: str = ""
    data_contents: str = ""
    weights_contents: str = ""

    @classmethod
    def of(cls, config: ConfigDict, dataset: Dataset | None) -> "Digests":
        data = (dataset.fingerprint, dataset.contents) if dataset else ("", "")
        return cls(*data, local_digest(config.backbone.weights, config.backbone.get("pooling", "")))

    @classmethod
    def stored(cls, record: Mapping[str, Any]) -> "Digests":
        return cls(*(record.get(name, "") for name in cls._fields))

    def conflicts(self, other: "Digests") -> set[str]:
        """The fields that both know, and that differ."""
        pairs = zip(self._fields, self, other, strict=True)
        return {name for name, own, theirs in pairs if own and theirs and own != theirs}


def find_data(
    config: ConfigDict, wanted: Digests, folders: Iterable[str], datasets: DatasetCache
) -> ConfigDict:
    """`config`, with `data.dir` at the first of `folders` that holds the data of `wanted`."""
    failures: list[UserError] = []
    for folder in dict.fromkeys(filter(None, folders)) or [""]:
        config = copy.deepcopy(config)
        config.data.dir = folder
        try:
            dataset = datasets.load(config)
        except UserError as error:
            failures.append(error)
            continue
        if not wanted.conflicts(Digests(dataset.fingerprint, dataset.contents)):
            return config
        failures.append(
            UserError(
                f"This is a run on other data: the files in data.dir={folder} differ from those "
                "that it read. Point data.dir at the same files."
            )
        )
    # Data that is there but doesn't fit says more than a folder without any.
    raise min(failures, key=lambda error: isinstance(error, MissingData))


def files_read(config: ConfigDict, *other_data_dirs: str | None) -> list[Path]:
    """The files and folders that a run's data and weights are in, as far as its config says."""
    name = Path(config.data.get("path") or config.data.name).expanduser()
    folders = [config.data.get("dir", ""), *filter(None, other_data_dirs)]
    places = [Path(folder).expanduser() / name for folder in folders]
    if config.data.get("path"):
        # A user's folder of images holds no table or page, so a report may be kept there.
        places = list(filter(Path.is_file, [*places, name]))
    weights = Path(config.backbone.weights).expanduser()
    return (
        [
            *places,
            weights / TENSORS,
            *weights.glob("model-*.safetensors"),
            *filter(Path.is_file, [weights]),
        ]
        if weights.name
        else places
    )
