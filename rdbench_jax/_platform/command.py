"""What the command lines share: `--config.field` flags, and errors without tracebacks."""

import logging
import os
import sys
import traceback
from collections.abc import Callable, Sequence

from rdbench_jax._platform import hosts
from rdbench_jax._platform.caches import keep_compiled_programs
from rdbench_jax.errors import Preempted, UserError

_PREFIX, _NEGATED_PREFIX = "--config.", "--noconfig."


def split_overrides(argv: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """Takes out the `--config.field` flags, in all of ml_collections' spellings."""
    overrides, others, pending = {}, [], list(argv)
    while pending:
        argument = pending.pop(0)
        if argument.startswith(_NEGATED_PREFIX):
            overrides[argument.removeprefix(_NEGATED_PREFIX)] = "false"
        elif argument.startswith(_PREFIX):
            name, equals, value = argument.removeprefix(_PREFIX).partition("=")
            if not equals:
                value = pending.pop(0) if pending and not pending[0].startswith("--") else "true"
            overrides[name] = value
        else:
            others.append(argument)
    return overrides, others


def _attempt(command: Callable[[], None]) -> tuple[int, str]:
    """The exit status, and what to say of it."""
    try:
        command()
    except UserError as error:
        return 1, f"Error: {error}"
    except Preempted as stop:
        return 143, f"Stopped by SIGTERM, and saved at step {stop.step}. The same command resumes."
    except KeyboardInterrupt:
        return 130, "Interrupted. The same command resumes."
    except OSError as error:
        return 1, f"Error: {error}. Check the path, its permissions and the disk."
    except Exception as error:
        if hosts.is_lost_host(error):
            cause = str(error).partition("\n")[0][:200]
            return (
                os.EX_TEMPFAIL,
                f"Error: another host was lost ({cause}). The same command resumes.",
            )
        if hosts.is_connected():
            return 1, traceback.format_exc()
        raise
    return 0, ""


def run_command(command: Callable[[], None]) -> int:
    """Returns the exit status. Messages go to standard error, so that results can be piped."""
    logger, handler = logging.getLogger("rdbench_jax"), logging.StreamHandler()
    handler.addFilter(lambda record: hosts.is_primary())
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    logger.propagate = False
    keep_compiled_programs()
    try:
        status, message = _attempt(command)
    finally:
        logger.removeHandler(handler)
        logger.propagate = True
    if status:
        print(message, file=sys.stderr)
        if hosts.is_connected():
            hosts.leave(status)
    return status
