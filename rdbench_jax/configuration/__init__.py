"""Configs: their fields, their checks, and loading them from files."""

from rdbench_jax.configuration.base import (
    adapt_to_model,
    base_config,
    by_scale,
    parse_options,
    use_pretrained,
    use_weight_decay,
)
from rdbench_jax.configuration.loading import load_config
from rdbench_jax.evaluation.selection import rule_for_checkpoints

__all__ = [
    "adapt_to_model",
    "base_config",
    "by_scale",
    "load_config",
    "parse_options",
    "rule_for_checkpoints",
    "use_pretrained",
    "use_weight_decay",
]
