"""What the command lines share: `--config.field` flags, and errors without tracebacks."""

import logging
import sys
from collections.abc import Callable, Sequence

from rdbench_jax.errors import UserError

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


def run_command(command: Callable[[], None]) -> int:
    """Returns the exit status. Messages go to standard error, so that results can be piped."""
    logger, handler = logging.getLogger("rdbench_jax"), logging.StreamHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    logger.propagate = False
    try:
        command()
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except OSError as error:
        print(f"Error: {error}. Check the path, its permissions and the disk.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted. The same command resumes.", file=sys.stderr)
        return 130
    finally:
        logger.removeHandler(handler)
    return 0
