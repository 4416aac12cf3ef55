"""What `predictions.npz` holds: every head's answer to each test example, and how it is scored."""

import dataclasses
import io
from collections.abc import Mapping

import numpy as np
from etils import epath
from ml_collections import ConfigDict

from rdbench_jax.data import DATASETS
from rdbench_jax.data.dataset import Dataset, Split
from rdbench_jax.errors import UserError
from rdbench_jax.evaluation.inspector import Assessment

PREDICTIONS = "predictions.npz"
STRESS_PREDICTIONS = "stress_predictions.npz"  # the same, for stress.json
OWN_HEAD = "own"


def _probabilities(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max(axis=1, keepdims=True), dtype=np.float32)
    probabilities = odds / odds.sum(axis=1, keepdims=True)
    # Rounding can tie two classes whose logits differ, and the largest must be the scored one.
    scored = logits.argmax(axis=1)
    tied = np.flatnonzero(probabilities.argmax(axis=1) != scored)
    probabilities[tied, scored[tied]] = np.nextafter(probabilities[tied, scored[tied]], 1)
    return probabilities


def encode_predictions(config: ConfigDict, dataset: Dataset, assessment: Assessment) -> bytes:
    """docs/training.md says what each array means."""
    test, has_attributes = dataset.test, dataset.has_attributes
    arrays = {
        "test_probabilities": _probabilities(np.asarray(assessment.test_logits, np.float32)),
        "test_labels": test.labels,
        "test_attributes": test.attributes if has_attributes else None,
        "test_identities": test.identities if dataset.identity_names else None,
        "test_sources": test.sources,
        "test_copies": test.copies,
        "test_seed": config.seed if DATASETS[config.data.name].depends_on_seed else None,
        "group_kinds": dataset.group_kinds if has_attributes else None,
        **{f"target_{name}": labels for name, labels in test.other_labels.items()},
        **{f"mixture_{name}": weights for name, weights in dataset.mixtures.items()},
        **{f"gap_{name}": pair for name, pair in dataset.gaps.items()},
        **{f"head_{name}": p.astype(np.int32) for name, p in assessment.fresh_predictions.items()},
    }
    content, present = io.BytesIO(), {k: v for k, v in arrays.items() if v is not None}
    np.savez_compressed(content, **present)  # type: ignore[arg-type]
    return content.getvalue()


@dataclasses.dataclass(frozen=True)
class Predictions:
    """A run's stored predictions. They need no data set."""

    test: Split  # without inputs
    heads: Mapping[str, np.ndarray]  # the classes that each predicted: OWN_HEAD and the fresh ones
    seed: int | None  # if the test examples were generated from it
    group_kinds: np.ndarray | None
    mixtures: Mapping[str, np.ndarray]
    gaps: Mapping[str, np.ndarray]  # the names of two mixtures


def _decode(arrays: Mapping[str, np.ndarray]) -> Predictions:
    def named(prefix: str) -> dict[str, np.ndarray]:
        return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}

    labels = arrays["test_labels"]
    test = Split(
        {},
        labels,
        arrays.get("test_attributes", np.zeros_like(labels)),
        int(arrays.get("test_copies", 1)),
        arrays.get("test_identities"),
        named("target_"),
        arrays.get("test_sources"),
    )
    heads = {OWN_HEAD: arrays["test_probabilities"].argmax(axis=1), **named("head_")}
    columns = [labels, test.attributes, *heads.values(), *test.other_labels.values()]
    if any(column.shape != (len(labels),) or column.min() < 0 for column in columns):
        raise ValueError("Its arrays don't fit together.")
    seed = int(arrays["test_seed"]) if "test_seed" in arrays else None
    return Predictions(
        test, heads, seed, arrays.get("group_kinds"), named("mixture_"), named("gap_")
    )


def read_predictions(path: epath.Path) -> Predictions | None:
    """None if there is no such file."""
    if not path.exists():
        return None
    content = io.BytesIO(path.read_bytes())
    try:
        return _decode(dict(np.load(content, allow_pickle=False)))
    except Exception as error:  # NumPy and zipfile have no common error type.
        raise UserError(f"{path} is damaged. Delete it.") from error
