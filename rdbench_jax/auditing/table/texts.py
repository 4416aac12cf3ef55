"""Tells a column of free text from others, and finds which rows hold each of its words."""

import unicodedata
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MOST_BYTES = 50_000_000  # of one column; a longer one is sampled
SAMPLED_CELLS = 1000
_FEWEST_WORDS = 3  # in a cell of free text, on average
_LEAST_DISTINCT = 0.1
_BETWEEN_WORDS = r"[^\pL\pM\pN']+"


class Words(NamedTuple):
    vocabulary: list[str]
    searched: np.ndarray  # the rows that were kept
    rows: np.ndarray  # with `codes`, an entry for each different word of each of those rows
    codes: np.ndarray


def _filled(cells: pa.Array) -> pa.Array:
    return cells.filter(pc.not_equal(pc.utf8_trim_whitespace(cells), ""))


def is_free_text(cells: pa.Array) -> bool:
    """Whether the first filled cells have several words each, and aren't a few set phrases."""
    if not len(sample := _filled(cells)[:SAMPLED_CELLS]):
        return False
    words = pc.mean(pc.count_substring_regex(sample, r"\S*\pL\S*")).as_py()
    return words >= _FEWEST_WORDS and len(sample.unique()) >= _LEAST_DISTINCT * len(sample)


class _Chunk(NamedTuple):
    rows: np.ndarray
    draws: np.ndarray  # A row is kept while its draw is under the share that is kept.
    cells: pa.Array

    def thinned(self, share: float) -> "_Chunk":
        kept = self.draws < share
        return _Chunk(self.rows[kept], self.draws[kept], self.cells.filter(kept))


class TextReader:
    """Keeps a column's cells, or a seeded sample of them, unless they prove to be no free text.

    Attributes:
        is_text: None until a filled cell has been seen.
    """

    def __init__(self, is_text: bool | None = None) -> None:
        self.is_text = is_text
        self._chunks: list[_Chunk] = []
        self._rng, self._rows, self._share = np.random.RandomState(0), 0, 1.0

    def add(self, cells: pa.Array) -> None:
        if self.is_text is None and len(_filled(cells)):
            self.is_text = is_free_text(cells)
        if self.is_text is False:
            self._chunks = []
            return
        rows = self._rows + np.arange(len(cells))
        self._rows += len(cells)
        chunk = _Chunk(rows, self._rng.random_sample(len(cells)), cells)
        self._chunks.append(chunk.thinned(self._share))
        while sum(chunk.cells.nbytes for chunk in self._chunks) > MOST_BYTES:
            self._share /= 2
            self._chunks = [chunk.thinned(self._share) for chunk in self._chunks]

    def finish(self) -> Words:
        """A word is a run of letters, digits and inner apostrophes, in lower case."""
        searched = np.concatenate([chunk.rows for chunk in self._chunks])
        cells, self._chunks = pa.concat_arrays([chunk.cells for chunk in self._chunks]), []
        cells = pc.replace_substring(pc.utf8_lower(cells), "\u2019", "'")
        # Few pieces between spaces differ, so the slow pattern sees each of them only once.
        pieces = pc.utf8_split_whitespace(cells)
        encoded = pieces.flatten().dictionary_encode()
        normal = [unicodedata.normalize("NFC", piece) for piece in encoded.dictionary.to_pylist()]
        parts = pc.split_pattern_regex(pa.array(normal, pa.string()), _BETWEEN_WORDS)
        words = pc.utf8_trim(parts.flatten(), "'").dictionary_encode()
        found = pa.ListArray.from_arrays(parts.offsets, words.indices).take(encoded.indices)
        places = pc.list_parent_indices(pieces).take(pc.list_parent_indices(found)).to_numpy()
        vocabulary = words.dictionary.to_pylist()
        width = max(len(vocabulary), 1)
        places, codes = np.divmod(pc.unique(places * width + found.flatten().to_numpy()), width)
        is_word = np.array([bool(word) for word in vocabulary], bool)[codes]
        return Words(vocabulary, searched, searched[places[is_word]], codes[is_word])
