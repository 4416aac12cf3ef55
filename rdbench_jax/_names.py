"""Labels that are words, which the metrics number in sorted order outside `jit`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np


class Numbered(NamedTuple):
    codes: Any  # whatever was given, if it held no words
    names: tuple[str, ...] = ()


def _words(name: str, value: Any, mask: Any) -> np.ndarray:
    if isinstance(mask, jax.core.Tracer):
        raise ValueError(f"{name} must hold integers under jit, vmap and pmap.")
    # As objects, because NumPy would turn a NaN among words into the word "nan".
    entries = np.asarray(value, object)[np.asarray(mask)]
    for entry in set(entries):
        if not isinstance(entry, str):
            raise ValueError(
                f"{name} must hold integers only or words only, found {entry!r}. Fill missing "
                "values, or mask them with where=."
            )
    return entries


def number(
    name: str, value: Any, mask: Any, size: int | None = None, known: Sequence[str] = ()
) -> Numbered:
    """Numbers words after the `known` ones. Masked entries become 0."""
    words = _words(name, value, mask)
    names = (*known, *sorted(set(words).difference(known)))
    # Two batches that each lack a word would number the others differently.
    if size not in (None, len(names)):
        raise ValueError(
            f"{name} has {len(names)} different words, not the {size} that were announced. "
            "To merge batches, number the words yourself."
        )
    positions = {word: index for index, word in enumerate(names)}
    codes = np.zeros(len(mask), np.int32)
    codes[np.asarray(mask)] = [positions[word] for word in words]
    return Numbered(codes, names)
