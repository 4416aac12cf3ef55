"""Labels that are names and not codes, which the metrics number in sorted order outside `jit`.

A name is a word, an interval, an integer that can't be a code, or a `Combination` of those.
"""

import itertools
import math
import re
import unicodedata
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

Names = tuple[tuple[Any, ...], ...]  # of the classes and of the values; () for codes

SIGNS = (-1, 1)

_TRUTH_VALUES = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


class Numbered(NamedTuple):
    codes: Any  # whatever was given, if it held no names
    names: tuple[Any, ...] = ()


class Combination(NamedTuple):
    """The name of an attribute value that several columns make together."""

    columns: tuple[str, ...]
    values: tuple[Any, ...]

    def __repr__(self) -> str:
        return " & ".join(map(str, self.values))


def _is_interval(entry: Any) -> bool:
    return hasattr(entry, "closed") and hasattr(entry, "overlaps")


def _listed(value: Any) -> list[Any]:
    """A pandas categorical also lists the names that this batch lacks."""
    return list(getattr(getattr(value, "dtype", None), "categories", ()))


def _words(name: str, value: Any, mask: Any) -> np.ndarray:
    if isinstance(mask, jax.core.Tracer):
        raise ValueError(f"{name} must hold integers under jit, vmap and pmap.")
    # As objects, because NumPy would turn a NaN among words into the word "nan".
    entries = np.asarray(value, object)[np.asarray(mask)]
    distinct = set(entries)
    is_name = _is_interval if any(map(_is_interval, distinct)) else lambda e: isinstance(e, str)
    for entry in distinct:
        if not is_name(entry):
            raise ValueError(
                f"{name} must hold only integers, only words or only intervals, found {entry!r}. "
                "Fill missing values, or mask them with where=."
            )
    return entries


def number(
    name: str, value: Any, mask: Any, size: int | None = None, known: Sequence[str] = ()
) -> Numbered:
    """Numbers words or intervals after the `known` ones. Masked entries become 0."""
    words = _words(name, value, mask)
    occurring = set(words)
    listed = _listed(value)
    are_names = all(isinstance(word, str) or _is_interval(word) for word in listed)
    if len(listed) == size and not known and are_names:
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


def number_integers(values: np.ndarray, mask: np.ndarray, listed: Sequence[int] = ()) -> Numbered:
    """Takes integers for names. Masked entries become 0."""
    names = np.unique(listed if len(listed) else values[mask])
    codes = np.where(mask, np.searchsorted(names, values), 0).astype(np.int32)
    return Numbered(codes, tuple(names.tolist()))


def number_signed(value: Any, values: np.ndarray, mask: np.ndarray, size: int) -> Numbered:
    """Takes integers such as -1 and 1 for names, if there are `size` of them, and else for codes.

    Beside 0, a negative number is far likelier a code's mark for "unknown". It stays out of range,
    as it does under `jit`.
    """
    listed = _listed(value)
    if len(listed) != size or not all(isinstance(entry, int) for entry in listed):
        listed = np.unique(values[mask]).tolist() if values.min(where=mask, initial=0) < 0 else []
    if listed and len(listed) == size and min(listed) < 0 and 0 not in listed:
        return number_integers(values, mask, listed)
    return Numbered(values)


def warn_of_unknowns(name: str, names: Sequence[Any]) -> None:
    """-1 beside codes from 0 is how pandas and many data sets mark a missing value."""
    if tuple(names[:2]) == (-1, 0):
        warnings.warn(
            f"{name} has -1 beside 0, and -1 counts as a value of its own. If it means that the "
            "value is unknown, leave those examples out, for instance with where=.",
            stacklevel=2,
        )


def check_positive_class(classes: Sequence[Any]) -> None:
    """A single score is for the last of two words, which only yes and no or numbers make plain."""
    meanings: list[Any] = [meaning(name) for name in classes if isinstance(name, str)]
    if any(isinstance(each, str) for each in meanings) or meanings != sorted(meanings):
        raise ValueError(
            f"Scores [N] could be those of {classes[0]!r} or of {classes[-1]!r}. Say which with "
            f"labels such as `labels == {classes[0]!r}`."
        )


