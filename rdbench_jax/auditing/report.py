"""What an audit returns."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rdbench_jax.report.page import Section


class Report(NamedTuple):
    """One audit, for programs and for people.

    Attributes:
        title: of the page.
        json: plain values with `format_version`. Undefined figures are None, never NaN.
        text: for the terminal, with the user's text escaped.
        sections: makes the page's sections. Plots take time, so they are drawn only on demand.
    """

    title: str
    json: dict[str, Any]
    text: str
    sections: Callable[[], Sequence[Section]]

    def __repr__(self) -> str:
        return self.text
