"""The errors that command lines show as a short message, without a traceback."""

import difflib
import signal
from collections.abc import Iterable

__all__ = ["MissingData", "UserError"]


class UserError(ValueError):
    """Something that the user can put right. The message names the cause and the remedy."""


class MissingData(UserError):
    """The data is absent as a whole. Data that is incomplete or damaged is another error."""


class ImpossibleBias(UserError):
    """The data can't be given the bias that was asked for."""


class Diverged(UserError):
    """Training stopped being finite. The same run would do so again."""


class NotConverged(UserError):
    """A linear head stopped short of its optimum, so its figures would be the solver's."""


class InUse(UserError):
    """Another process holds the folder."""


class FallsShort(Exception):
    """A model doesn't pass `evaluate`. Nothing went wrong, so this has its own exit status."""


class Preempted(SystemExit):
    """SIGTERM arrived, and the run was saved. Uncaught, it exits with the signal's usual status."""

    def __init__(self, step: int) -> None:
        super().__init__(128 + signal.SIGTERM)
        self.step = step


def unknown(kind: str, name: str, choices: Iterable[str]) -> UserError:
    """An error for a name that isn't among `choices`, with the nearest ones."""
    by_lower = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(name.lower(), by_lower, n=2)
    hint = f" Did you mean {' or '.join(by_lower[near] for near in nearest)}?" if nearest else ""
    return UserError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(by_lower.values())}.")
