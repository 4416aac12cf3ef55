"""MultiNLI's sentence pairs, from JSON Lines or from tab-separated files."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, TextIO

from rdbench_jax.errors import UserError

CLASSES = ("contradiction", "entailment", "neutral")

_NO_CONSENSUS = "-"
_FIELDS = (("sentence1", "sentence2", "gold_label"), ("premise", "hypothesis", "label"))


class Pair(NamedTuple):
    premise: str
    hypothesis: str
    label: int


def _parse(record: Mapping[str, str]) -> Pair | None:
    fields = next((names for names in _FIELDS if all(name in record for name in names)), None)
    if fields is None:
        raise ValueError(f"it needs the fields {', '.join(_FIELDS[0])}")
    premise, hypothesis, label = (record[name] for name in fields)
    if not all(isinstance(value, str) for value in (premise, hypothesis, label)):
        raise ValueError("its sentences and its label must be text")
    label = label.strip().lower()
    if label not in (*CLASSES, _NO_CONSENSUS):
        raise ValueError(f"its label {label[:40]!r} is none of {', '.join(CLASSES)}")
    return None if label == _NO_CONSENSUS else Pair(premise, hypothesis, CLASSES.index(label))


def _cells(line: str) -> list[str]:
    # These files aren't quoted, and many a sentence opens a quote that it never closes.
    return line.rstrip("\r\n").split("\t")


def _pairs(path: Path, file: TextIO) -> Iterator[Pair | None]:
    lines = ((number, line) for number, line in enumerate(file, 1) if line.strip())
    is_json = path.suffix == ".jsonl"
    header = [] if is_json else _cells(next(lines, (0, ""))[1].lower())
    for number, line in lines:
        try:
            cells = json.loads(line) if is_json else zip(header, _cells(line), strict=False)
            yield _parse(dict(cells))
        except (ValueError, TypeError, RecursionError) as error:
            raise UserError(
                f"{path}, line {number:,} is no sentence pair: {error}. Correct it or, if the "
                "file is cut short, download it again."
            ) from error


def read_pairs(path: Path) -> list[Pair]:
    """In the file's order, without those on whose label the annotators didn't agree."""
    try:
        with path.open(encoding="utf-8-sig", newline="\n") as file:
            pairs = [pair for pair in _pairs(path, file) if pair]
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Download it again.") from error
    if not pairs:
        raise UserError(f"{path} holds no sentence pairs. Download it again.")
    return pairs
