"""A run's folder: whose it is, who is using it, and its JSON files.

Only host 0 touches them, and it tells the other hosts what it found.
"""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from rdbench_jax._platform import hosts
from rdbench_jax._platform.files import is_remote, open_bucket, write_atomically
from rdbench_jax._platform.locks import LOCK_NAME, lock
from rdbench_jax.configuration.base import absent_fields
from rdbench_jax.configuration.values import flatten
from rdbench_jax.errors import UserError
from rdbench_jax.models.checkpoint import local_digest
from rdbench_jax.runs.provenance import FIRST_RELEASE, Digests, Versions, versions

FORMAT_VERSION = 1

_CONFIG, _RESULTS = "config.json", "results.json"
_OUTPUTS = (_RESULTS, "metrics.jsonl", "checkpoints", "tensorboard", "stages", "guide.npz")
RECORD_KEYS = ("format_version", "versions", *Digests._fields)  # in config.json, but no fields
_UNKNOWN = Digests()
_KEEP_COPIES = "data.keep_copies_together"
# These cannot change a result. The data's fingerprint is compared instead of its place.
_FREE_FIELDS = ("data.dir", "data.memory_limit_mb", "train.checkpoint_every", _KEEP_COPIES)


def identity(config: ConfigDict | Mapping[str, Any]) -> dict[str, Any]:
    """The fields that make a run what it is."""
    ignored, optional = (*_FREE_FIELDS, *RECORD_KEYS), absent_fields()
    return {
        name: value
        for name, value in sorted(flatten(config).items())
        if name not in ignored and (name not in optional or value != optional[name])
    }


class Workdir:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = epath.Path(os.path.expanduser(path))
        if is_remote(self.path):
            open_bucket(self.path)

    def read(self, name: str) -> dict[str, Any] | None:
        return hosts.on_primary(self._read)(name)

    @hosts.on_primary
    def remove(self, name: str) -> None:
        (self.path / name).unlink(missing_ok=True)

    def results(self) -> dict[str, Any] | None:
        return self.read(_RESULTS)

    def write_results(self, results: Mapping[str, Any], name: str = _RESULTS) -> dict[str, Any]:
        return hosts.on_primary(self._write)(name, results)

    def stored_fields(self) -> dict[str, Any] | None:
        """The config of the run that the folder holds, by dotted name."""
        record = self.read(_CONFIG)
        if record is None:
            return None
        return flatten({key: value for key, value in record.items() if key not in RECORD_KEYS})

    def digests(self) -> Digests:
        return Digests.stored(self.read(_CONFIG) or {})

    def inherited(self, config: ConfigDict) -> dict[str, Any]:
        """The fields in which `config` must follow the folder: 0.1.0 split copies apart."""
        is_old = _KEEP_COPIES in flatten(config) and self.versions()[:1] == [FIRST_RELEASE]
        return {_KEEP_COPIES: False} if is_old else {}

    def versions(self) -> list[Versions]:
        """Of the software that has trained in this folder, in order."""
        record = self.read(_CONFIG)
        return record.get("versions", [FIRST_RELEASE]) if record else []

    @hosts.on_primary
    def check(self, config: ConfigDict, digests: Digests = _UNKNOWN) -> None:
        """Refuses a folder that is in use or holds anything but this run. It changes nothing."""
        self._check_owner(config, digests)
        # Trying a bucket's lease means writing to it, so that waits for `claim`.
        unfinished = not (self.path / _RESULTS).exists()
        if unfinished and not is_remote(self.path) and (self.path / LOCK_NAME).exists():
            with lock(self.path):
                pass

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:

            @hosts.on_primary
            def acquire() -> None:
                self.path.mkdir(parents=True, exist_ok=True)
                stack.enter_context(lock(self.path))

            acquire()
            yield

    @contextlib.contextmanager
    def claim(self, config: ConfigDict, digests: Digests) -> Iterator[None]:
        """Holds the folder for this run."""
        hosts.require_same("their data or weights", digests)
        with self.locked():
            # Another process may have come and gone since `check`.
            hosts.on_primary(self._check_owner)(config, digests)
            used = self.versions()
            used += [versions()] * (versions() not in used)
            record = {**digests._asdict(), "versions": used, **config.to_dict()}
            hosts.on_primary(self._write)(_CONFIG, record)
            hosts.require_same("their work folder", (self.path / _CONFIG).exists())
            yield

    def _read(self, name: str) -> dict[str, Any] | None:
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

    def _write(self, name: str, content: Mapping[str, Any]) -> dict[str, Any]:
        record = {"format_version": FORMAT_VERSION, **content}
        write_atomically(self.path / name, json.dumps(record, indent=1, allow_nan=False) + "\n")
        return record

    def _check_owner(self, config: ConfigDict, digests: Digests) -> None:
        if os.path.isfile(self.path):
            raise UserError(f"{self.path} is a file. --workdir takes a folder.")
        record = self._read(_CONFIG)
        if record is None:
            if found := [name for name in _OUTPUTS if (self.path / name).exists()]:
                raise UserError(
                    f"{self.path} holds {', '.join(found)} but no {_CONFIG}, so its run is "
                    "unknown. Choose another --workdir."
                )
            return
        optional = absent_fields()
        stored, wanted = optional | identity(record), optional | identity(config)
        known = Digests.stored(record)
        # Weights that have moved are the same run's. Where they are absent, only the path is known.
        if known.weights_contents and known.weights_contents == local_digest(
            config.backbone.weights
        ):
            stored["backbone.weights"] = wanted["backbone.weights"]
        differences = [
            f"  {name}: {stored.get(name, 'absent')} there, {wanted.get(name, 'absent')} here"
            for name in sorted({*stored, *wanted})
            if stored.get(name) != wanted.get(name)
        ]
        if differences:
            heading = f"{self.path} holds the run of another config. These fields differ:"
            remedy = "Choose another --workdir, or repeat that run's settings."
            raise UserError("\n".join([heading, *differences, remedy]))
        if "weights_contents" in (conflicts := known.conflicts(digests)):
            raise UserError(
                f"{self.path} holds a run from other weights: {config.backbone.weights} has "
                "changed since it began. Restore those files, or choose another --workdir."
            )
        if conflicts:
            raise UserError(
                f"{self.path} holds a run on other data: the files in data.dir={config.data.dir} "
                f"differ from those it read in {record['data']['dir']}. Point data.dir at the same "
                "files, or choose another --workdir."
            )
