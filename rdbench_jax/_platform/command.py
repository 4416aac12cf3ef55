"""The entry that every command shares: absl's flags, messages, and errors without tracebacks."""

import atexit
import gc
import logging
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any

from absl import app, flags
from absl import logging as absl_logging
from absl.flags import argparse_flags

from rdbench_jax._core import escape
from rdbench_jax._platform import caches
from rdbench_jax.errors import FallsShort, Preempted, UserError

Command = Callable[[list[str]], None]


def make_parser(name: str, description: str, **options: Any) -> argparse_flags.ArgumentParser:
    """A parser that also takes absl's --flagfile and --verbosity."""
    # All of absl's, chex's and the calling program's flags would make abbreviations ambiguous.
    inherited = flags.FlagValues()
    inherited["verbosity"] = flags.FLAGS["verbosity"]
    return argparse_flags.ArgumentParser(
        prog=f"python -m rdbench_jax.{name}",
        description=description,
        inherited_absl_flags=inherited,
        **options,
    )


def show(text: str) -> None:
    """Prints a result, whatever the terminal can encode."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def _cluster() -> Any:
    """The module `hosts`, if this is one of several. Importing it to ask would import JAX."""
    hosts = sys.modules.get("rdbench_jax._platform.hosts")
    return hosts if hosts and hosts.is_connected() else None


def _attempt(command: Callable[[], None], resumes: bool) -> tuple[int, str]:
    """The exit status, and what to say of it."""
    again = " The same command resumes." * resumes
    try:
        command()
    except UserError as error:
        return 1, f"Error: {error}"
    except FallsShort as failure:
        return 3, f"Failed: {failure}"
    except flags.Error as error:
        return 2, f"Error: {str(error).removeprefix('ERROR:: ')}"
    except Preempted as stop:
        return 143, f"Stopped by SIGTERM, and saved at step {stop.step}.{again}"
    except KeyboardInterrupt:
        return 130, f"Interrupted.{again}"
    except MemoryError:
        return 1, "Error: Out of memory. Use less data, or a larger machine."
    except OSError as error:
        if isinstance(error, BrokenPipeError) and not _cluster():
            return 0, ""  # The reader, such as `head`, has what it wants.
        return 1, f"Error: {error}. Check the path, its permissions and the disk."
    except Exception as error:
        from rdbench_jax._platform import devices, hosts

        if advice := devices.explain_exhaustion(error, trains=resumes):
            return 1, f"Error: {advice}"
        if hosts.is_lost_host(error):
            cause = str(error).partition("\n")[0][:200]
            return os.EX_TEMPFAIL, f"Error: another host was lost ({cause}).{again}"
        if hosts.is_connected():
            return 1, traceback.format_exc()
        raise
    return 0, ""


def run(command: Command, argv: Sequence[str] | None, resumes: bool = False) -> int:
    """Returns the exit status. Messages go to standard error, so that results can be piped."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    logger, handler = logging.getLogger("rdbench_jax"), logging.StreamHandler()
    handler.addFilter(lambda record: not _cluster() or _cluster().is_primary())
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    logger.propagate = False
    caches.keep_compiled_programs()

    def work() -> None:
        caches.size_limit()  # A bad one is refused before the work.
        command(flags.FLAGS.read_flags_from_files(arguments))
        caches.trim()

    try:
        status, message = _attempt(work, resumes)
    finally:
        logger.removeHandler(handler)
        logger.propagate = True
    if status:
        print(*map(escape.terminal, message.split("\n")), sep="\n", file=sys.stderr)
        if hosts := _cluster():
            hosts.leave(status)
    return status


def launch(main: Callable[[Sequence[str]], int]) -> None:
    """Runs a command's `main` as the process, under absl, and exits with its status."""

    def leave_to_the_command(argv: list[str]) -> list[str]:
        flags.FLAGS.mark_as_parsed()
        # At absl's default, Orbax describes every checkpoint in dozens of lines.
        flags.FLAGS["verbosity"].value = absl_logging.WARNING
        flags.FLAGS["verbosity"].using_default_value = False  # or absl raises it again
        return argv[1:]

    # Importing and tracing make millions of objects, which Python would search for garbage again
    # and again, and once more on leaving.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    app.run(main, flags_parser=leave_to_the_command)
