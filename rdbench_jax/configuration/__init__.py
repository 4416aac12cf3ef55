"""Configs: their fields, their checks, and loading them from files."""

from rdbench_jax.configuration.base import base_config, parse_options, use_pretrained
from rdbench_jax.configuration.loading import load_config

__all__ = ["base_config", "load_config", "parse_options", "use_pretrained"]
