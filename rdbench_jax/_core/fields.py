"""The declaration of a config field. Whatever reads a field declares it, once."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from rdbench_jax._core.ranges import Range
from rdbench_jax._core.search import OneOf, Search
from rdbench_jax.errors import UserError

_AS_DEFAULT: Any = object()


@dataclasses.dataclass(frozen=True)
class Field:
    """A config field.

    Attributes:
        default: its value unless a recipe or a flag sets another. It also fixes the type.
        meaning: one sentence, which `--help` shows.
        allowed: the values that it may take.
        read_if: given the config, whether the field has any effect. By default it always has.
        free: it can't change a result, so a run may resume with another value.
        before: what runs did before the field existed, if that isn't the default.
        parse: reads a flag's text, where the type alone doesn't say how.
        search: where a random search draws its values from. Without it, searches leave it alone.
        displaces: other fields, with the values that make way for this one when a flag sets it.
        traced: a method's number that only its `loss`, `batch_view` and `rate_factor` compute with.
            It is an argument of the compiled step, so all trials of a search share that step.
    """

    default: Any
    meaning: str
    allowed: Range | None = None
    _: dataclasses.KW_ONLY
    read_if: Callable[[Any], bool] | None = None
    free: bool = False
    before: Any = _AS_DEFAULT
    parse: Callable[[str], Any] | None = None
    search: Search | None = None
    displaces: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    traced: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.allowed, Range | None):
            raise UserError("A Field's third argument is a range, such as ranges.between(0, 1).")
        if not isinstance(self.search, Search | None):
            raise UserError("A Field's search is one such as search.LogUniform(0.01, 1).")
        kinds = (int, float) if isinstance(self.default, float) else (type(self.default),)
        if isinstance(self.search, OneOf):
            if not all(type(value) in kinds for value in self.search.values):
                raise UserError(f"{self.search} needs values of the type of {self.default!r}.")
        elif self.search and type(self.default) not in (int, float):
            raise UserError(f"{self.search} draws numbers. For {self.default!r}, use search.OneOf.")

    @property
    def when_absent(self) -> Any:
        """Its value in a stored config that lacks it."""
        return self.default if self.before is _AS_DEFAULT else self.before

    def at(self, default: Any) -> "Field":
        """The same field with another default."""
        return dataclasses.replace(self, default=default)


Fields = dict[str, Field]


def as_field(setting: Any) -> Field:
    """A bare default is a field too."""
    return setting if isinstance(setting, Field) else Field(setting, "")


def section(name: str, settings: Mapping[str, Any]) -> Fields:
    return {f"{name}.{key}": as_field(setting) for key, setting in settings.items()}
