"""`metrics.jsonl`, and the same figures for TensorBoard."""

import json
import tempfile
import time
from collections.abc import Mapping
from typing import Any

from etils import epath

from rdbench_jax.errors import UserError
from rdbench_jax.training.files import is_remote, write_atomically

_FLUSH_SECONDS = 30


def _records_until(path: epath.Path, step: int) -> list[dict[str, Any]]:
    lines = path.read_text().split("\n") if path.exists() else []
    try:
        # What follows the last line end is nothing, or a line that a kill cut short.
        records = [json.loads(line) for line in lines[:-1] if line.strip()]
        return [record for record in records if record["step"] <= step]
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged. Repair or delete it; training can go on.") from error


def _line(record: Mapping[str, Any]) -> str:
    return json.dumps(record, allow_nan=False) + "\n"


class _BucketBoard:
    """Collects events in a local file, and uploads it when asked.

    tensorboardX's own gs:// writer uploads from a thread. One failed upload ends that thread, and
    training then blocks on its full queue.
    """

    def __init__(self, folder: epath.Path) -> None:
        from tensorboardX.event_file_writer import EventsWriter

        self._folder, self._scratch = folder, tempfile.TemporaryDirectory()
        self._events = EventsWriter(f"{self._scratch.name}/events")

    def add_scalar(self, name: str, value: float, step: int) -> None:
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.summary import scalar

        event = Event(wall_time=time.time(), step=step, summary=scalar(name, value))
        self._events.write_event(event)

    def flush(self) -> None:
        self._events.flush()
        for file in epath.Path(self._scratch.name).iterdir():
            (self._folder / file.name).write_bytes(file.read_bytes())

    def close(self) -> None:
        self._events.close()
        self._scratch.cleanup()


class Log:
    """Opening it drops what was logged after `step`, because training will log that again."""

    def __init__(self, folder: epath.Path, step: int) -> None:
        from tensorboardX import SummaryWriter

        self._path, board = folder / "metrics.jsonl", folder / "tensorboard"
        self._records = _records_until(self._path, step)
        self._rewrite()
        if board.exists():
            board.rmtree()
        self._board = (
            _BucketBoard(board)
            if is_remote(board)
            else SummaryWriter(str(board), flush_secs=_FLUSH_SECONDS)
        )
        self._uploaded, self._uploaded_at = 0, time.monotonic()
        for record in self._records:
            self._show(record)

    def write(self, step: int, figures: Mapping[str, float | None]) -> None:
        record = {"step": step, **figures}
        self._records.append(record)
        self._show(record)
        if not is_remote(self._path):
            with self._path.open("a") as file:
                file.write(_line(record))
        elif time.monotonic() - self._uploaded_at > _FLUSH_SECONDS:
            self.flush()

    def flush(self) -> None:
        # A bucket's objects cannot be appended to, nor rewritten often.
        if is_remote(self._path) and self._uploaded < len(self._records):
            self._rewrite()
            self._board.flush()
            self._uploaded, self._uploaded_at = len(self._records), time.monotonic()

    def close(self) -> None:
        try:
            self.flush()
        finally:
            self._board.close()

    def _rewrite(self) -> None:
        write_atomically(self._path, "".join(map(_line, self._records)))

    def _show(self, record: Mapping[str, Any]) -> None:
        for name, value in record.items():
            if name != "step" and value is not None:
                self._board.add_scalar(name, value, record["step"])
