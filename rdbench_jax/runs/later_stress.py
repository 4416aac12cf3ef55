"""Fills in a run's figures from a stress test that was made after it had finished."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, cast

from rdbench_jax.errors import UserError
from rdbench_jax.evaluation.stress_scores import show_c
from rdbench_jax.runs.folder import STRESS, Folder, Stored
from rdbench_jax.runs.results import Results

_SECTIONS = [
    split + name
    for split in ("", "validation_")
    for name in ("stress", "balanced_head", "stress_by_c")
]
# Another machine's rounding flips a few predictions of the same model, but never this share.
SAME_MODEL = 0.01


@dataclasses.dataclass(frozen=True)
class StressedLater(Stored):
    """Its results have the fresh heads and probes of `stress.json`."""


def inverse_l2(run: Stored) -> float | None:
    """The fresh heads' C, if the run has had a stress test."""
    return run.results.get("inverse_l2")


def _merged(run: Stored, later: Mapping[str, Any]) -> StressedLater:
    results: dict[str, Any] = {**run.results, **{k: later[k] for k in (*_SECTIONS, "inverse_l2")}}
    for part in ("intervals", "groups"):
        results[part] = results[part] | {name: later[part][name] for name in _SECTIONS}
    return StressedLater(run.path, run.config, run.digests, cast(Results, results))


def _with_later_test(run: Stored) -> Stored:
    """Raises a `UserError` that says why a `stress.json` is left out."""
    path, own, own_c = run.path / STRESS, run.results, inverse_l2(run)
    if isinstance(run, StressedLater) or not (later := Folder(run.path).read(STRESS)):
        return run
    if not later.keys() >= {*_SECTIONS, "inverse_l2", "intervals", "groups", "selection", "test"}:
        raise UserError(f"{path} is from an earlier version. Repeat the stress command.")
    distance = abs(later["test"]["accuracy"] - own["test"]["accuracy"])
    if later["selection"]["step"] != own["selection"]["step"] or distance > SAME_MODEL:
        raise UserError(f"{path} describes other weights. Repeat the stress command.")
    if own_c not in (None, later["inverse_l2"]):
        raise UserError(f"{path} has C = {show_c(later['inverse_l2'])}, unlike the run's own test.")
    known: dict[str, Any] = dict(own)
    is_news = any(later[name].keys() - (known.get(name) or {}) for name in _SECTIONS)
    return _merged(run, later) if is_news else run


def with_later_stress_tests(runs: Sequence[Stored]) -> tuple[list[Stored], list[str]]:
    """The runs of one row, and notes on the tests that are left out."""
    filled, notes = [], []
    for run in runs:
        try:
            filled.append(_with_later_test(run))
        except UserError as error:
            filled.append(run)
            notes.append(f"A later stress test is left out: {error}")
    if len(set(map(inverse_l2, filled)) - {None}) > 1:
        folders = ", ".join(str(run.path) for run in runs)
        return list(runs), [f"Later stress tests that differ in C are left out: {folders}."]
    return filled, notes
