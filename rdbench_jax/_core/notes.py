"""Gathers what to know before quoting a figure, from wherever in a data set's reader it arises."""

import contextlib
import contextvars
import logging
from collections.abc import Iterator

_notes: contextvars.ContextVar[list[str]] = contextvars.ContextVar("notes")


def note(text: str) -> None:
    """Adds to the notes of the data set that is being loaded. At other times, it warns."""
    if (notes := _notes.get(None)) is None:
        logging.getLogger(__name__).warning(f"Note: {text}")
    elif (sentence := text[:1].upper() + text[1:]) not in notes:
        notes.append(sentence)


class _AsNote(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage().removeprefix("Note: "))


@contextlib.contextmanager
def collect_notes() -> Iterator[list[str]]:
    """Takes in the warnings of `tables` too, in place of the log."""
    notes: list[str] = []
    logger, handler = logging.getLogger("rdbench_jax.tables"), _AsNote(logging.WARNING)
    token, level, propagate = _notes.set(notes), logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.WARNING)
    logger.propagate = False
    try:
        yield notes
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate
        _notes.reset(token)
