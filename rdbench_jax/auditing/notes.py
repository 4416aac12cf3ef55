"""Gathers what the readers log, so that a report can say it too."""

import contextlib
import logging
from collections.abc import Iterator


class _Collector(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.notes: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        note = record.getMessage().removeprefix("Note: ")
        self.notes.append(note[:1].upper() + note[1:])


@contextlib.contextmanager
def collect_notes() -> Iterator[list[str]]:
    logger, collector = logging.getLogger("rdbench_jax.tables"), _Collector()
    level, propagate = logger.level, logger.propagate
    logger.addHandler(collector)
    logger.setLevel(logging.WARNING)
    logger.propagate = False
    try:
        yield collector.notes
    finally:
        logger.removeHandler(collector)
        logger.setLevel(level)
        logger.propagate = propagate
