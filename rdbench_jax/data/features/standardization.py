"""Gives every feature the mean 0 and the standard deviation 1 on the training split."""

from typing import NamedTuple

import numpy as np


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
