"""A data set as a frozen backbone's standardised features, and the way back to raw inputs."""

import collections
import dataclasses
import functools
import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from rdbench_jax._platform.feature_store import FeatureStore
from rdbench_jax.data import dataset_key
from rdbench_jax.data.dataset import Dataset, Split, digest
from rdbench_jax.data.features.examples import Standardization
from rdbench_jax.data.images.cache import cached
from rdbench_jax.data.images.store import decoded_version
from rdbench_jax.methods.frozen import FEATURES, Frozen, stored_features
from rdbench_jax.methods.predictor import Predictor
from rdbench_jax.methods.stage import unscaled
from rdbench_jax.models import FEATURE_LAYER
from rdbench_jax.models.adapter import Adapted
from rdbench_jax.models.classifier import Classifier
from rdbench_jax.runs.backbone_pass import (
    BackbonePass,
    example_digests,
    run_passes,
    seconds_for_each,
)

_MOST_BYTES_KEPT = 2**30
_SAMPLE = "sample"
_FEWEST_WORTH_TIMING, _MINUTES_WORTH_ADVICE, _QUICK_SIZE = 1000, 2, 112

_log = logging.getLogger(__name__)


class FrozenData(NamedTuple):
    dataset: Dataset
    frozen: Frozen
    mean: np.ndarray  # [D], of the training split
    scale: np.ndarray
    sample: np.ndarray  # the training rows that the experts of `+guess` see
    destroyed: Mapping[str, np.ndarray]  # their features [M, D], in each of its views

    def on_raw_inputs(self, predictor: Predictor, with_backbone: bool = True) -> Predictor:
        """A model of these features, with the backbone and the standardisation put before it.

        Without `with_backbone`, the backbone's variables are left out.
        """
        encoder, own = self.frozen.variables() if with_backbone else {}, predictor.variables
        parts = {"encoder": encoder, "adapter": {k: v.get(FEATURE_LAYER) for k, v in own.items()}}
        variables: dict[str, dict[str, Mapping[str, object]]] = {}
        for collection in dict.fromkeys([*encoder, *own]):
            found = {name: part[collection] for name, part in parts.items() if part.get(collection)}
            if collection == "params":
                found |= {"mean": self.mean, "scale": self.scale}
            variables[collection] = {**own.get(collection, {}), FEATURE_LAYER: found}
        whole = Adapted(encoder=self.frozen.model.backbone, adapter=predictor.model.backbone)
        return Predictor(Classifier(whole, predictor.model.num_classes), variables)


def _digests(config: ConfigDict, dataset: Dataset, name: str, split: Split) -> np.ndarray:
    if not (split.streamed and dataset.contents):
        return example_digests(split)
    # Hashing streamed photographs means decoding them all, so the result is kept.
    source = f"{config.data.to_json()} {config.bias} {config.seed} {len(split)}"
    version = digest([split.labels, split.attributes], dataset.contents, dataset.fingerprint)
    return cached(
        source, f"{name}-digests", decoded_version(version), lambda: example_digests(split)
    )


class _Passes(NamedTuple):
    stored: Sequence[BackbonePass]  # over every example; that of the inputs as they are is first
    sampled: Sequence[BackbonePass]

    @classmethod
    def of(cls, dataset: Dataset, frozen: Frozen) -> "_Passes":
        make = functools.partial(BackbonePass, frozen, dataset.prepare)
        sampled = [make(view, 0) for view in frozen.experts_views.values()]
        return cls([make(*version) for version in frozen.versions], sampled)


class _Work(NamedTuple):
    """The passes over some rows of one split."""

    rows: np.ndarray
    split: Split
    digests: np.ndarray
    passes: Sequence[BackbonePass]


def _plan(config: ConfigDict, dataset: Dataset, passes: _Passes) -> dict[str, _Work]:
    plan = {}
    for name, split in dataset.splits().items():
        # Tests are on inputs as they are, so the test split needs no views.
        needed = passes.stored[:1] if name == "test" else passes.stored
        digests = _digests(config, dataset, name, split)
        plan[name] = _Work(np.arange(len(split)), split, digests, needed)
    # Chosen by their contents, so that other seeds and biases find most of them in the cache.
    _, train, digests, _ = plan["train"]
    order = np.argsort(digests, kind="stable")
    each = math.ceil(config.guess.sample / dataset.num_classes) if passes.sampled else 0
    by_class = (order[train.labels[order] == y][:each] for y in range(dataset.num_classes))
    rows = np.sort(np.concatenate(list(by_class)))
    return plan | {_SAMPLE: _Work(rows, train.take(rows), digests[rows], passes.sampled)}


