"""The values that a config field may take."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple


class Range(NamedTuple):
    """A test of a field's value, with the words that say what passes it."""

    description: str  # completes "FIELD must be ..."
    allows: Callable[[Any], bool]
    choices: tuple[str, ...] = ()  # if it is a few words


POSITIVE = Range("above 0", lambda value: 0 < value < math.inf)
NOT_NEGATIVE = Range("0 or more", lambda value: 0 <= value < math.inf)
UP_TO_ONE = Range("above 0 and at most 1", lambda value: 0 < value <= 1)
BELOW_ONE = Range("at least 0 and below 1", lambda value: 0 <= value < 1)
CANDIDATES = Range(
    "2 to 16 different numbers, each 0 or more",
    lambda values: 2 <= len(set(values)) <= 16 and all(map(NOT_NEGATIVE.allows, values)),
)


def between(low: float, high: float) -> Range:
    return Range(f"from {low} to {high:,}", lambda value: low <= value <= high)


def one_of(*choices: str) -> Range:
    return Range(f"one of {', '.join(choices)}", lambda value: value in choices, choices)
