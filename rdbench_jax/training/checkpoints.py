"""Everything that knows about Orbax.

A checkpoint is a nested dictionary of NumPy arrays. It appears under its step's name only once it
is whole, so a run can be killed at any moment. All hosts save and restore together.
"""

import contextlib
import logging
import os
import sys
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from etils import epath
from flax import serialization, traverse_util

from rdbench_jax.errors import UserError
from rdbench_jax.training.files import is_remote

_KEPT = 2


def _flatten(tree: Any) -> dict[tuple[str, ...], Any]:
    return traverse_util.flatten_dict(serialization.to_state_dict(tree), keep_empty_nodes=True)


def _arrays(tree: Any) -> dict[str, Any]:
    """Leaves out the empty states of optax and of stateless methods, which hold nothing."""
    flat = _flatten(jax.tree.map(np.asarray, tree))
    return traverse_util.unflatten_dict(
        {k: v for k, v in flat.items() if isinstance(v, np.ndarray)}
    )


@contextlib.contextmanager
def _quiet_if_it_fails() -> Iterator[None]:
    """After one read fails, each of the others prints a traceback when it ends, even much later."""
    previous = sys.unraisablehook

    def hook(event: "sys.UnraisableHookArgs") -> None:
        if str(event.exc_value) != "Event loop is closed":
            previous(event)

    def is_news(record: logging.LogRecord) -> bool:
        return "never retrieved" not in record.getMessage()

    sys.unraisablehook = hook
    logging.getLogger("asyncio").addFilter(is_news)
    yield
    sys.unraisablehook = previous
    logging.getLogger("asyncio").removeFilter(is_news)


class Checkpoints:
    def __init__(self, folder: epath.Path) -> None:
        from orbax.checkpoint import v1 as orbax

        self._folder = folder
        self._checkpointer = orbax.training.Checkpointer(
            folder if is_remote(folder) else os.path.abspath(folder),
            # The loop decides when to save.
            save_decision_policy=orbax.training.save_decision_policies.FixedIntervalPolicy(1),
            preservation_policy=orbax.training.preservation_policies.LatestN(_KEPT),
            cleanup_tmp_directories=True,
        )

    def close(self) -> None:
        self._checkpointer.close()

    def steps(self) -> list[int]:
        return [checkpoint.step for checkpoint in self._checkpointer.checkpoints]

    def latest_step(self) -> int:
        """0 if there is no checkpoint."""
        return max(self.steps(), default=0)

    def save(self, step: int, tree: Any) -> None:
        self._checkpointer.save(step, _arrays(tree))

    def restore(self, step: int, like: Any) -> Any:
        """The tree saved at `step`. `like` has its structure, or that of a part of it."""
        try:
            with _quiet_if_it_fails():
                stored = traverse_util.flatten_dict(self._checkpointer.load(step))
            flat = _flatten(like)
            for path, leaf in flat.items():
                if leaf is not None and leaf is not traverse_util.empty_node:
                    flat[path] = stored[path]
        except Exception as error:  # TensorStore and Orbax have no common error type.
            # A failed download looks the same, and is no reason to delete anything.
            retry = " But first try again, in case it was the network."
            raise UserError(
                f"The checkpoint {self._folder / str(step)} is truncated or damaged "
                f"({type(error).__name__}). Delete that folder, and training goes on "
                f"from the checkpoint before it.{retry if is_remote(self._folder) else ''}"
            ) from error
        return serialization.from_state_dict(like, traverse_util.unflatten_dict(flat))
