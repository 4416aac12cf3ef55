"""Turns a features file into a data set. To a method it is a table of standardised numbers."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from rdbench_jax.data.copies import with_copies_marked
from rdbench_jax.data.dataset import Dataset, Split, digest, fingerprint
from rdbench_jax.data.features.file import FeatureFile
from rdbench_jax.data.features.stream import open_features
from rdbench_jax.data.splitting import TEST, TRAIN, members
from rdbench_jax.data.tabular.labelling import NO_PREDICTION, Labels, named_columns
from rdbench_jax.data.tabular.rows import stored_rows
from rdbench_jax.errors import UserError


class Standardization(NamedTuple):
    mean: np.ndarray  # [D]
    scale: np.ndarray

    @classmethod
    def fit(cls, train: np.ndarray) -> "Standardization":
        mean = train.mean(axis=0, dtype=np.float64).astype(np.float32)
        spread = train.std(axis=0, dtype=np.float64).astype(np.float32)
        # A unit that hardly ever fires in training would otherwise be blown up where it does.
        return cls(mean, np.maximum(spread, 0.01 * np.median(spread)) + (spread == 0))

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return (features - self.mean) / self.scale


@dataclasses.dataclass(frozen=True)
class FeatureEncoder:
    """`Dataset.encode` for features [N, D]."""

    standardize: Standardization  # in float64, for a column that lies far from 0

    prepare = staticmethod(stored_rows)

    def __call__(self, features: Any) -> dict[str, np.ndarray]:
        features, width = np.asarray(features), len(self.standardize.mean)
        if features.shape[1:] != (width,) or not np.can_cast(features.dtype, float, "same_kind"):
            raise UserError(
                f"This model reads features [N, {width}], not {features.dtype} of the shape "
                f"{list(features.shape)}. Make them as those of its training were made."
            )
        if not (finite := np.isfinite(features).all(axis=1)).all():
            raise UserError(
                f"The features are NaN or infinite in row {finite.argmin() + 1:,}. Export them "
                "again, or leave such rows out."
            )
        return {"row": self.standardize(features).astype(np.float32)}


def _origin(path: Path, file: FeatureFile) -> np.ndarray:
    """What the reader took from each column, to keep it precise in float32: [D]."""
    with open_features(path) as (features, _):
        return next(features.pieces(1))[0].astype(float) - file.features[0]


def feature_dataset(
    config: ConfigDict, path: Path, file: FeatureFile, labels: Labels, parts: np.ndarray
) -> Dataset:
    rows, (size, width) = members(parts), file.features.shape
    fitted = Standardization.fit(file.features[rows[TRAIN]])
    train, validation, test = (
        Split({"row": fitted(file.features[own])}, labels.labels[own], labels.attributes[own])
        for own in rows
    )
    columns, origin = tuple(map(str, range(width))), _origin(path, file)
    own = None if file.predictions is None else file.predictions[rows[TEST]]
    dataset = Dataset(
        train,
        validation,
        test,
        prepare=stored_rows,
        fingerprint=fingerprint([file.features, origin, labels.groups, parts]),
        task=f"{path.resolve().name}, {size:,} rows of {width:,} features",
        modality="table",
        suspect_columns=np.isin(columns, named_columns(config.data, "suspect_columns", columns)),
        column_names=columns,
        encode=FeatureEncoder(Standardization(fitted.mean + origin, fitted.scale.astype(float))),
        contents=digest([], labels.class_names, labels.attribute_names),
        original_predictions=None if own is None or NO_PREDICTION in own else own,
        **labels.names(),
    )
    return with_copies_marked(dataset, [file.sources[own] for own in rows])
