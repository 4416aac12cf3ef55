"""The command lines that a verdict offers as the next step."""

import csv
import io
import shlex
from collections.abc import Iterable

from rdbench_jax._core import escape


def listed(names: Iterable[str]) -> str:
    """Names as one flag's value.

    >>> listed(["sex", "age, years"])
    'sex,"age, years"'
    """
    text = io.StringIO()
    csv.writer(text, lineterminator="").writerow(names)
    return text.getvalue()


def command_line(module: str, flags: Iterable[tuple[str, object]]) -> str:
    """Quoted for the shell. Empty if a value has control characters, which can't be shown.

    >>> print(command_line("audit", [("table", "my $1.csv"), ("target", "y")]))
    python -m rdbench_jax.audit --table='my $1.csv' --target=y
    """
    words = (f"--{flag}={shlex.quote(str(value))}" for flag, value in flags)
    line = " ".join([f"python -m rdbench_jax.{module}", *words])
    return line if escape.terminal(line) == line else ""


def training_command(options: str, **data: object) -> str:
    """Trains the config `custom`, with these fields of `config.data`."""
    fields = ((f"config.data.{field}", value) for field, value in data.items())
    return command_line("main", [("config", f"custom:{options}"), *fields])
