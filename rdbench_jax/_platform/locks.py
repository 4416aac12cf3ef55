"""Keeps two processes out of one folder."""

import contextlib
import fcntl
import itertools
import logging
import threading
import time
import uuid
from collections.abc import Iterator

from etils import epath

from rdbench_jax._platform.files import is_remote
from rdbench_jax.errors import InUse

LOCK_NAME = ".lock"
_LEASE_SECONDS = 60.0

_log = logging.getLogger(__name__)


def _in_use(folder: epath.Path) -> InUse:
    return InUse(
        f"{folder} is in use by another process. Wait for it to end, or choose another --workdir."
    )


@contextlib.contextmanager
def _file_lock(folder: epath.Path) -> Iterator[None]:
    # The system frees the lock when its process dies, so a killed run leaves no stale one.
    with open(folder / LOCK_NAME, "a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise _in_use(folder) from None
        yield


@contextlib.contextmanager
def _lease(folder: epath.Path) -> Iterator[None]:
    """A bucket has no locks. The holder keeps rewriting a file, and one left still has expired."""
    path, owner, released = folder / LOCK_NAME, uuid.uuid4().hex, threading.Event()

    def read() -> str:
        try:
            return path.read_text()
        except FileNotFoundError:
            return ""

    if found := read():
        _log.info(f"Waiting up to {_LEASE_SECONDS:.0f} s to see whether {folder} is still in use.")
        deadline = time.monotonic() + _LEASE_SECONDS
        while time.monotonic() < deadline and (current := read()):
            if current != found:
                raise _in_use(folder)
            time.sleep(_LEASE_SECONDS / 30)
    path.write_text(owner)
    # Of two processes that start together, the later write wins.
    time.sleep(_LEASE_SECONDS / 30)
    if read() != owner:
        raise _in_use(folder)

    def renew() -> None:
        for beat in itertools.count():
            if released.wait(_LEASE_SECONDS / 6):
                return
            # Not all of gcsfs's errors are OSErrors. The next beat comes well before expiry.
            with contextlib.suppress(Exception):
                if (current := read()) and not current.startswith(owner):
                    _log.warning(f"Another process has taken over {folder}. Stop one of the two.")
                    return
                path.write_text(f"{owner} {beat}")

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        released.set()
        renewer.join()
        with contextlib.suppress(Exception):  # A lease that is left behind expires.
            if read().startswith(owner):
                path.unlink()


def lock(folder: epath.Path) -> contextlib.AbstractContextManager[None]:
    return _lease(folder) if is_remote(folder) else _file_lock(folder)
