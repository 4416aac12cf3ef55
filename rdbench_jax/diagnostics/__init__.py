"""BiasFlow's layer monitor, and the stress test of frozen features."""

from rdbench_jax.diagnostics.history import Monitor
from rdbench_jax.diagnostics.monitor import (
    capture_layers,
    capture_nnx_layers,
    head_reliance,
    layer_geometry,
)

__all__ = ["Monitor", "capture_layers", "capture_nnx_layers", "head_reliance", "layer_geometry"]
