"""The named things of one kind: those in a package's files, and those that a user adds."""

import importlib
import pkgutil
import re
from collections.abc import Container
from typing import Any

from rdbench_jax.errors import UserError


def discover(package: str, table: str) -> dict[str, Any]:
    """The entries of every dictionary named `table` in the package's files."""
    files = pkgutil.iter_modules(importlib.import_module(package).__path__)
    entries: dict[str, Any] = {}
    for file in files:
        own = vars(importlib.import_module(f"{package}.{file.name}")).get(table, {})
        if twice := sorted(own.keys() & entries.keys()):
            raise UserError(f"{package}.{file.name} and another file both define {twice[0]!r}.")
        entries |= own
    return entries


def check_new_name(kind: str, name: str, taken: Container[str]) -> None:
    if not re.fullmatch("[a-z][a-z0-9_]*", name):
        raise UserError(
            f"A {kind}'s name is a lower-case word such as my_{kind}, and {name!r} isn't one."
        )
    if name in taken:
        raise UserError(f"The name {name!r} is built in. Give your {kind} another.")
