"""Audits features from any framework: their geometry, and the whole stress test."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from rdbench_jax import metrics
from rdbench_jax._core import escape
from rdbench_jax._core.notes import collect_notes
from rdbench_jax.auditing.features.geometry import measure_geometry, shuffled_within
from rdbench_jax.auditing.features.sections import audit_sections
from rdbench_jax.auditing.features.suspects import find_suspects
from rdbench_jax.auditing.features.verdict import (
    clearest_sign,
    is_shortcut,
    stress_verdict,
    suspect_verdict,
)
from rdbench_jax.auditing.report import Report
from rdbench_jax.auditing.significance import LEVEL, clearest_gap, pooled_gap
from rdbench_jax.data.copies import without_shared
from rdbench_jax.data.dataset import Dataset, Split
from rdbench_jax.data.features.file import UNNAMED, Column, FeatureFile, read_features, seeded_split
from rdbench_jax.data.features.repeats import counted_once, first_rows
from rdbench_jax.data.splitting import TEST, TRAIN, VALIDATION
from rdbench_jax.diagnostics.fresh_heads import OTHER_INVERSE_L2, FreshHeads
from rdbench_jax.diagnostics.linear import SIZE_LIMITS, LinearHead, fits_the_solver
from rdbench_jax.diagnostics.monitor import head_reliance
from rdbench_jax.errors import UserError
from rdbench_jax.evaluation.description import describe_data
from rdbench_jax.evaluation.scores import Figures, figure, score
from rdbench_jax.evaluation.stress_scores import score_sections

_INVERSE_L2 = 1.0
_HEADS = ("test", "stress", "balanced_head")

_log = logging.getLogger(__name__)


def _train_and_test_rows(
    data: FeatureFile, attributes: Column
) -> tuple[np.ndarray, np.ndarray, int]:
    """Also the number of test rows that are left out as copies of train rows."""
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
    rows = np.flatnonzero(split != VALIDATION)
    with collect_notes() as notes:
        kept = without_shared(split[rows], data.sources[rows])
    data.notes.extend(notes)
    train, test = rows[kept == TRAIN], rows[kept == TEST]
    if not len(train) or not len(test):
        raise UserError(
            "The audit needs train (0) and test (2) rows. Leave split out to get a seeded one, "
            "which needs groups of two different examples or more."
        )
    if len(absent := np.setdiff1d(data.labels.codes, data.labels.codes[train])):
        raise UserError(f"The class {data.labels.names[absent[0]]!r} has no train row. Add some.")
    return train, test, len(rows) - len(train) - len(test)


def _tally(hits: np.ndarray, test: Split, dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """The right and all predictions [K, A], with copies counted once."""
    once = np.arange(len(test)) if test.sources is None else counted_once(test.sources, test.labels)
    correct, counts = np.zeros((2, *dataset.train_counts.shape), int)
    for table, rows in ((correct, once[hits[once]]), (counts, once)):
        np.add.at(table, (test.labels[rows], test.attributes[rows]), 1)
    return correct, counts


def _group_gap(hits: np.ndarray, test: Split, dataset: Dataset) -> dict[str, Any] | None:
    """The group that most clearly trails the rest of its class, and whether chance explains it."""
    if not (gap := clearest_gap(*_tally(hits, test, dataset))):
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
    train_rows, test_rows, shared_rows = _train_and_test_rows(data, attributes)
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
    scores = score_sections(heads, data.features[test_rows], test, dataset)
    biased_head = heads.linear["biased"]
    held_out = heads.standardize(data.features[test_rows])
    predictions = {"stress": biased_head.predict(held_out)}
    if data.predictions is not None:
        predictions["test"] = data.predictions[test_rows]
        scores["test"] = score(predictions["test"], test, dataset)
    hits = {head: predicted == test.labels for head, predicted in predictions.items()}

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
    return {
        "split": "seeded" if data.split is None else "given",
        "shared_test_rows": shared_rows,
        "geometry": geometry["values"] | reliance,
        "geometry_control": geometry["control"] | blind_reliance,
        "geometry_test": geometry["test"],
        "group_gaps": {head: _group_gap(own, test, dataset) for head, own in hits.items()},
        "pooled_gaps": {
            head: pooled_gap(*_tally(own, test, dataset), dataset.train_counts)
            for head, own in hits.items()
        },
        **{head: scores[head].figures if head in scores else None for head in _HEADS},
        "stress_by_c": scores["stress_by_c"].figures,
        "inverse_l2": _INVERSE_L2,
        "intervals": {"geometry": geometry["intervals"]}
        | {k: s.intervals for k, s in scores.items()},
        "groups": {name: section.groups for name, section in scores.items()},
        "data": description,
    }


def _measure_each(data: FeatureFile) -> dict[str, dict[str, Any]]:
    """Each attribute as if it were the only one. The clearest sign of a shortcut comes first."""
    measured: dict[str, dict[str, Any]] = {}
    total = len(data.each_attribute)
    for name, column in data.each_attribute.items():
        if total > 1:
            _log.info(f"Auditing {escape.terminal(name)} ({len(measured) + 1} of {total}).")
        figures = measured[name] = _measure(data, column)
        figures["shortcut_test"] = clearest_sign(figures, total)
        data.notes.extend(f"{name}: " * (total > 1) + note for note in figures["data"]["notes"])
    data.notes[:] = dict.fromkeys(data.notes)

    def order(name: str) -> tuple[bool, float, float]:
        figures = measured[name]
        sign = figures["shortcut_test"] or {"head": None, "p_value": np.inf}
        is_own = is_shortcut(figures) and sign["head"] == "test"
        gap = figures["stress"]["shortcut_gap"] or 0
        return not is_own, sign["p_value"], -gap

    return {name: measured[name] for name in sorted(measured, key=order)}


def audit_features(path: Path, attributes: str | Sequence[str] = ()) -> Report:
    """Audits a `.npz` file of features, for each of its attributes on its own.

    Args:
        path: a file in the form that docs/custom.md gives.
        attributes: the names of the attributes to audit. By default, all in the array `attributes`.
    """
    with collect_notes() as notes:
        data = read_features(
            path, [attributes] if isinstance(attributes, str) else attributes or ()
        )
    data.notes.extend(notes)
    size, width = data.features.shape
    outputs = max(len(column.names) for column in (data.labels, *data.each_attribute.values()))
    if not fits_the_solver(outputs, width):
        raise UserError(
            f"The file has {width:,} features and {outputs:,} classes or values, but the audit "
            f"takes {SIZE_LIMITS}. Reduce the features first, with PCA for instance."
        )
    audit: dict[str, Any] = {
        "format_version": 1,
        "examples": size,
        "distinct_examples": int(data.sources.max()) + 1,
        "features": width,
        "notes": data.notes,
    }
    if data.each_attribute:
        measured = _measure_each(data)
        first = next(iter(measured))
        audit |= {"attribute": first, **measured[first]}
        if len(measured) > 1:
            audit["attributes"] = measured
        verdict = stress_verdict(audit, path, is_named=first != UNNAMED)
    else:
        if data.split is not None or data.predictions is not None:
            data.notes.append("Without attributes, split and predictions are not used.")
        audit |= {"geometry": None, "stress": None, "suspects": find_suspects(data)}
        verdict = suspect_verdict(audit, path)
    outline = audit_sections(audit, verdict, has_plots=False)
    return Report(
        f"Audit of {path.name}",
        audit,
        outline,
        lambda: audit_sections(audit, verdict, has_plots=True),
    )
