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
    modules = (importlib.import_module(f"{package}.{file.name}") for file in files)
    return {
        name: entry for module in modules for name, entry in vars(module).get(table, {}).items()
    }


def check_new_name(kind: str, name: str, taken: Container[str]) -> None:
    if not re.fullmatch("[a-z][a-z0-9_]*", name):
        raise UserError(
            f"A {kind}'s name is a lower-case word such as my_{kind}, and {name!r} isn't one."
        )
    if name in taken:
        raise UserError(f"The name {name!r} is built in. Give your {kind} another.")
