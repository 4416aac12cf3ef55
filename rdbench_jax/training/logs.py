"""`metrics.jsonl`, and the same figures for TensorBoard."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rdbench_jax.training.files import write_atomically


def _records_until(path: Path, step: int) -> list[dict[str, Any]]:
    lines = path.read_text(encoding="utf-8").split("\n") if path.exists() else []
    # What follows the last line end is nothing, or a line that a kill cut short.
    records = [json.loads(line) for line in lines[:-1]]
    return [record for record in records if record["step"] <= step]


def _line(record: Mapping[str, Any]) -> str:
    return json.dumps(record, allow_nan=False) + "\n"


class Log:
    """Opening it drops what was logged after `step`, because training will log that again."""

    def __init__(self, folder: Path, step: int) -> None:
        from tensorboardX import SummaryWriter

        self._path = folder / "metrics.jsonl"
        records = _records_until(self._path, step)
        write_atomically(self._path, "".join(map(_line, records)))
        shutil.rmtree(folder / "tensorboard", ignore_errors=True)
        self._board = SummaryWriter(str(folder / "tensorboard"), flush_secs=10)
        for record in records:
            self._show(record)

    def write(self, step: int, figures: Mapping[str, float | None]) -> None:
        record = {"step": step, **figures}
        with self._path.open("a", encoding="utf-8") as file:
            file.write(_line(record))
        self._show(record)

    def close(self) -> None:
        self._board.close()

    def _show(self, record: Mapping[str, Any]) -> None:
        for name, value in record.items():
            if name != "step" and value is not None:
                self._board.add_scalar(name, value, record["step"])
