"""Which fields make a run what it is, and the name of its folder if none is given."""

import zlib
from typing import Any

from ml_collections import ConfigDict

from rdbench_jax.configuration.schema import declared
from rdbench_jax.configuration.sweeps import BUDGET_FIELDS, is_sweep
from rdbench_jax.configuration.values import flatten


def identity(config: ConfigDict) -> dict[str, Any]:
    """The fields that can change a result. Digests stand in for where the data is."""
    free = {name for name, field in declared(config).items() if field.free}
    if not is_sweep(config):
        free |= {f"sweep.{name}" for name in BUDGET_FIELDS}
    return {name: value for name, value in sorted(flatten(config).items()) if name not in free}


def default_folder(config_name: str, config: ConfigDict) -> str:
    """Only the fields that are off their defaults count, so a new field renames no folder."""
    defaults = {name: field.default for name, field in declared(config).items()}
    named = {name: value for name, value in identity(config).items() if value != defaults.get(name)}
    return f"runs/{config_name}-{zlib.crc32(repr(named).encode()):08x}"
