"""Labels that are words, which the metrics number in sorted order outside `jit`."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

Names = tuple[tuple[str, ...], ...]  # the classes' words and the values'; () for integers

_TRUTH_VALUES = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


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
    occurring = set(words)
    # A pandas categorical also lists the words that this batch lacks.
    listed = getattr(getattr(value, "dtype", None), "categories", ())
    if len(listed) == size and not known and all(isinstance(word, str) for word in listed):
        occurring = set(listed)
    names = (*known, *sorted(occurring.difference(known)))
    # Two batches that each lack a word would number the others differently.
    if size not in (None, len(names)):
        raise ValueError(
            f"{name} has {len(names)} different words, not the {size} that were announced. "
            "To merge batches, number the words yourself, or make them a pandas categorical."
        )
    positions = {word: index for index, word in enumerate(names)}
    codes = np.zeros(len(mask), np.int32)
    codes[np.asarray(mask)] = [positions[word] for word in words]
    return Numbered(codes, names)


def meaning(word: str) -> str | float:
    """What two spellings of one class have in common."""
    text = unicodedata.normalize("NFKC", word).casefold().strip().strip("'\"").rstrip(".")
    try:
        return float(text) if text != "nan" else text
    except ValueError:
        return _TRUTH_VALUES.get(text, re.sub(r"[\s_]|(?<=[a-z])-(?=[a-z])", "", text))


def check_spelling(predicted: set[str], classes: Sequence[str]) -> None:
    """Refuses predictions that would count as errors only for how they are written."""
    meanings = {meaning(word): word for word in classes}
    strays = sorted(predicted.difference(classes))
    for stray in strays:
        if (word := meanings.get(meaning(stray))) is not None:
            raise ValueError(
                f"predictions have {stray!r} where labels have {word!r}. Spell them alike, or "
                "number the words yourself if these are different classes."
            )
    # A batch of one class may well be all wrong.
    if len(classes) > 1 and strays and len(strays) == len(predicted):
        raise ValueError(
            f"predictions such as {strays[:3]} share no word with labels such as "
            f"{list(classes[:3])}. Spell them alike, or number the words yourself."
        )
