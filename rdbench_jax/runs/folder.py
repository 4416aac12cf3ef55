"""The folder of a run or a sweep: whose it is, who is using it, and the files in it.

Only host 0 touches its JSON files, and it tells the other hosts what it found.
"""

import contextlib
import dataclasses
import functools
import io
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any, cast

import numpy as np
from etils import epath
from ml_collections import ConfigDict

from rdbench_jax._core.config_files import STRUCTURE
from rdbench_jax._platform import hosts
from rdbench_jax._platform.files import copy_tree, is_remote, open_bucket, write_atomically
from rdbench_jax._platform.locks import LOCK_NAME, lock
from rdbench_jax.configuration.loading import ConfigRequest
from rdbench_jax.configuration.schema import declared, unused_fields
from rdbench_jax.configuration.sweeps import is_sweep
from rdbench_jax.configuration.values import flatten, unflatten
from rdbench_jax.errors import UserError
from rdbench_jax.methods import idle_sections
from rdbench_jax.methods.stage import Guide
from rdbench_jax.models.checkpoint import local_digest
from rdbench_jax.runs.identity import identity
from rdbench_jax.runs.logs import LOG, read_log
from rdbench_jax.runs.migrations import FIRST_RELEASE, completed, upgraded_results
from rdbench_jax.runs.predictions import PREDICTIONS
from rdbench_jax.runs.provenance import Digests, versions
from rdbench_jax.runs.results import Results
from rdbench_jax.runs.resuming import advice, whole_command

FORMAT_VERSION = 1

CONFIG, RESULTS, STRESS = "config.json", "results.json", "stress.json"
MEMBERS = "members.json"  # a sweep's list of the folders that it is to report
ERM = "erm"  # the subfolder of a single run that holds the run it is compared with
FAILURE = "failure.json"  # why a sweep's run stopped
SUPERSEDED = "superseded"  # a sweep's subfolder for the reported runs of its earlier winners
GUIDE = "guide.npz"
PAGE = "report.html"
WEIGHTS_PLACE = "weights_place"  # in config.json: the whole path of local weights

_OUTPUTS = (RESULTS, LOG, "checkpoints", "tensorboard", "stages", GUIDE, PREDICTIONS)
# These are in config.json too.
_NO_FIELDS = ("format_version", "versions", WEIGHTS_PLACE, *Digests._fields)
_IN_EVERY_CONFIG = {*STRUCTURE, "seed", "data.name", "sweep.seed"}
_IN_ALL_RESULTS = {"run", "selection", "group_labels_used", "test", "intervals", "groups", "data"}
_UNKNOWN = Digests()


@dataclasses.dataclass(frozen=True)
class Stored:
    """What a finished run's folder holds. It needs no data set."""

    path: epath.Path
    config: ConfigDict
    digests: Digests
    results: Results

    @functools.cached_property
    def log(self) -> list[dict[str, Any]]:
        """The lines of the log; none if it is missing or damaged."""
        with contextlib.suppress(OSError, UserError):
            return read_log(self.path)
        return []


def _config_in(record: Mapping[str, Any], path: epath.Path) -> ConfigDict:
    fields = {name: value for name, value in record.items() if name not in _NO_FIELDS}
    if not flatten(fields).keys() >= _IN_EVERY_CONFIG:
        raise UserError(f"{path / CONFIG} is no run's config. Choose another folder.")
    return completed(fields)


def _unread_fields(config: ConfigDict) -> set[str]:
    """They change no result, so the folder's own values for them may differ."""
    if not is_sweep(config):
        return unused_fields(config)
    methods = config.method, *config.sweep.method
    idle = set.intersection(*(idle_sections(name.lower()) for name in methods))
    return {name for name in flatten(config) if name.split(".")[0] in idle}


