"""What an audit returns, and the words, commands and terminal text that all audits share."""

import contextlib
import csv
import io
import re
import shlex
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from rdbench_jax._core import escape
from rdbench_jax._core.table import Table
from rdbench_jax.errors import UserError
from rdbench_jax.report.page import Note, Section, Verdict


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


def listed(names: Iterable[str]) -> str:
    """Names as one flag's value.

    >>> listed(["sex", "age, years"])
    'sex,"age, years"'
    """
    text = io.StringIO()
    csv.writer(text, lineterminator="").writerow(names)
    return text.getvalue()


def command_line(module: str, flags: Iterable[tuple[str, object]]) -> str:
    """Quoted for the shell. Empty if a value has control characters, which can't be shown.

    >>> print(command_line("audit", [("table", "my $1.csv"), ("target", "y")]))
    python -m rdbench_jax.audit --table='my $1.csv' --target=y
    """
    words = (f"--{flag}={shlex.quote(str(value))}" for flag, value in flags)
    line = " ".join([f"python -m rdbench_jax.{module}", *words])
    return line if escape.terminal(line) == line else ""


def training_command(options: str, **data: object) -> str:
    """Trains the config `custom`, with these fields of `config.data`."""
    fields = ((f"config.data.{field}", value) for field, value in data.items())
    return command_line("main", [("config", f"custom:{options}"), *fields])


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


_WIDTH = 100


def _paragraph(text: str) -> str:
    text = escape.terminal(text)
    return textwrap.fill(text, _WIDTH, break_long_words=False, break_on_hyphens=False)


def as_text(sections: Sequence[Section]) -> str:
    """Plots are left out."""
    parts = []
    for section in sections:
        parts.append(f"== {escape.terminal(section.title)} ==")
        for block in section.blocks:
            if isinstance(block, Table):
                parts.append(f"{block.terminal()}\n{_paragraph(block.caption)}".rstrip())
            elif isinstance(block, Verdict):
                parts.append(_paragraph(block.text))
                # On one line, so that it can be pasted.
                parts += [f"    {escape.terminal(block.command)}"] * bool(block.command)
            elif isinstance(block, Note):
                parts.append(_paragraph(f"Note: {block.text}"))
            elif isinstance(block, str):
                parts.append(_paragraph(block))
    return "\n\n".join(parts)
