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
from rdbench_jax.report.page import Block, Note, Section, Verdict

_WIDTH, _ROWS, _NOTES = 100, 5, 3


class Report(NamedTuple):
    """One audit, for programs and for people.

    Attributes:
        title: of the page.
        json: plain values with `format_version`. Undefined figures are None, never NaN.
        outline: the sections that are printed.
        sections: makes the page's sections. Plots take time, so they are drawn only on demand.
    """

    title: str
    json: dict[str, Any]
    outline: Sequence[Section]
    sections: Callable[[], Sequence[Section]]

    @property
    def text(self) -> str:
        """For the terminal, with the user's text escaped."""
        return _as_text(self.outline)

    @property
    def brief(self) -> str:
        """The verdict, the start of the first table, and a few notes."""
        blocks = [block for section in self.outline for block in section.blocks]
        shown: list[Block] = [block for block in blocks if isinstance(block, Verdict)]
        for section in self.outline:
            if table := next((b for b in section.blocks if isinstance(b, Table)), None):
                shown += [f"{section.title}:", table._replace(rows=table.rows[:_ROWS], caption="")]
                break
        notes = [f"Note: {block.text}" for block in blocks if isinstance(block, Note)]
        more = f" and {len(notes) - _NOTES} more note(s)" * (len(notes) > _NOTES)
        ending = [*notes[:_NOTES], f"--verbose and --html show every figure{more}."]
        return "\n\n".join([*_parts(shown), "\n".join(map(escape.terminal, ending))])

    def __repr__(self) -> str:
        return self.text


class OwnModel(NamedTuple):
    """The model that `--model` names."""

    classify: Callable[[Any, Any], Any]  # (examples, rows) -> their predicted classes
    weights: str  # if training can start from it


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


def _paragraph(text: str) -> str:
    text = escape.terminal(text)
    return textwrap.fill(text, _WIDTH, break_long_words=False, break_on_hyphens=False)


def _parts(blocks: Sequence[Block]) -> Iterator[str]:
    """Plots are left out."""
    for block in blocks:
        if isinstance(block, Table):
            yield f"{block.terminal()}\n{_paragraph(block.caption)}".rstrip()
        elif isinstance(block, Verdict):
            yield _paragraph(block.text)
            if block.command:  # On one line, so that it can be pasted.
                yield f"    {escape.terminal(block.command)}"
        elif isinstance(block, Note):
            yield _paragraph(f"Note: {block.text}")
        elif isinstance(block, str):
            yield _paragraph(block)


def _as_text(sections: Sequence[Section]) -> str:
    titled = ([f"== {escape.terminal(each.title)} ==", *_parts(each.blocks)] for each in sections)
    return "\n\n".join(part for parts in titled for part in parts)
