"""Where pixels, features and compiled programs are kept between runs. All of it can be deleted."""

import contextlib
import fcntl
import os
import sys
import time
from pathlib import Path

import platformdirs

from rdbench_jax.errors import UserError

_DEFAULT_GB = "10"
# Narrow, because the user's own files may lie in the same folder.
_HEX = "[0-9a-f]"
_ENTRIES = (
    *(f"images/{_HEX * 16}-*/*.{ending}" for ending in ("npy", "tmp")),
    *(f"features/{_HEX * 32}/{_HEX * 32}.{ending}" for ending in ("npz", "tmp")),
    f"programs/*-{_HEX * 64}-cache",
)
_STARTED, _HOUR = time.time(), 3600


def cache_folder(name: str = "") -> Path:
    root = os.environ.get("RDBENCH_CACHE_DIR") or platformdirs.user_cache_dir("rdbench_jax")
    return Path(root).expanduser() / name


def size_limit() -> float:
    """In bytes, for all the caches together."""
    given = os.environ.get("RDBENCH_CACHE_GB") or _DEFAULT_GB
    with contextlib.suppress(ValueError):
        if float(given) >= 0:
            return float(given) * 1e9
    raise UserError(f"RDBENCH_CACHE_GB must be a number of gigabytes, such as 10, not {given!r}.")


def mark_used(entry: Path) -> None:
    with contextlib.suppress(OSError):  # The cache may be read-only.
        os.utime(entry)


def trim() -> None:
    """Deletes the least recently used entries, down to the limit.

    It spares those on which any process holds a lock, and those used in this process's last hour,
    so a run keeps its own data even if that is over the limit.
    """
    entries = []
    for path in (path for pattern in _ENTRIES for path in cache_folder().glob(pattern)):
        with contextlib.suppress(OSError):  # Another process may be trimming too.
            status = path.stat()
            # JAX only reads its programs, so their use shows in the access time alone.
            used = status.st_atime if path.parent.name == "programs" else status.st_mtime
            entries.append((used, status.st_size, path))
    excess = sum(size for _, size, _ in entries) - size_limit()
    recent = max(_STARTED, time.time() - _HOUR)
    for used, size, path in sorted(entries):
        if excess <= 0 or used >= recent:
            break
        with contextlib.suppress(OSError), path.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.unlink()
        excess -= 0 if os.path.exists(path) else size


def keep_compiled_programs() -> None:
    """Switches on JAX's persistent cache, unless the user has set it up."""
    settings = {
        "jax_compilation_cache_dir": str(cache_folder("programs")),
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    if jax := sys.modules.get("jax"):
        if jax.config.jax_compilation_cache_dir is None:
            for name, value in settings.items():
                jax.config.update(name, value)
    elif "JAX_COMPILATION_CACHE_DIR" not in os.environ:  # JAX reads these when it is imported.
        os.environ.update({name.upper(): str(value) for name, value in settings.items()})