class Folder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = epath.Path(os.path.expanduser(path))
        if is_remote(self.path):
            open_bucket(self.path)

    def read(self, name: str) -> dict[str, Any] | None:
        return hosts.on_primary(self._read)(name)

    def write(self, name: str, content: Mapping[str, Any]) -> dict[str, Any]:
        return hosts.on_primary(self._write)(name, content)

    @hosts.on_primary
    def write_bytes(self, name: str, content: bytes) -> None:
        write_atomically(self.path / name, content)

    @hosts.on_primary
    def remove(self, name: str) -> None:
        (self.path / name).unlink(missing_ok=True)

    @hosts.on_primary
    def subfolders(self) -> list[str]:
        children = self.path.iterdir() if self.path.exists() else ()
        return sorted(child.name for child in children if child.is_dir())

    @hosts.on_primary
    def move_to(self, target: epath.Path) -> None:
        """Refuses while another process uses it."""
        with lock(self.path):
            target.parent.mkdir(parents=True, exist_ok=True)
        if is_remote(self.path):  # A bucket has no folders to rename.
            copy_tree(self.path, target)
            self.path.rmtree()
        else:
            self.path.rename(target)

    @hosts.on_primary
    def discard_if_unused(self) -> None:
        """Removes a folder in which no run ever began."""
        if self.path.exists() and {c.name for c in self.path.iterdir()} <= {FAILURE, LOCK_NAME}:
            self.path.rmtree()

    def config(self) -> ConfigDict | None:
        """With today's fields. Their owners needn't be registered."""
        if record := self.read(CONFIG):
            return _config_in(record, self.path)
        if self.read(RESULTS):
            raise UserError(f"{self.path} has no {CONFIG}, so what was run is unknown.")
        return None

    def owner(self) -> ConfigDict | None:
        """As `config`, but it leaves it to `check` to refuse results that lack one."""
        return _config_in(record, self.path) if (record := self.read(CONFIG)) else None

    def results(self) -> Results | None:
        """A single run's, if it has finished."""
        results = self.read(RESULTS)
        if results and not results.keys() >= _IN_ALL_RESULTS:
            raise UserError(f"{self.path / RESULTS} lacks a run's results.")
        config = self.config() if results else None
        return cast(Results, upgraded_results(results, config)) if results and config else None

    def stored(self) -> Stored | None:
        """None unless it holds a single run that has finished."""
        config, results = self.config(), self.results()
        if not (config and results):
            return None
        return Stored(self.path, config, Digests.stored(self.read(CONFIG) or {}), results)

    def inherited(self, config: ConfigDict) -> dict[str, Any]:
        """The fields in which `config` must follow a run that was begun before they existed."""
        return self._inherited(self.read(CONFIG), config)

    def stage(self, name: str) -> "Folder":
        """An earlier stage's own folder."""
        return Folder(self.path / "stages" / name)

    def guide(self) -> Guide | None:
        path = self.path / GUIDE
        if not path.exists():
            return None
        content = io.BytesIO(path.read_bytes())
        try:
            stored = dict(np.load(content, allow_pickle=False))
            return Guide(**stored)._replace(warning=str(stored["warning"]))
        except Exception as error:  # NumPy and zipfile have no common error type.
            raise UserError(
                f"{path} is damaged. Delete it, and training makes it again."
            ) from error

    @hosts.on_primary
    def write_guide(self, guide: Guide) -> None:
        content = io.BytesIO()
        np.savez_compressed(content, **{k: v for k, v in guide._asdict().items() if v is not None})
        self.path.mkdir(parents=True, exist_ok=True)
        write_atomically(self.path / GUIDE, content.getvalue())

    @hosts.on_primary
    def check(self, config: ConfigDict, digests: Digests = _UNKNOWN) -> None:
        """Refuses a folder that is in use or holds anything but this run. It changes nothing."""
        self._check_owner(config, digests)
        self._check_unused()

    def check_unused(self) -> None:
        hosts.on_primary(self._check_unused)()

    def _check_unused(self) -> None:
        # Trying a bucket's lease means writing to it, so that waits for `claim`.
        unfinished = not (self.path / RESULTS).exists()
        if unfinished and not is_remote(self.path) and (self.path / LOCK_NAME).exists():
            with lock(self.path):
                pass

    @hosts.on_primary
    def check_owner(self, config: ConfigDict, request: ConfigRequest, digests: Digests) -> None:
        """Refuses another run's folder. Knowing the `request`, it can give a whole command."""
        self._check_owner(config, digests, request)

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
            self.record(config, digests)
            yield

    def record(self, config: ConfigDict, digests: Digests) -> None:
        """Makes the folder this config's. The caller holds its lock, and has checked its owner."""
        record = self.read(CONFIG)
        used = record.get("versions", [FIRST_RELEASE]) if record else []
        used += [versions()] * (versions() not in used)
        # Inherited fields stay absent, so that the next command inherits them too.
        inherited = self._inherited(record, config)
        own = unflatten({k: v for k, v in flatten(config).items() if k not in inherited})
        known: dict[str, Any] = {**digests._asdict(), "versions": used}
        if digests.weights_contents:
            known[WEIGHTS_PLACE] = os.path.abspath(os.path.expanduser(config.backbone.weights))
        self.write(CONFIG, known | own.to_dict())
        hosts.require_same("their work folder", (self.path / CONFIG).exists())

    @staticmethod
    def _inherited(record: Mapping[str, Any] | None, config: ConfigDict) -> dict[str, Any]:
        absent = declared(config).keys() - flatten(record).keys() if record else ()
        fields = {name: field for name, field in declared(config).items() if name in absent}
        return {name: f.when_absent for name, f in fields.items() if f.when_absent != f.default}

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

    def _check_owner(
        self, config: ConfigDict, digests: Digests, request: ConfigRequest | None = None
    ) -> None:
        if os.path.isfile(self.path):
            raise UserError(f"{self.path} is a file. --workdir takes a folder.")
        record = self._read(CONFIG)
        if record is None:
            if found := [name for name in _OUTPUTS if (self.path / name).exists()]:
                raise UserError(
                    f"{self.path} holds {', '.join(found)} but no {CONFIG}, so its run is "
                    "unknown. Choose another --workdir."
                )
            return
        theirs, known = _config_in(record, self.path), Digests.stored(record)
        # Weights that have moved are the same run's. Where they are absent, only the path is known.
        if known.weights_contents and known.weights_contents == local_digest(
            config.backbone.weights, theirs.backbone.get("pooling", "")
        ):
            theirs.backbone.weights = config.backbone.weights
        stored, wanted = identity(theirs), identity(completed(config.to_dict()))
        differences = [
            f"  {name}: {stored.get(name, 'absent')} there, {wanted.get(name, 'absent')} here"
            for name in sorted({*stored, *wanted} - _unread_fields(config))
            if stored.get(name) != wanted.get(name)
        ]
        if differences:
            heading = f"{self.path} holds the run of another config. These fields differ:"
            absent = {name: flatten(theirs)[name] for name in self._inherited(record, theirs)}
            command = request and whole_command(request, theirs, absent, self.path)
            way = f"To resume that run, use:\n  {command}" if command else advice(theirs, config)
            remedy = f"Choose another --workdir to start a new run. {way}"
            if (kept := self.path / f"steps-{config.train.steps}").exists():
                remedy = f"The result at {config.train.steps} steps is in {kept}. {remedy}"
            raise UserError("\n".join([heading, *differences, remedy]))
        if "weights_contents" in (conflicts := known.conflicts(digests)):
            raise UserError(
                f"{self.path} holds a run from other weights: {config.backbone.weights} has "
                "changed since it began. Restore those files, or choose another --workdir."
            )
        if conflicts:
            place = os.path.join(config.data.dir, config.data.get("path") or "")
            was = "" if config.data.dir == theirs.data.dir else f" in {theirs.data.dir}"
            raise UserError(
                f"{self.path} holds a run on other data: what is in {place} now differs from what "
                f"it read{was}. Restore those files, point data.dir at them, or choose another "
                "--workdir."
            )
