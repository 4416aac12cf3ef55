"""`metrics.jsonl`, and the same figures for TensorBoard.

The events are encoded here. tensorboardX imports PyTorch where that is installed, which takes
seconds, and one failed write makes its writer block for good.
"""

import contextlib
import json
import logging
import math
import struct
import time
from collections.abc import Iterable, Mapping
from typing import Any

import google_crc32c
import numpy as np
from etils import epath

from rdbench_jax._platform import hosts
from rdbench_jax._platform.files import is_remote, write_atomically
from rdbench_jax.errors import UserError

LOG = "metrics.jsonl"

_UPLOAD_SECONDS = 30
_FILE_VERSION = b"\x1a\x0dbrain.Event:2"

_log = logging.getLogger(__name__)


def read_log(folder: epath.Path, until: float = math.inf) -> list[dict[str, Any]]:
    path = folder / LOG
    try:
        lines = path.read_text().split("\n") if path.exists() else []
        # What follows the last line end is nothing, or a line that a kill cut short.
        records = [json.loads(line) for line in lines[:-1] if line.strip()]
        return [record for record in records if record["step"] <= until]
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged. Repair or delete it; training can go on.") from error


def _line(record: Mapping[str, Any]) -> bytes:
    return f"{json.dumps(record, allow_nan=False)}\n".encode()


def write_log(folder: epath.Path, records: Iterable[Mapping[str, Any]]) -> None:
    write_atomically(folder / LOG, b"".join(map(_line, records)))


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number: int, content: bytes) -> bytes:
    """A string or a message, in the wire format of protocol buffers."""
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


def _with_checksum(part: bytes) -> bytes:
    crc = google_crc32c.value(part)
    return part + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def _event(step: int, what: bytes) -> bytes:
    """One record of a TensorBoard file. It holds TensorFlow's message `Event`."""
    content = b"\x09" + struct.pack("<d", time.time()) + b"\x10" + _varint(step) + what
    return _with_checksum(struct.pack("<Q", len(content))) + _with_checksum(content)


def _scalars(figures: Mapping[str, float]) -> bytes:
    values = (_field(1, k.encode()) + b"\x15" + np.float32(v).tobytes() for k, v in figures.items())
    return _field(5, b"".join(_field(1, value) for value in values))


class _GrowingFile:
    """Keeps its content in memory, so that a write that failed can be made good later."""

    def __init__(self, path: epath.Path, content: bytes = b"") -> None:
        self._path, self.content = path, bytearray(content)
        self._written: int | None = None

    def flush(self) -> None:
        if self._written == len(self.content):
            return
        # A bucket's objects cannot be appended to.
        if self._written is None or is_remote(self._path):
            if not is_remote(self._path):
                self._path.parent.mkdir(exist_ok=True)
            write_atomically(self._path, bytes(self.content))
        else:
            written, self._written = self._written, None
            with open(self._path, "ab") as file:
                file.write(self.content[written:])
        self._written = len(self.content)


class Log(contextlib.AbstractContextManager["Log"]):
    """Opening it drops what was logged after `step`, because training will log that again.

    Only host 0 keeps one; on the others it does nothing.
    """

    def __init__(self, folder: epath.Path, step: int) -> None:
        self._is_kept = hosts.is_primary()
        if not self._is_kept:
            return
        path, board = folder / LOG, folder / "tensorboard"
        self._lines = _GrowingFile(path)
        self._events = _GrowingFile(
            board / f"events.out.tfevents.{int(time.time())}", _event(0, _FILE_VERSION)
        )
        for record in read_log(folder, step):
            self._add(record)
        if board.exists():
            board.rmtree()
        self._lines.flush()
        self._pause = _UPLOAD_SECONDS if is_remote(folder) else 0
        self._flushed_at, self._is_behind = time.monotonic(), False

    def write(self, step: int, figures: Mapping[str, float | None]) -> None:
        """A write that fails is made up for by the next."""
        if not (figures and self._is_kept):
            return
        self._add({"step": step, **figures})
        if time.monotonic() - self._flushed_at >= self._pause:
            self._try_to_flush()

    def __exit__(self, *error: object) -> None:
        self._try_to_flush()

    def flush(self) -> None:
        if not self._is_kept:
            return
        self._flushed_at = time.monotonic()
        self._lines.flush()
        self._events.flush()
        self._is_behind = False

    def _try_to_flush(self) -> None:
        try:
            self.flush()
        except OSError as error:
            if not self._is_behind:
                _log.warning(f"Note: the log can't be written for now ({error}).")
            self._is_behind = True

    def _add(self, record: Mapping[str, Any]) -> None:
        self._lines.content += _line(record)
        figures = {k: v for k, v in record.items() if k != "step" and v is not None}
        self._events.content += _event(record["step"], _scalars(figures))
