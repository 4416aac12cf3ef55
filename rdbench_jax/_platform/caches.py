"""Where compiled programs and decoded images are kept between runs. All of it can be deleted."""

import os
from pathlib import Path

import jax
import platformdirs


def cache_folder(name: str) -> Path:
    root = os.environ.get("RDBENCH_CACHE_DIR") or platformdirs.user_cache_dir("rdbench_jax")
    return Path(root).expanduser() / name


def keep_compiled_programs() -> None:
    """Switches on JAX's persistent cache, unless the user has set it up."""
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(cache_folder("programs")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
