"""Names, lists and shares as the audits write them."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence

from rdbench_jax.errors import UserError


def short(text: str, length: int = 40) -> str:
    return text if len(text) <= length else f"{text[: length - 11]}...{text[-8:]}"


def some(items: Sequence[str], most: int) -> str:
    more = f", and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more


def percent(share: float) -> str:
    """Never rounds to 0 or 100 what is neither."""
    if 0 < share < 0.0005:
        return "<0.1"
    return ">99.9" if 0.9995 <= share < 1 else f"{100 * share:.1f}"


def with_interval(share: float | None, interval: Sequence[float]) -> str:
    if share is None:
        return "-"
    return f"{percent(share)} [{percent(interval[0])}, {percent(interval[1])}]"


@contextlib.contextmanager
def with_flags(flags: Mapping[str, str]) -> Iterator[None]:
    """Wherever an error of the shared reader names one of these fields, it names the flag."""
    try:
        yield
    except UserError as error:
        message = str(error)
        for field, flag in flags.items():
            message = re.sub(rf"(--config\.)?\b{re.escape(field)}\b", flag, message)
        raise type(error)(message) from error
