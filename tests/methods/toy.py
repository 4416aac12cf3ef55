"""A data set and a config on which any method trains in a moment."""

import dataclasses

import flax.linen as nn
import numpy as np

from rdbench_jax.data.dataset import NO_ATTRIBUTES, Dataset, Split
from rdbench_jax.models.classifier import Backbone
from rdbench_jax.runs.folder import Folder
from rdbench_jax.runs.run import Run
from rdbench_jax.training.step import build_steps
from rdbench_jax.training.train import train_stages
from tests.tiny_runs import tiny_config

SMALL_ENSEMBLES = {"bel__members": 2, "bel__votes": 2, "bed__members": 2, "bed__votes": 2}
_SETTINGS = {
    **SMALL_ENSEMBLES,
    "train__steps": 30,
    "train__batch_size": 32,
    "train__steps_per_dispatch": 1,
    "train__eval_every": 30,
    "train__checkpoint_every": 30,
    "train__eval_batch_size": 128,
    "optimizer__name": "sgd",
    "optimizer__learning_rate": 0.1,
    "jtt__steps": 4,
    "jtt__upweight": 3,
    "bel__confidence": 0.6,
    "bed__confidence": 0.6,
    "dfr__fits": 2,
    "irm__weight": 2.0,
    "poe__strength": 1.0,
}


def toy_config(options, **overrides):
    return tiny_config(options, **_SETTINGS | overrides)


class OneLayer(Backbone):
    """In place of the MLP, it halves the time to compile."""

    def encode(self, x, train):
        first = nn.initializers.uniform(0.2)
        dense = nn.Dense(16, dtype=self.dtype, kernel_init=first, name="hidden1")
        return nn.tanh(dense(x.reshape(len(x), -1)))


def _prepare(inputs):
    return inputs["x"]


def _split(counts, seed):
    """The class is which row of two is bright, and the attribute is which channel is."""
    labels, attributes = np.divmod(np.repeat(np.arange(4, dtype=np.int32), counts), 2)
    images = np.random.default_rng(seed).normal(0, 0.4, (len(labels), 2, 2, 3))
    images[np.arange(len(labels)), labels] += 0.7
    images[np.arange(len(labels)), :, :, attributes] += 1
    return Split({"x": images.astype(np.float32)}, labels, attributes)


TOY = Dataset(
    _split([50, 14, 14, 50], 0),
    _split([32] * 4, 1),
    _split([32] * 4, 2),
    ("top", "bottom"),
    ("red", "green"),
    _prepare,
    "toy",
)


def with_splits(change, **fields):
    splits = {name: change(split) for name, split in TOY.splits().items()}
    return dataclasses.replace(TOY, **splits, **fields)


SCRAMBLED = with_splits(
    lambda s: dataclasses.replace(s, attributes=np.random.default_rng(0).permutation(s.attributes))
)
UNLABELLED = with_splits(
    lambda s: dataclasses.replace(s, attributes=0 * s.attributes), attribute_names=NO_ATTRIBUTES
)


def toy_run(config, folder, dataset=TOY, networks=None):
    return Run(config, dataset, Folder(folder), networks)


def train_toy(config, folder, dataset=TOY):
    """Trains without assessing, and gives the run with its selected weights and its guide."""
    run = toy_run(config, folder, dataset)
    (selected,), (guide,) = train_stages([run], [build_steps(config, run.networks)])
    return run, selected, guide
