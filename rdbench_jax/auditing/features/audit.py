"""Audits features from any framework: their geometry, and the whole stress test."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

from rdbench_jax import metrics
from rdbench_jax.auditing.features.geometry import measure_geometry, shuffled_within
from rdbench_jax.auditing.features.sections import (
    stress_sections,
    suspect_sections,
    with_plots,
)
from rdbench_jax.auditing.features.suspects import find_suspects
from rdbench_jax.auditing.report import Report
from rdbench_jax.auditing.significance import LEVEL, clearest_gap
from rdbench_jax.auditing.text import as_text
from rdbench_jax.data.dataset import Dataset, Split
from rdbench_jax.data.features.file import (
    TEST,
    TRAIN,
    VALIDATION,
    Column,
    FeatureFile,
    read_features,
    seeded_split,
)
from rdbench_jax.data.features.repeats import counted_once, first_rows
from rdbench_jax.diagnostics.fresh_heads import OTHER_INVERSE_L2, FreshHeads, fits_the_solver
from rdbench_jax.diagnostics.linear import LinearHead
from rdbench_jax.diagnostics.monitor import head_reliance
from rdbench_jax.errors import UserError
from rdbench_jax.evaluation.description import describe_data
from rdbench_jax.evaluation.scores import Figures, figure, score
from rdbench_jax.evaluation.stress_scores import score_by_c, score_heads
from rdbench_jax.report.page import Note, Section

_INVERSE_L2 = 1.0
_HEADS = ("test", "stress", "balanced_head")


def _train_and_test_rows(data: FeatureFile, attributes: Column) -> tuple[np.ndarray, np.ndarray]:
    split = data.split
    if split is None:
        groups = data.labels.codes * len(attributes.names) + attributes.codes
        split = seeded_split(groups[first_rows(data.sources)])[data.sources]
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
            "which needs groups of two different examples or more."
        )
    if len(absent := np.setdiff1d(data.labels.codes, data.labels.codes[train])):
        raise UserError(f"The class {data.labels.names[absent[0]]!r} has no train row. Add some.")
    return train, test


def _count_shared_rows(data: FeatureFile, train: np.ndarray, test: np.ndarray) -> int:
    if shared := int(np.isin(data.sources[test], data.sources[train]).sum()):
        data.notes.append(
            f"The splits share examples: {shared:,} of the {len(test):,} scored rows are identical "
            "to a train row, so the accuracies are too good. Remove them, or leave split out."
        )
    return shared


def _group_gap(predictions: np.ndarray, test: Split, dataset: Dataset) -> dict[str, Any] | None:
    """The group that most clearly trails the rest of its class, and whether chance explains it."""
    hits = predictions == test.labels
    once = np.arange(len(test)) if test.sources is None else counted_once(test.sources, test.labels)
    correct, counts = np.zeros((2, *dataset.train_counts.shape), int)
    for table, rows in ((correct, once[hits[once]]), (counts, once)):
        np.add.at(table, (test.labels[rows], test.attributes[rows]), 1)
    if not (gap := clearest_gap(correct, counts)):
        return None
    in_class, has_value = test.labels == gap["class"], test.attributes == gap["attribute"]
    return {
        "class": dataset.class_names[gap["class"]],
        "attribute": dataset.attribute_names[gap["attribute"]],
        "accuracy": float(hits[in_class & has_value].mean()),
        "rest_of_class_accuracy": float(hits[in_class & ~has_value].mean()),
        "p_value": gap["p_value"],
        "significant": gap["p_value"] <= LEVEL,
    }


def _reliance(
    features: np.ndarray, test: Split, attributes: np.ndarray, head: LinearHead, dataset: Dataset
) -> Figures:
    centroids = metrics.stream_centroids(features, test.labels, attributes, **dataset.sizes)
    reliance = jax.jit(head_reliance)(jax.random.key(0), features, centroids, *head)
    return {name: figure(value) for name, value in reliance.items()}


def _measure(data: FeatureFile, attributes: Column) -> dict[str, Any]:
    train_rows, test_rows = _train_and_test_rows(data, attributes)
    shared_rows = _count_shared_rows(data, train_rows, test_rows)
    has_copies = data.sources.max() + 1 < len(data.sources)
    sources = data.sources if has_copies else None
    everything = Split({}, data.labels.codes, attributes.codes, sources=sources)
    train, test = everything.take(train_rows), everything.take(test_rows)
    # The features are given, so there is nothing to prepare, and nothing is chosen on validation.
    dataset = Dataset(
        train, test, test, data.labels.names, attributes.names, lambda rows: rows["features"], ""
    )
    heads = FreshHeads(
        data.features[train_rows], dataset, _INVERSE_L2, other_inverse_l2=OTHER_INVERSE_L2
    )
    both = score_heads(heads, data.features[test_rows], test, dataset)
    scores, biased_head = dict(zip(_HEADS[1:], both, strict=True)), heads.linear["biased"]
    scores["stress_by_c"] = score_by_c(heads, data.features[test_rows], test, dataset)
    held_out = heads.standardize(data.features[test_rows])
    predictions = {"stress": biased_head.predict(held_out)}
    if data.predictions is not None:
        predictions["test"] = data.predictions[test_rows]
        scores["test"] = score(predictions["test"], test, dataset)

    reliance, blind_reliance = (
        _reliance(held_out, test, values, biased_head, dataset)
        for values in (test.attributes, shuffled_within(test.labels, test.attributes))
    )
    once = counted_once(data.sources, everything.labels) if has_copies else slice(None)
    geometry = measure_geometry(
        data.features[once], everything.labels[once], everything.attributes[once], dataset.sizes
    )
    description = describe_data(dataset)
    del description["counts"]["validation"]
    data.notes.extend(description["notes"])
    return {
        "split": "seeded" if data.split is None else "given",
        "shared_test_rows": shared_rows,
        "geometry": geometry["values"] | reliance,
        "geometry_control": geometry["control"] | blind_reliance,
        "geometry_test": geometry["test"],
        "group_gaps": {head: _group_gap(p, test, dataset) for head, p in predictions.items()},
        **{head: scores[head].figures if head in scores else None for head in _HEADS},
        "stress_by_c": scores["stress_by_c"].figures,
        "inverse_l2": _INVERSE_L2,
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
        "distinct_examples": int(data.sources.max()) + 1,
        "features": width,
        "notes": data.notes,
    }
    summary = f"{size:,} examples with {width:,} features, in {len(data.labels.names)} classes."
    if data.attributes:
        audit |= _measure(data, data.attributes)
        train, test = (np.sum(audit["data"]["counts"][split]) for split in ("train", "test"))
        summary += (
            f" The attribute has {len(data.attributes.names)} values. Heads are fitted on "
            f"{train:,} rows, of which {audit['data']['prevalence']:.1%} have an attribute value "
            f"that is biased towards a class (the prevalence, at {audit['data']['threshold']} "
            f"nats), and scored on {test:,}."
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
