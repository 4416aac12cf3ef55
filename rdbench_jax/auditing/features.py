"""Audits features from any framework: their geometry, and the whole stress test."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from rdbench_jax import metrics
from rdbench_jax.auditing.features_file import (
    TEST,
    TRAIN,
    VALIDATION,
    Column,
    FeatureFile,
    read_features,
    seeded_split,
)
from rdbench_jax.auditing.features_geometry import measure_geometry
from rdbench_jax.auditing.features_suspects import find_suspects
from rdbench_jax.auditing.features_text import (
    stress_sections,
    suspect_sections,
    with_plots,
)
from rdbench_jax.auditing.report import Report
from rdbench_jax.auditing.text import as_text
from rdbench_jax.data.dataset import Dataset, Split
from rdbench_jax.diagnostics.description import describe_data
from rdbench_jax.diagnostics.monitor import head_reliance
from rdbench_jax.diagnostics.stress import StressTest, fits_the_solver
from rdbench_jax.diagnostics.stress_variants import STRENGTHS
from rdbench_jax.errors import UserError
from rdbench_jax.report.page import Note, Section
from rdbench_jax.training.scores import figure, score

_INVERSE_L2 = 1.0
_HEADS = ("test", "stress", "balanced_head")


def _train_and_test_rows(data: FeatureFile, attributes: Column) -> tuple[np.ndarray, np.ndarray]:
    split = data.split
    if split is None:
        split = seeded_split(data.labels.codes * len(attributes.names) + attributes.codes)
        data.notes.append(
            "The file has no split, so a seeded 30% of every group is the test split."
        )
    elif TEST not in split and VALIDATION in split:
        split = np.where(split == VALIDATION, TEST, split)
        data.notes.append("The file has no test rows, so the validation rows are scored.")
    elif unused := np.sum(split == VALIDATION):
        data.notes.append(f"The {unused:,} validation rows count only in the geometry.")
    train, test = np.flatnonzero(split == TRAIN), np.flatnonzero(split == TEST)
    if not len(train) or not len(test):
        raise UserError(
            "The audit needs train (0) and test (2) rows. Leave split out to get a seeded one, "
            "which needs groups of two examples or more."
        )
    if len(absent := np.setdiff1d(data.labels.codes, data.labels.codes[train])):
        raise UserError(f"The class {data.labels.names[absent[0]]!r} has no train row. Add some.")
    return train, test


def _measure(data: FeatureFile, attributes: Column) -> dict[str, Any]:
    train_rows, test_rows = _train_and_test_rows(data, attributes)
    everything = Split({}, data.labels.codes, attributes.codes)
    train, test = everything.take(train_rows), everything.take(test_rows)
    # The features are given, so there is nothing to prepare, and nothing is chosen on validation.
    dataset = Dataset(
        train, test, test, data.labels.names, attributes.names, lambda rows: rows["features"], ""
    )
    variants = ConfigDict({"strengths": STRENGTHS, "cross_targets": (), "inverse_l2": _INVERSE_L2})
    stress = StressTest(data.features[train_rows], dataset, _INVERSE_L2, variants)
    scores = dict(zip(_HEADS[1:], stress.score(data.features[test_rows], test), strict=True))
    if data.predictions is not None:
        scores["test"] = score(data.predictions[test_rows], test, dataset)

    held_out = stress.standardize(data.features[test_rows])
    centroids = metrics.stream_centroids(held_out, test.labels, test.attributes, **dataset.sizes)
    reliance = jax.jit(head_reliance)(jax.random.key(0), held_out, centroids, *stress.biased_head)
    geometry = measure_geometry(
        data.features, everything.labels, everything.attributes, dataset.sizes
    )
    description = describe_data(dataset)
    del description["counts"]["validation"]
    return {
        "split": "seeded" if data.split is None else "given",
        "geometry": geometry["values"] | {name: figure(value) for name, value in reliance.items()},
        "geometry_control": geometry["control"],
        **{head: scores[head].figures if head in scores else None for head in _HEADS},
        "intervals": {"geometry": geometry["intervals"]}
        | {k: s.intervals for k, s in scores.items()},
        "groups": {name: section.groups for name, section in scores.items()},
        "data": description,
    }


def audit_features(path: Path) -> Report:
    data = read_features(path)
    size, width = data.features.shape
    outputs = max(len(column.names) for column in (data.labels, data.attributes) if column)
    if not fits_the_solver(outputs, width):
        raise UserError(
            f"{outputs} classes or values x {width:,} features squared exceeds the limit of 2^27. "
            "Reduce the features first, with PCA for instance."
        )
    audit: dict[str, Any] = {
        "format_version": 1,
        "examples": size,
        "features": width,
        "notes": data.notes,
    }
    summary = f"{size:,} examples with {width:,} features, in {len(data.labels.names)} classes."
    if data.attributes:
        audit |= _measure(data, data.attributes)
        train, test = (np.sum(audit["data"]["counts"][split]) for split in ("train", "test"))
        summary += (
            f" The attribute has {len(data.attributes.names)} values. Heads are fitted on "
            f"{train:,} rows, of which {audit['data']['prevalence']:.1%} have a biased value (the "
            f"prevalence), and scored on {test:,}."
        )
        sections = stress_sections(audit)
    else:
        if data.split is not None or data.predictions is not None:
            data.notes.append("Without attributes, split and predictions are not used.")
        audit |= {"geometry": None, "stress": None, "suspects": find_suspects(data)}
        sections = suspect_sections(audit)
    sections = [Section("The file", [summary, *map(Note, data.notes)]), *sections]
    return Report(
        f"Audit of {path.name}", audit, as_text(sections), lambda: with_plots(sections, audit)
    )
