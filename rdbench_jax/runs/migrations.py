"""Brings what earlier releases stored to today's form, as it is read. No file is changed.

A config field that has been added since needs nothing here: its `Field.before` says what runs did
without it. `tests/release` holds folders and exports of every release.
"""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from ml_collections import ConfigDict

from rdbench_jax import data
from rdbench_jax.configuration import sweeps
from rdbench_jax.configuration.schema import declared, unused_fields
from rdbench_jax.configuration.values import flatten, unflatten
from rdbench_jax.data.encoders import describe_encoder
from rdbench_jax.data.images.encoder import PhotoEncoder
from rdbench_jax.errors import UserError
from rdbench_jax.evaluation.label_use import USES, is_less_biased
from rdbench_jax.methods.did import TRANSFORMS
from rdbench_jax.methods.predictor import Joins

if TYPE_CHECKING:
    from rdbench_jax.runs.folder import Stored

# What a folder that records no versions was written by.
FIRST_RELEASE = {"rdbench_jax": "0.1.0", "jax": None}

_FROM_THE_FIRST_RELEASE = (
    "Version 0.1.0 wrote these results. Some of its intervals miss too often, and it didn't look "
    "for copies across the splits. To have the run assessed again, without training, delete its "
    "results.json and repeat the command."
)


def completed(stored: Mapping[str, Any]) -> ConfigDict:
    """A stored config, with the fields that have been added since it was written."""
    absent = {name: field.when_absent for name, field in declared(stored).items()}
    return unflatten(absent | flatten(stored)).lock()


def upgraded_results(results: Mapping[str, Any], config: ConfigDict) -> dict[str, Any]:
    upgraded = dict(results)
    if results.get("stress"):
        upgraded.setdefault("inverse_l2", config.stress.inverse_l2)
    if "versions" in results:
        return upgraded
    upgraded["notes"] = list(dict.fromkeys([*results.get("notes", ()), _FROM_THE_FIRST_RELEASE]))
    # 0.1.0 didn't count choosing on a debiased validation split as a use of group labels.
    source, counts = data.DATASETS.get(results["run"]["data"]), results["data"]["counts"]
    is_debiased = (source and source.generates_bias) or is_less_biased(
        np.array(counts["validation"]), np.array(counts["train"])
    )
    if is_debiased and results["selection"]["rule"] != "last":
        uses = {*results["group_labels_used"], "selection"}
        upgraded["group_labels_used"] = sorted(uses, key=USES.index)
    return upgraded


def count_trials(config: ConfigDict) -> int:
    """Of a tuned run. 0.1.0 kept only the grid of the whole sweep."""
    if config.sweep.trials:
        return config.sweep.trials
    live, grid = (
        flatten(config).keys() - unused_fields(config),
        sweeps.expand(config.sweep.candidates),
    )
    return len({frozenset(item for item in each.items() if item[0] in live) for each in grid})


def with_assumed_digests(runs: Sequence["Stored"]) -> list["Stored"]:
    """0.1.0 kept fewer digests. Its runs get those that the like runs all agree on."""
    known = collections.defaultdict(set)
    for run in runs:
        if run.digests.data_contents or run.digests.weights_contents:
            known[run.digests.data_fingerprint, run.config.backbone.weights].add(run.digests)
    alike = (known[run.digests.data_fingerprint, run.config.backbone.weights] for run in runs)
    return [
        dataclasses.replace(run, digests=min(digests)) if len(digests) == 1 else run
        for run, digests in zip(runs, alike, strict=True)
    ]


def describe_old_export(
    path: object, config: ConfigDict, tensors: Mapping[str, np.ndarray]
) -> dict[str, Any]:
    """Earlier exports hold only a config, which says enough about most photographs."""
    is_photos = TRANSFORMS[config.did.transform] == "image" and "image_size" in config.data
    # Waterbirds' crop is in no config, and a ViT's sizes are in none.
    knows_crop = config.data.name in data.BUILT_IN and config.data.name != "waterbirds"
    if not (is_photos and knows_crop) or config.model == "vit":
        raise UserError(
            f"{path} was exported by an earlier version, which left out how inputs are prepared. "
            "Export its run again with python -m rdbench_jax.export, while its data is at hand."
        )
    size = config.data.image_size
    bases = [len(tensor) for name, tensor in tensors.items() if name.endswith("/basis")]
    return {
        "format_version": 0,
        "inputs": describe_encoder(PhotoEncoder.of(config, size, config.data.get("crop", 1.0))),
        "example": {"shape": (1, size, size, 3), "dtype": "float32"},
        "joins": Joins(any("/auxiliary/" in name for name in tensors), sum(bases))._asdict(),
        "origin": {},
    }