def _count_missing(plan: Mapping[str, _Work]) -> int:
    """A store holds all splits, and is read once for them."""
    train, wanted = plan["train"].split, collections.defaultdict(list)
    for work in plan.values():
        for each in work.passes:
            wanted[each.store_name(train)].append(work.digests)
    return sum(
        FeatureStore(name).count_missing(np.unique(np.concatenate(digests)))
        for name, digests in wanted.items()
    )


def count_missing(config: ConfigDict, dataset: Dataset, frozen: Frozen) -> int:
    """How many inputs the backbone has yet to run over, counting every view."""
    return _count_missing(_plan(config, dataset, _Passes.of(dataset, frozen)))


def _announce(config: ConfigDict, plan: Mapping[str, _Work]) -> None:
    if (missing := _count_missing(plan)) < _FEWEST_WORTH_TIMING:
        return
    _, split, digests, passes = plan["train"]
    minutes = missing * seconds_for_each(passes[0], split, digests) / 60
    text = (
        f"{config.backbone.weights} runs over {missing:,} inputs, which takes about "
        f"{max(minutes, 1):.0f} minute(s). The features are then cached."
    )
    if minutes > _MINUTES_WORTH_ADVICE and config.data.get("image_size", 0) > _QUICK_SIZE:
        text += f" --config.data.image_size={_QUICK_SIZE} is quicker, but less accurate."
    _log.info(text)


def _freeze(config: ConfigDict, dataset: Dataset, frozen: Frozen, passes: _Passes) -> FrozenData:
    """Runs the backbone over whatever the store on disk lacks."""
    _announce(config, plan := _plan(config, dataset, passes))
    features = {
        name: run_passes(needed, split, digests, name)
        for name, (_, split, digests, needed) in plan.items()
    }
    standardize = Standardization.fit(features["train"][0])
    splits = {}
    for name, split in dataset.splits().items():
        versions = zip(features.pop(name), frozen.versions, strict=False)
        standard = np.stack([x if v is unscaled else standardize(x) for x, (v, _) in versions], 1)
        inputs = {FEATURES: standard if len(passes.stored) > 1 else standard[:, 0]}
        splits[name] = dataclasses.replace(split, inputs=inputs)
    stored = dataclasses.replace(dataset, **splits, prepare=stored_features, encode=None)  # type: ignore[arg-type]
    destroyed = dict(zip(frozen.experts_views, features[_SAMPLE], strict=True))
    return FrozenData(stored, frozen, *standardize, plan[_SAMPLE].rows, destroyed)


def _bytes(data: FrozenData) -> int:
    splits = data.dataset.splits().values()
    return sum(np.asarray(split.inputs[FEATURES]).nbytes for split in splits)


class Freezer:
    """Keeps the latest features in memory, for runs whose data comes from one `DatasetCache`.

    Finding them on disk means hashing every example, which takes longer than training on them.
    """

    def __init__(self) -> None:
        self._kept: dict[tuple[Any, ...], FrozenData] = {}  # the most recently used last

    def freeze(self, config: ConfigDict, dataset: Dataset, frozen: Frozen) -> FrozenData:
        passes = _Passes.of(dataset, frozen)
        stores = [tuple(each.store_name(dataset.train) for each in kind) for kind in passes]
        raw = tuple(view is unscaled for view, _ in frozen.versions)
        key = dataset_key(config), len(dataset.validation), config.guess.sample, raw, *stores
        data = self._kept.pop(key, None) or _freeze(config, dataset, frozen, passes)
        while self._kept and sum(map(_bytes, [*self._kept.values(), data])) > _MOST_BYTES_KEPT:
            del self._kept[next(iter(self._kept))]
        self._kept[key] = data
        return data._replace(frozen=frozen)
