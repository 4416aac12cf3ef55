"""What a run notices while it trains: how far it is, how long it will take, and SIGTERM."""

import contextlib
import logging
import signal
import sys
import threading
import time
from collections.abc import Iterator

import jax
from ml_collections import ConfigDict

from rdbench_jax._platform import devices, hosts
from rdbench_jax._platform.hosts import progress_bar
from rdbench_jax.models import BUILT_IN

_LONG_SECONDS = 3600
_SECONDS_TO_MEASURE = 3
_ADVICE = "With --config=NAME:scale=small or :scale=frozen, a run takes minutes on a CPU."


_log = logging.getLogger(__name__)


def _takes_long(config: ConfigDict) -> bool:
    is_large = config.model in BUILT_IN and config.model not in ("linear", "mlp")
    return is_large and config.scale == "full"


def describe(config: ConfigDict, text: str) -> None:
    """Before a long run, its data's notes can't wait for the end."""
    _log.log(logging.INFO if _takes_long(config) else logging.DEBUG, text)


def announce(config: ConfigDict, path: object) -> None:
    _log.info(f"Training on {devices.describe()}; writing to {path}")
    if _takes_long(config) and jax.default_backend() == "cpu":
        _log.warning(
            f"Note: the full recipe with model={config.model} takes hours or days on a CPU. "
            + _ADVICE
        )


class Progress:
    """`later_steps` are those of a sweep's other runs, which count towards the warning."""

    def __init__(self, title: str, start: int, steps: int, later_steps: int, scale: str) -> None:
        self._advice = f" {_ADVICE}" if scale == "full" else ""
        self._bar = progress_bar(title, start, steps, "step")
        self._all_steps = steps + later_steps
        self._first: tuple[int, float] | None = None
        self._has_estimated = False

    def reach(self, step: int, loss: float | None) -> None:
        if loss is not None:
            self._bar.set_postfix(loss=loss, refresh=False)
        self._bar.update(step - self._bar.n)
        if self._first is None:
            # Timing starts here, because the first step includes compilation.
            self._first = step, time.monotonic()
        first_step, first_time = self._first
        elapsed = time.monotonic() - first_time
        if not self._has_estimated and step > first_step and elapsed >= _SECONDS_TO_MEASURE:
            self._has_estimated = True
            self._warn_if_long((self._all_steps - step) * elapsed / (step - first_step))

    def close(self) -> None:
        self._bar.close()

    def _warn_if_long(self, seconds: float) -> None:
        if seconds > _LONG_SECONDS and hosts.is_primary():
            self._bar.write(
                f"Note: training will take about {seconds / 3600:.1f} hours on "
                f"{devices.describe()}.{self._advice}",
                file=sys.stderr,
            )


@contextlib.contextmanager
def sigterm() -> Iterator[threading.Event]:
    """A flag that is set by SIGTERM, with which schedulers warn of preemption."""
    received = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield received  # Only the main thread may handle signals.
        return
    previous = signal.signal(signal.SIGTERM, lambda number, frame: received.set())
    try:
        yield received
    finally:
        signal.signal(signal.SIGTERM, previous)
