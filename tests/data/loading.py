"""Loads a config's data set, and compares two."""

import numpy as np

from rdbench_jax.configuration import load_config
from rdbench_jax.data import DatasetCache


def load(spec, overrides=None, **data):
    """Keywords are fields of `config.data`."""
    fields = (overrides or {}) | {f"data.{name}": str(value) for name, value in data.items()}
    return DatasetCache().load(load_config(spec, fields))


def assert_same_examples(one, other):
    def contents(dataset):
        splits = dataset.splits().values()
        return [(dict(s.inputs), s.labels, s.attributes, s.identities) for s in splits]

    np.testing.assert_equal(contents(one), contents(other))
    assert (one.class_names, one.attribute_names) == (other.class_names, other.attribute_names)


def notes(dataset):
    return " ".join(dataset.notes)
