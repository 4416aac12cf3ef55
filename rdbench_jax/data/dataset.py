"""The type that every data set is read into."""

import dataclasses
import functools
import zlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol

import jax
import numpy as np
from ml_collections import ConfigDict

from rdbench_jax import metrics
from rdbench_jax.errors import UserError

# Turns a batch of stored inputs into the model's input, on the device.
Prepare = Callable[[Mapping[str, jax.Array]], jax.Array]


class Rows(Protocol):
    """An array, or something that reads rows on demand."""

    def __getitem__(self, indices: np.ndarray, /) -> np.ndarray: ...


@dataclasses.dataclass(frozen=True)
class Split:
    inputs: Mapping[str, Rows]
    labels: np.ndarray  # int32 [N]
    attributes: np.ndarray  # int32 [N]
    copies: int = 1  # how often each source example appears; intervals count it once

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def streamed(self) -> bool:
        return not all(isinstance(rows, np.ndarray) for rows in self.inputs.values())

    def read(self, indices: np.ndarray) -> dict[str, np.ndarray]:
        """The stored inputs of `indices`, which may have any shape."""
        return {name: rows[indices] for name, rows in self.inputs.items()}


@dataclasses.dataclass(frozen=True)
class Dataset:
    train: Split
    validation: Split
    test: Split
    class_names: tuple[str, ...]
    attribute_names: tuple[str, ...]
    prepare: Prepare
    fingerprint: str  # so that a run never resumes on other data
    task: str = ""  # what sets this data apart from others of its name, printed with every figure
    designed_targets: np.ndarray | None = None  # `metrics.bias_targets` of a generated bias

    def __post_init__(self) -> None:
        for name, split in self.splits().items():
            if not len(split):
                raise UserError(f"The {name} split is empty. Every split needs examples.")
        counts = self.counts(self.train)
        for kind, names, totals in (
            ("class", self.class_names, counts.sum(axis=1)),
            ("attribute value", self.attribute_names, counts.sum(axis=0)),
        ):
            if np.count_nonzero(totals) < 2:
                raise UserError(
                    f"Every training example has the {kind} {names[totals.argmax()]!r}, so there "
                    "is no bias to study. Choose another column, or add examples."
                )

    @property
    def num_classes(self) -> int:
        return len(self.class_names)

    @property
    def num_attributes(self) -> int:
        return len(self.attribute_names)

    @property
    def sizes(self) -> dict[str, Any]:
        """The keywords that the metrics take."""
        return {"num_classes": self.num_classes, "num_attributes": self.num_attributes}

    def splits(self) -> dict[str, Split]:
        return {"train": self.train, "validation": self.validation, "test": self.test}

    def counts(self, split: Split) -> np.ndarray:
        """The size of each group: [K, A]."""
        return np.asarray(metrics.group_counts(split.labels, split.attributes, **self.sizes))

    @functools.cached_property
    def bias_targets(self) -> np.ndarray:
        """The class that each value points to, or -1: by design, or else from training counts."""
        if self.designed_targets is not None:
            return self.designed_targets
        return np.asarray(metrics.bias_targets(self.counts(self.train)))

    @functools.cached_property
    def group_kinds(self) -> np.ndarray:
        return np.asarray(metrics.group_kinds(self.bias_targets, self.num_classes))


def fingerprint(arrays: Iterable[np.ndarray]) -> str:
    checksum = 0
    for array in arrays:
        checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
    return f"{checksum:08x}"


def data_root(config: ConfigDict, layout: str) -> Path:
    """The folder that holds the data sets' folders."""
    if not config.data.dir:
        raise missing_data("No data folder is set.", layout)
    if "://" in config.data.dir:
        raise UserError(f"data.dir must be a local folder. Copy or mount {config.data.dir}.")
    return Path(config.data.dir).expanduser()


def missing_data(cause: str, layout: str) -> UserError:
    return UserError(
        f"{cause}\nSet RDBENCH_DATA_DIR or --config.data.dir to a folder DIR that holds:\n{layout}"
    )
