"""Where a model fails: the slices of each class with the most errors, and whether by chance.

Each slice gets Fisher's exact test within its class, with Bonferroni's correction for every slice
that was searched. Values, pairs and words each have an equal part of the 5%.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rdbench_jax.auditing.table import slices
from rdbench_jax.auditing.table.measures import Figures
from rdbench_jax.auditing.table.texts import Words
from rdbench_jax.evaluation.shortcut_gap import exact_high, exact_low

FEWEST_ERRORS = 10

_ALPHA = 0.05
_LISTED = {"column": 20, "pair": 5, "word": 20}  # in each class
_MOST_PAIRED_COLUMNS = 100
_MOST_PAIRED_ROWS = 5 * 10**8  # rows times pairs


class Coded(NamedTuple):
    """A column in which every row has a value."""

    codes: np.ndarray
    values: Sequence[str]


def _chance(tally: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """That so many of the whole's errors, or more, would fall into the part at random."""
    from scipy.stats import hypergeom

    return hypergeom.sf(tally[..., 1] - 1, whole[..., 0], whole[..., 1], tally[..., 0])


def _accuracy(tally: np.ndarray) -> float:
    return float((tally[0] - tally[1]) / tally[0])


def _describe(
    kind: str, found: np.ndarray, tests: int, names: Sequence[str], values: Sequence[Sequence[str]]
) -> list[Figures]:
    fails_with = found["strength"] >= 0
    failing = np.where(fails_with[:, None], found["tally"], found["whole"] - found["tally"])
    chances = _chance(failing, found["whole"])
    if kind == "pair":
        chances = np.maximum(chances, _chance(failing[:, None], found["parents"]).max(axis=1))
    right, tail = failing[:, 0] - failing[:, 1], _ALPHA / 2 / max(tests, 1)
    ends = np.stack([end(right, failing[:, 0], tail) for end in (exact_low, exact_high)], axis=1)
    entries = []
    for index, one in enumerate(found):
        places = one["columns"][: 1 + (kind == "pair")].tolist()
        columns = [names[place] for place in places]
        own = [values[place][code] for place, code in zip(places, one["values"], strict=False)]
        phrase = " and ".join(f"{name} = {value}" for name, value in zip(columns, own, strict=True))
        p_value, rest = min(1.0, float(chances[index]) * tests), one["whole"] - one["tally"]
        entries.append(
            {
                "kind": kind,
                "word": own[0] if kind == "word" else phrase,
                "columns": columns,
                "values": own,
                "fails_with": bool(fails_with[index]),
                "rows_with": int(one["tally"][0]),
                "rows_without": int(rest[0]),
                "accuracy_with": _accuracy(one["tally"]),
                "accuracy_without": _accuracy(rest),
                "interval": ends[index].tolist(),
                "strength": abs(float(one["strength"])),
                "p_value": p_value,
                "significant": p_value <= _ALPHA,
            }
        )
        if kind == "pair":
            entries[-1]["accuracy_with_one"] = [_accuracy(p - one["tally"]) for p in one["parents"]]
    return entries


def clearest_first(entry: Figures) -> tuple[bool, float]:
    return not entry["significant"], -entry["strength"]


def _columns_to_pair(ranking: list[int], rows: int) -> list[int]:
    most = max(2, math.isqrt(2 * _MOST_PAIRED_ROWS // rows))
    return ranking[: min(most, _MOST_PAIRED_COLUMNS)]


def find_failures(
    labels: Coded, wrong: np.ndarray, columns: Mapping[str, Coded], texts: Mapping[str, Words]
) -> Figures:
    """The JSON's `failures` and `shortcuts`. Every row that is given has a prediction."""
    errors = slices.Errors(labels.codes.astype(np.intp), wrong, len(labels.values))
    summary: Figures = {
        "rows": len(wrong),
        "errors": int(wrong.sum()),
        "classes": {
            name: {"rows": rows, "errors": count}
            for name, (rows, count) in zip(labels.values, errors.by_class().tolist(), strict=True)
        },
        "text_columns": list(texts),
    }
    if summary["errors"] < FEWEST_ERRORS:
        columns, texts = {}, {}

    codes = [column.codes for column in columns.values()]
    singles = [slices.search_column(errors, *entry) for entry in enumerate(codes)]
    best = [np.abs(search.slices["strength"]).max(initial=0) for search in singles]
    ranking = sorted(range(len(codes)), key=lambda index: -best[index])
    paired = _columns_to_pair(ranking, len(wrong))
    searches = {
        "column": slices.joined(singles),
        "pair": slices.search_pairs(errors, codes, paired),
        "word": slices.joined(
            [
                slices.search_words(errors, len(codes) + index, words, _LISTED["word"])
                for index, words in enumerate(texts.values())
            ]
        ),
    }

    names = [*columns, *texts]
    values = [*(c.values for c in columns.values()), *(t.vocabulary for t in texts.values())]
    kinds = sum(search.tests > 0 for search in searches.values())
    class_words = {name.lower() for name in labels.values}
    shortcuts: dict[str, list[Figures]] = {name: [] for name in labels.values}
    for kind, search in searches.items():
        found = slices.strongest(search.slices, _LISTED[kind])
        entries = _describe(kind, found, kinds * search.tests, names, values)
        for label, entry in zip(found["label"], entries, strict=True):
            if kind == "word":
                entry["names_class"] = entry["word"] in class_words and entry["word"].isalpha()
            if kind != "pair" or entry["significant"]:
                shortcuts[labels.values[label]].append(entry)
    summary |= {
        "searched": {kind: search.tests for kind, search in searches.items()},
        "ranking": [names[index] for index in ranking],
        "paired_columns": len(paired),
    }
    ordered = {name: sorted(entries, key=clearest_first) for name, entries in shortcuts.items()}
    return {"failures": summary, "shortcuts": ordered}


def all_slices(audit: Figures) -> list[Figures]:
    """Those of every class, each with its `class`."""
    entries = ({"class": name, **e} for name, own in audit["shortcuts"].items() for e in own)
    return sorted(entries, key=clearest_first)


def failing_side(entry: Figures) -> tuple[int, float, float]:
    """The rows on which the model fails, its accuracy on them, and that on the class's others."""
    own, other = ("with", "without") if entry["fails_with"] else ("without", "with")
    return entry[f"rows_{own}"], entry[f"accuracy_{own}"], entry[f"accuracy_{other}"]
