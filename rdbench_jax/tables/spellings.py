"""Categories from text, with one name for all the ways that each is written."""

import logging
import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from rdbench_jax.tables.numerals import as_text

# Codes such as 007 stay text, and so does 1,234, whose comma may mark thousands.
_NUMBER = re.compile(r"(?![-+]?[1-9]\d{0,2},\d{3}$)[-+]?(0|[1-9]\d*)([.,]\d+)?", re.ASCII)
_MOST_LISTED = 3


def category_key(cell: str) -> tuple[bool, Decimal | str]:
    """Equal for cells that name the same category. Numbers sort by size, and before words."""
    text = cell.strip()
    if _NUMBER.fullmatch(text):
        return False, Decimal(text.replace(",", "."))
    return True, unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ").casefold()


def _name(cell: str) -> str:
    text = cell.strip()
    return text.replace(",", ".") if _NUMBER.fullmatch(text) else text


def _note(finding: str, examples: Sequence[str], remedy: str = "") -> None:
    if examples:
        more = len(examples) - _MOST_LISTED
        listed = ", ".join(examples[:_MOST_LISTED]) + f" and {more:,} more" * (more > 0)
        logging.getLogger(__name__).warning(f"Note: {finding}: {listed}.{remedy}")


def _lookalikes(names: Sequence[str]) -> list[str]:
    """Pairs that differ in a closing stop, quotes, invisible marks or what joins their words."""
    first: dict[tuple[bool, Decimal | str], str] = {}
    pairs = []
    for name in names:
        bare = re.sub("[\u200b-\u200f\ufeff]", "", name).strip("'\"").rstrip(".,;")
        key = category_key(re.sub(r"(?<=\w)[\s_-]+(?=\w)", " ", bare))
        if first.setdefault(key, name) != name:
            pairs.append(f"{first[key][:40]!r} and {name[:40]!r}")
    return pairs


def merge_spellings(
    spellings: Sequence[str], counts: np.ndarray, title: str
) -> tuple[np.ndarray, list[str]]:
    """Each spelling's code, -1 if it is empty, and each category's commonest spelling."""
    groups: dict[tuple[bool, Decimal | str], list[int]] = {}
    for index in sorted(range(len(spellings)), key=lambda i: (-counts[i], spellings[i])):
        if spellings[index].strip():
            groups.setdefault(category_key(spellings[index]), []).append(index)
    codes, names, merges = np.full(len(spellings), -1, np.int32), [], []
    for code, key in enumerate(sorted(groups)):
        commonest, *others = groups[key]
        codes[groups[key]] = code
        names.append(_name(spellings[commonest]))
        merges += [f"{spellings[other][:40]!r} as {names[-1][:40]!r}" for other in others]
    _note(f"merged values of {title} that differ only in case, padding or number format", merges)
    _note(
        f"some values of {title} differ only in punctuation, and count as different ones",
        _lookalikes(names),
        " If they mean the same, spell them alike in the file.",
    )
    return codes, names


def categories(column: Any) -> tuple[np.ndarray, list[str]]:
    """Reads a column of text as categories.

    Values that differ only in letter case or padding are merged with a notice, as are 1 and 1.0.

    Args:
        column: a Series or sequence of N cells.

    Returns:
        Integer codes [N], with -1 for empty cells, and the sorted names that they index.

    >>> codes, names = categories(["dog", "", "NA", "dog"])
    >>> codes.tolist(), names
    ([0, -1, 1, 0], ['dog', 'NA'])
    """
    cells, title = as_text(column)
    encoded = cells.dictionary_encode()
    indices = encoded.indices.to_numpy()
    codes, names = merge_spellings(encoded.dictionary.to_pylist(), np.bincount(indices), title)
    return codes[indices], names
