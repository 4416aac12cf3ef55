"""`metrics.jsonl`, and the same figures for TensorBoard.

tensorboardX's own writer works in a thread. One failed write ends that thread, and training then
blocks for good on its full queue, so only its message types are used.
"""

import contextlib
import json
import logging
import math
import struct
import time
from collections.abc import Iterable, Mapping
from typing import Any

from etils import epath

from rdbench_jax._platform import hosts
from rdbench_jax._platform.files import is_remote, write_atomically
from rdbench_jax.errors import UserError

LOG = "metrics.jsonl"

_UPLOAD_SECONDS = 30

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


def _event(**fields: Any) -> bytes:
    """One record of a TensorBoard file: its length and its content, each with a checksum."""
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import masked_crc32c

    content = Event(wall_time=time.time(), **fields).SerializeToString()
    parts = struct.pack("<Q", len(content)), content
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts)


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
            board / f"events.out.tfevents.{int(time.time())}", _event(file_version="brain.Event:2")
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
        values = [
            {"tag": name, "simple_value": value}
            for name, value in record.items()
            if name != "step" and value is not None
        ]
        self._events.content += _event(step=record["step"], summary={"value": values})
