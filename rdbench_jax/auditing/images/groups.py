"""Turns the audit's first finding into an attribute, and writes a table that `custom` trains on."""

import csv
import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.special

from rdbench_jax._core import escape
from rdbench_jax.auditing.images.photographs import full_paths
from rdbench_jax.auditing.images.slices import Slice
from rdbench_jax.auditing.images.vocabulary import Vocabulary
from rdbench_jax.data.copies import LEFT_OUT
from rdbench_jax.data.examples import Examples
from rdbench_jax.errors import UserError

_WORDS = 3
_RELATED = 0.3  # the correlation with the first word's score that another needs to join it
_SMALLEST_SHARE, _SMALLEST_GROUP = 0.04, 10
_ITERATIONS = 50
_SPLITS = ("train", "val", "test")


class Guess(NamedTuple):
    slices: list[Slice]  # whose words make up the score. The first names the attribute.
    has_word: np.ndarray  # bool [N]


def _related(slices: Sequence[Slice], images: np.ndarray, directions: np.ndarray) -> list[Slice]:
    """The first slice, and the next of its class that say much the same of these photographs."""
    own = [s for s in slices if s.label == slices[0].label]
    scores = images @ np.array([s.sign * directions[s.word] for s in own]).T
    scores -= scores.mean(axis=0)
    lengths = np.linalg.norm(scores, axis=0)
    agrees = scores.T @ scores[:, 0] >= _RELATED * lengths * lengths[0]
    return [s for s, is_related in zip(own, agrees, strict=True) if is_related][:_WORDS]


def _cuts(scores: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """[K]: the score above which a photograph of each class more likely has the attribute.

    The scores are fitted as two normal distributions of one variance, mixed in another proportion
    in each class. So it takes a darker coat to call a dog dark if few dogs are.
    """
    sizes = np.bincount(labels, minlength=classes)
    chances = (scores > scores.mean()).astype(float)
    cuts = np.full(classes, scores.mean())
    for _ in range(_ITERATIONS if 0 < chances.sum() < len(chances) else 0):
        high, low = (np.average(scores, weights=w) for w in (chances, 1 - chances))
        variance = np.mean(chances * (scores - high) ** 2 + (1 - chances) * (scores - low) ** 2)
        slope = (high - low) / max(variance, 1e-12)
        priors = (np.bincount(labels, chances, classes) + 0.5) / (sizes + 1)
        cuts = (high + low) / 2 - scipy.special.logit(priors) / slope
        chances = scipy.special.expit(slope * (scores - cuts[labels]))
    # A method can't learn from a group of two, so each class's rarer side gets a least size.
    for label in np.flatnonzero(sizes):
        share = min(max(_SMALLEST_SHARE, _SMALLEST_GROUP / sizes[label]), 0.5)
        cuts[label] = np.clip(
            cuts[label], *np.quantile(scores[labels == label], [share, 1 - share])
        )
    return cuts


def guess_attribute(
    slices: Sequence[Slice],
    images: np.ndarray,
    labels: np.ndarray,
    audited: np.ndarray,
    vocabulary: Vocabulary,
) -> Guess:
    """For all photographs, by a rule that is fitted on the rows `audited`."""
    first = slices[0]
    own = audited[labels[audited] == first.label]
    related = _related(slices, images[own], vocabulary.directions)
    direction = sum(first.sign * s.sign * vocabulary.directions[s.word] for s in related)
    scores = (images @ direction).astype(float)
    cuts = _cuts(scores[audited], labels[audited], len(vocabulary.classes))
    return Guess(related, scores > cuts[labels])


def check_names(paths: Sequence[str]) -> None:
    for path in paths:
        try:
            path.encode()
        except UnicodeEncodeError as error:
            raise UserError(
                f"The name {path!r} isn't UTF-8, as a table needs. Rename it."
            ) from error


def groups_table(photographs: Examples, parts: np.ndarray, word: str, has_word: np.ndarray) -> str:
    """CSV. Paths are absolute, so the table may lie anywhere, and no cell starts a formula."""
    classes = [escape.spreadsheet(name) for name in photographs.labels.class_names]
    values = [f"{side} {escape.terminal(word)}" for side in ("without", "with")]
    rows = zip(full_paths(photographs), photographs.labels.labels, has_word, parts, strict=True)
    table = csv.writer(text := io.StringIO())
    table.writerow(["filename", "label", "guessed_attribute", "split"])
    for path, label, side, part in rows:
        if part != LEFT_OUT:
            table.writerow([path, classes[label], values[int(side)], _SPLITS[part]])
    return text.getvalue()
