"""Finds where a data set holds the same example twice, and keeps such copies from being scored.

Each example has a key, which it shares with its copies and with no other.
"""

import dataclasses
import unicodedata
from collections.abc import Hashable, Iterable, Sequence, Sized

import numpy as np

from rdbench_jax._core.notes import note
from rdbench_jax.data.dataset import Dataset
from rdbench_jax.data.splitting import SPLIT_NAMES, TEST, TRAIN, VALIDATION
from rdbench_jax.errors import UserError

LEFT_OUT = -1  # in place of a part


def first_copies(contents: Iterable[Hashable]) -> np.ndarray:
    """Keys: for each example, the position of the first with the same content."""
    first: dict[Hashable, int] = {}
    return np.array([first.setdefault(content, row) for row, content in enumerate(contents)], int)


def text_copies(texts: np.ndarray) -> np.ndarray:
    """The keys of texts [N] or pairs [N, 2], whatever their letter case and spacing."""

    def plain(text: str) -> str:
        return " ".join(unicodedata.normalize("NFC", text).casefold().split())

    return first_copies(tuple(map(plain, row)) for row in texts.reshape(len(texts), -1))


def pixel_copies(splits: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The keys of each split's images."""
    keys = first_copies(image.tobytes() for split in splits for image in split)
    return by_split(keys, splits)


def by_split(values: np.ndarray, splits: Sequence[Sized]) -> list[np.ndarray]:
    """Cuts `values` into pieces as long as the splits."""
    return np.split(values, np.cumsum([len(split) for split in splits])[:-1])


def without_shared(parts: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """`parts`, with `LEFT_OUT` for each held-out example that has a copy where it mustn't.

    Of a copy in validation and in test, the test split keeps its own.
    """
    kept = parts.copy()
    for part, others in ((TEST, [TRAIN]), (VALIDATION, [TRAIN, TEST])):
        is_own = parts == part
        is_shared = is_own & np.isin(keys, keys[np.isin(parts, others)])
        if part == TEST and is_own.any() and is_shared[is_own].all():
            raise UserError("Every test example is a copy of a training one. Test on new examples.")
        if is_shared.any():
            kept[is_shared] = LEFT_OUT
            note(
                f"left out {is_shared.sum():,} of {is_own.sum():,} {SPLIT_NAMES[part]} examples, "
                f"which have a copy in {' or '.join(SPLIT_NAMES[other] for other in others)}."
            )
    return kept


def note_shared(keys: Sequence[np.ndarray], what: str = "a copy") -> None:
    """Counts the held-out examples that training or the choice of a checkpoint has seen."""
    found = [
        f"{count:,} of {len(keys[later]):,} {SPLIT_NAMES[later]} examples have {what} in the "
        f"{SPLIT_NAMES[earlier]} split"
        for later, earlier in ((TEST, TRAIN), (VALIDATION, TRAIN), (TEST, VALIDATION))
        if (count := np.isin(keys[later], keys[earlier]).sum())
    ]
    if found:
        note(f"the splits share examples, which flatters the figures: {'; '.join(found)}.")


def sources(keys: np.ndarray) -> np.ndarray | None:
    """`Split.sources`, or None for a split without copies."""
    distinct, numbers = np.unique(keys, return_inverse=True)
    return numbers if len(distinct) < len(keys) else None


def with_copies_marked(dataset: Dataset, keys: Sequence[np.ndarray]) -> Dataset:
    """Notes what the splits share, and lets intervals allow for the copies within one."""
    note_shared(keys)
    return dataclasses.replace(
        dataset,
        validation=dataclasses.replace(dataset.validation, sources=sources(keys[VALIDATION])),
        test=dataclasses.replace(dataset.test, sources=sources(keys[TEST])),
    )
