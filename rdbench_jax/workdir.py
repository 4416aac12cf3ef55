"""A run's folder: whose it is, who is using it, and its JSON files."""

import contextlib
import fcntl
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from rdbench_jax.configuration.fields import flatten
from rdbench_jax.errors import UserError
from rdbench_jax.training.files import write_atomically

FORMAT_VERSION = 1

_CONFIG, _RESULTS, _LOCK = "config.json", "results.json", ".lock"
_OUTPUTS = (_RESULTS, "metrics.jsonl", "checkpoints", "tensorboard")
_RECORD_KEYS = ("format_version", "data_fingerprint")
# These cannot change a result. The data's contents are compared instead of its place.
FREE_FIELDS = ("data.dir", "train.checkpoint_every")


class Workdir:
    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self, name: str) -> dict[str, Any] | None:
        path = self.path / name
        if not path.exists():
            return None
        try:
            content = json.loads(path.read_bytes())
            version = int(content["format_version"])
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(
                f"{path} is truncated, or wasn't written by rdbench_jax. Restore or delete it, or "
                "choose another --workdir."
            ) from error
        if version > FORMAT_VERSION:
            raise UserError(
                f"{path} has the newer format {version}. Upgrade rdbench_jax to read it."
            )
        return content

    def write(self, name: str, content: Mapping[str, Any]) -> dict[str, Any]:
        record = {"format_version": FORMAT_VERSION, **content}
        write_atomically(self.path / name, json.dumps(record, indent=1, allow_nan=False) + "\n")
        return record

    def results(self) -> dict[str, Any] | None:
        return self.read(_RESULTS)

    def write_results(self, results: Mapping[str, Any]) -> dict[str, Any]:
        return self.write(_RESULTS, results)

    def stored_fields(self) -> dict[str, Any] | None:
        """The config of the run that the folder holds, by dotted name."""
        record = self.read(_CONFIG)
        if record is None:
            return None
        return flatten({key: value for key, value in record.items() if key not in _RECORD_KEYS})

    def check(self, config: ConfigDict, fingerprint: str | None = None) -> None:
        """Refuses a folder that is in use or holds anything but this run. It changes nothing."""
        self._check_owner(config, fingerprint)
        if (self.path / _LOCK).exists() and self.results() is None:
            with self.lock():
                pass

    @contextlib.contextmanager
    def claim(self, config: ConfigDict, fingerprint: str | None = None) -> Iterator[None]:
        """Holds the folder for this run."""
        self._check_owner(config, fingerprint)
        self.path.mkdir(parents=True, exist_ok=True)
        with self.lock():
            # Another process may have come and gone since the check above.
            self._check_owner(config, fingerprint)
            self.write(_CONFIG, {"data_fingerprint": fingerprint, **config.to_dict()})
            yield

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        # The system frees the lock when its process dies, so a killed run leaves no stale one.
        with (self.path / _LOCK).open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UserError(
                    f"{self.path} is in use by another process. Wait for it to end, or choose "
                    "another --workdir."
                ) from None
            yield

    def _check_owner(self, config: ConfigDict, fingerprint: str | None) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"{self.path} is a file. --workdir takes a folder.")
        stored, wanted = self.stored_fields(), flatten(config)
        if stored is None:
            if found := [name for name in _OUTPUTS if (self.path / name).exists()]:
                raise UserError(
                    f"{self.path} holds {', '.join(found)} but no {_CONFIG}, so its run is "
                    "unknown. Choose another --workdir."
                )
            return
        differences = [
            f"  {name}: {stored.get(name, 'absent')} there, {wanted.get(name, 'absent')} here"
            for name in sorted({*stored, *wanted})
            if name not in FREE_FIELDS and stored.get(name) != wanted.get(name)
        ]
        if differences:
            heading = f"{self.path} holds the run of another config. These fields differ:"
            remedy = "Choose another --workdir, or repeat that run's settings."
            raise UserError("\n".join([heading, *differences, remedy]))
        if fingerprint not in (None, (self.read(_CONFIG) or {}).get("data_fingerprint")):
            raise UserError(
                f"{self.path} holds a run on other data: the files in data.dir={config.data.dir} "
                f"differ from those it read in {stored['data.dir']}. Point data.dir at the same "
                "files, or choose another --workdir."
            )
