"""The words that an audit may use, as directions among the photographs' embeddings."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rdbench_jax._core.notes import note
from rdbench_jax.auditing.images.embeddings import embed_texts, unit_length
from rdbench_jax.data.dataset import numbered_lines
from rdbench_jax.errors import UserError
from rdbench_jax.tables import category_key

DEFAULT_WORDS = Path(__file__).with_name("words.txt")
MOST_WORDS, MOST_CHARACTERS = 10_000, 100

_PROMPT, _NO_WORD = "a photo of {}", "a photo"
# Against "dog", this takes in "puppy" and "pet", and leaves "wolf" and "animal".
_SAME_AS_A_CLASS = 0.6
# What embeddings of any text share, to take out of a list too short to show it in its own mean.
_ANYTHING = (
    *("something", "a thing", "an object", "a place", "a scene", "a view", "a subject", "an item"),
    *("an example", "a detail", "a situation", "an event", "a shape", "a surface", "it", "this"),
)
_FEWEST_TO_CENTRE = 100
_SAYS_NOTHING = {"", "yes", "no", "true", "false", "y", "label", "class", "target"}
_CODE = re.compile(r"\d{3}|^(class )?\d+$|^.$")


class Vocabulary(NamedTuple):
    words: list[str]
    directions: np.ndarray  # [W, D], centred and of unit length
    names_a_class: np.ndarray  # bool [W]
    classes: np.ndarray  # [K, D], the directions of their names, or 0 for one that is a code


def read_words(path: Path) -> list[str]:
    """A word or phrase on each line. Blank lines, repeats and lines that start with # are left."""
    if not path.is_file():
        raise UserError(f"There is no file {path}. --words takes a text file, with a word a line.")
    if path.stat().st_size > 4 * MOST_WORDS * MOST_CHARACTERS:
        raise UserError(f"{path} is too large for a list of at most {MOST_WORDS:,} words.")
    words: dict[object, str] = {}
    for number, line in numbered_lines(path):
        # A spreadsheet may have saved quotes and empty cells around it.
        word = " ".join(line.split()).strip(' ,;"')
        if not word or word.startswith("#"):
            continue
        if len(word) > MOST_CHARACTERS or "\0" in word:
            raise UserError(
                f"{path}, line {number} isn't a word or a phrase of at most {MOST_CHARACTERS} "
                "characters. Put each on its own line, in UTF-8 text."
            )
        words.setdefault(category_key(word), word)
    if not words:
        raise UserError(f"{path} has no words. Write one on each line, or leave --words out.")
    if len(words) > MOST_WORDS:
        raise UserError(f"{path} has {len(words):,} words, and the limit is {MOST_WORDS:,}.")
    if len(words) == 1 and "," in (only := next(iter(words.values()))):
        note(f"{only!r} is read as one phrase. To give several words, put each on its own line.")
    return list(words.values())


def _plain(name: str) -> str:
    return " ".join(re.split(r"[\W_]+", name.casefold())).strip()


def _class_texts(class_names: Sequence[str], target: str) -> list[str]:
    """What each class is called, or "". Those such as 0 and 1 mean what their column is called."""
    column = "" if _plain(target) in _SAYS_NOTHING else _plain(target)
    texts = [
        column if name in _SAYS_NOTHING or _CODE.search(name) else name
        for name in map(_plain, class_names)
    ]
    if not any(texts):
        note("the classes' names are codes, so words that merely name a class can't be set aside.")
    return texts


def embed_vocabulary(
    weights: str, words: list[str], class_names: Sequence[str], target: str
) -> Vocabulary:
    classes = _class_texts(class_names, target)
    is_short = len(words) < _FEWEST_TO_CENTRE
    texts = [*words, *classes, *(_ANYTHING * is_short)]
    vectors = embed_texts(weights, [_NO_WORD, *map(_PROMPT.format, texts)])
    vectors -= (vectors[-len(_ANYTHING) :] if is_short else vectors[1 : len(words) + 1]).mean(0)
    # Words for a picture's flaws and marks lie near the bare "a photo", and a flawed picture
    # matches that less well, which would cancel what it gains on the word itself.
    vague, vectors = unit_length(vectors[0]), vectors[1:]
    vectors = unit_length(vectors - np.outer(vectors @ vague, vague))
    directions, names, _ = np.split(vectors, [len(words), len(words) + len(classes)])
    names[[not text for text in classes]] = 0
    return Vocabulary(
        words, directions, (directions @ names.T).max(axis=1) > _SAME_AS_A_CLASS, names
    )