def check_same_start(predictions: np.ndarray, labels: np.ndarray) -> None:
    """An argmax counts from 0, also where the labels count from 1."""
    if not len(labels):
        return
    spans = [(int(codes.min()), int(codes.max())) for codes in (predictions, labels)]
    (first, last), (other_first, other_last) = sorted(spans)
    if (first, other_first) == (0, 1) and other_last > max(last, 1):
        predicted, actual = (f"from {low} to {high}" for low, high in spans)
        raise ValueError(
            f"predictions run {predicted}, and labels {actual}. If they mean the same classes, "
            "subtract 1 from those that start at 1. If these examples merely lack a class, pass "
            "num_classes where the function takes it, or give both as strings."
        )


def check_same_order(*columns: Any) -> None:
    """pandas would match these by their index, where the metrics match by position."""
    indexes = [column.index for column in columns if hasattr(column, "iloc")]
    for one, other in itertools.combinations(indexes, 2):
        if len(one) == len(other) and not one.equals(other) and set(one) == set(other):
            raise ValueError(
                "Two pandas arguments have the same index in different orders. To match their rows "
                "by it, call .reindex(first.index) on the second; to match them by position, pass "
                ".to_numpy()."
            )


def combine(
    frame: Any, columns: Sequence[Numbered], mask: np.ndarray, size: int | None
) -> Numbered:
    """Numbers the combinations that occur in a data frame's columns, each of which has names."""
    titles = tuple(map(str, frame.columns))
    rows = np.stack([column.codes[mask] for column in columns], axis=1)
    distinct, places = np.unique(rows, axis=0, return_inverse=True)
    occurring = [tuple(c.names[i] for c, i in zip(columns, row, strict=True)) for row in distinct]
    listed = [_listed(frame[title]) for title in frame.columns]
    names = occurring
    if math.prod(map(len, listed)) == size:
        names = sorted(itertools.product(*listed))
    if size not in (None, len(names)):
        raise ValueError(
            f"The columns {', '.join(titles)} have {len(names)} different combinations, not the "
            f"{size} that were announced. To merge batches, make each a pandas categorical."
        )
    positions = {values: index for index, values in enumerate(names)}
    codes = np.zeros(len(mask), np.int32)
    codes[mask] = np.array([positions[values] for values in occurring], int)[places.ravel()]
    return Numbered(codes, tuple(Combination(titles, values) for values in names))


def _kind(name: Any) -> str:
    if isinstance(name, Combination):
        return f"the columns {', '.join(name.columns)}"
    return "words" if isinstance(name, str) else "intervals" if _is_interval(name) else "integers"


def check_alike(first: Sequence[Any], second: Sequence[Any], part: str) -> None:
    """Refuses two parts of the data, such as batches, that may give one group two names."""
    if not (first and second):
        return
    if (kind := _kind(first[0])) != _kind(second[0]):
        raise ValueError(
            f"One {part} is labelled with {kind} and the other with {_kind(second[0])}."
        )
    if isinstance(first[0], Combination):
        by_column = (
            zip(*(name.values for name in names), strict=True) for names in (first, second)
        )
        for mine, theirs in zip(*by_column, strict=True):
            check_alike(mine, theirs, part)
    elif kind == "intervals":
        for one, other in itertools.pairwise(sorted({*first, *second})):
            if one.overlaps(other):
                raise ValueError(
                    f"The intervals {one} and {other} overlap. Cut each {part} at the same edges."
                )
    elif kind == "words":
        spellings = {meaning(word): word for word in set(first) - set(second)}
        for word in sorted(set(second) - set(first)):
            if twin := spellings.get(meaning(word)):
                raise ValueError(
                    f"One {part} has {twin!r} and the other {word!r}. Spell them alike."
                )


def meaning(word: Any) -> str | float:
    """What two spellings of one class have in common."""
    text = unicodedata.normalize("NFKC", str(word)).casefold().strip().strip("'\"").rstrip(".")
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
