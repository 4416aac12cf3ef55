"""A page's sections as text for the terminal."""

import textwrap
from collections.abc import Sequence

from rdbench_jax._core import escape
from rdbench_jax.report.page import Note, Section, Verdict
from rdbench_jax.report.table import Table

_WIDTH = 100


def _paragraph(text: str) -> str:
    text = escape.terminal(text)
    return textwrap.fill(text, _WIDTH, break_long_words=False, break_on_hyphens=False)


def as_text(sections: Sequence[Section]) -> str:
    """Plots and captions are left out."""
    parts = []
    for section in sections:
        parts.append(f"== {escape.terminal(section.title)} ==")
        for block in section.blocks:
            if isinstance(block, Table):
                parts.append(block.terminal())
            elif isinstance(block, Verdict):
                parts.append(_paragraph(block.text))
                # On one line, so that it can be pasted.
                parts += [f"    {escape.terminal(block.command)}"] * bool(block.command)
            elif isinstance(block, Note):
                parts.append(_paragraph(f"Note: {block.text}"))
            elif isinstance(block, str):
                parts.append(_paragraph(block))
    return "\n\n".join(parts)
