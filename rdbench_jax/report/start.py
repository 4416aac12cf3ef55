"""What a run says of itself before it trains."""

import logging

import jax
from ml_collections import ConfigDict

from rdbench_jax._core import escape
from rdbench_jax._platform import devices
from rdbench_jax.evaluation import caveats
from rdbench_jax.evaluation.description import describe_data
from rdbench_jax.models import is_built_in
from rdbench_jax.report.run import format_bias
from rdbench_jax.runs.run import Run

_log = logging.getLogger(__name__)


def announce(config: ConfigDict, path: object) -> None:
    _log.info(f"Training on {devices.describe()}; writing to {path}")
    is_large = is_built_in(config.model) and config.model not in ("linear", "mlp")
    if is_large and config.scale == "full" and jax.default_backend() == "cpu":
        _log.warning(
            f"Note: the full recipe with model={config.model} takes hours or days on a CPU. "
            "With scale=small (--config=NAME:scale=small) a run takes minutes."
        )


def describe_start(run: Run) -> str:
    """The data's counts and bias, and the caveats that are known already."""
    notes = caveats.before_training(run.config, run.networks.last, run.raw_dataset)
    lines = (f"Note: {escape.terminal(note)}" for note in notes)
    return "\n".join(["", format_bias(describe_data(run.raw_dataset)), *lines, ""])
