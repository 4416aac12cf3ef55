"""Where a random search draws a config field's values from.

Each kind turns a quantile, uniform in [0, 1), and the recipe's value into a value to try.
"""

import dataclasses
import math
from typing import Any

from rdbench_jax.errors import UserError


def _check_bounds(low: float, high: float, floor: float) -> None:
    if not floor < low < high < math.inf:
        above = " that are above 0" if floor == 0 else ""
        raise UserError(f"A search needs a low and a higher bound{above}, not {low} and {high}.")


@dataclasses.dataclass(frozen=True)
class Uniform:
    """Evenly between two bounds."""

    low: float
    high: float

    def __post_init__(self) -> None:
        _check_bounds(self.low, self.high, -math.inf)

    def at(self, quantile: float, recipe: Any) -> Any:
        """The value at this quantile."""
        return self.low + quantile * (self.high - self.low)


@dataclasses.dataclass(frozen=True)
class LogUniform:
    """Between two positive bounds, with each power of ten equally likely."""

    low: float
    high: float

    def __post_init__(self) -> None:
        _check_bounds(self.low, self.high, 0)

    def at(self, quantile: float, recipe: Any) -> Any:
        """The value at this quantile."""
        return self.low * (self.high / self.low) ** quantile


@dataclasses.dataclass(frozen=True)
class Around:
    """From the recipe's value divided by `factor` to that value times `factor`, on a log scale.

    It suits a field whose good values depend on the backbone, such as a rate. A 0 stays 0.
    """

    factor: float

    def __post_init__(self) -> None:
        if not 1 < self.factor < math.inf:
            raise UserError(f"Around takes a factor above 1, not {self.factor}.")

    def at(self, quantile: float, recipe: Any) -> Any:
        """The value at this quantile."""
        return recipe * self.factor ** (2 * quantile - 1)


@dataclasses.dataclass(frozen=True, init=False)
class OneOf:
    """One of a few values, each equally likely."""

    values: tuple[Any, ...]

    def __init__(self, *values: Any) -> None:
        if len(values) < 2:
            raise UserError("OneOf takes two or more values, as in OneOf(0.1, 0.5).")
        object.__setattr__(self, "values", values)

    def at(self, quantile: float, recipe: Any) -> Any:
        """The value at this quantile."""
        return self.values[int(quantile * len(self.values))]


Search = Uniform | LogUniform | Around | OneOf
