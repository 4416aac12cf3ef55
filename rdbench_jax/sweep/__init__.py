"""Many runs from one config, each in a subfolder."""

from rdbench_jax.sweep.driver import Outcome, Shard, run_sweep

__all__ = ["Outcome", "Shard", "run_sweep"]
