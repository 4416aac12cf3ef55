"""The `sweep` section of a config."""

from typing import Any

SWEEP_FIELDS: dict[str, Any] = {"method": (), "bias": (), "model": (), "seed": ()}
# Fields that the first stored configs lack go here; see `defaults.optional_defaults`.
OPTIONAL_SWEEP_FIELDS: dict[str, Any] = {}
