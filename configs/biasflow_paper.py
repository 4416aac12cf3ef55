"""BiasFlow's tables: ERM and GroupDRO with and without BFR, and the stress test of each.

    python -m rdbench_jax.main --config=biasflow_paper:scale=frozen --workdir=runs/biasflow

Each run has its benchmark's recipe, and the page has the monitor's curves. A set that is missing
becomes a row that says where to get it.
"""

from ml_collections import ConfigDict

from rdbench_jax.configuration import load_config


def get_config(options: str = "") -> ConfigDict:
    config = load_config(f"waterbirds_bfr:{options}")
    config.sweep.benchmark = ("waterbirds_bfr", "celeba_bfr", "urbancars_bfr", "watermark_bfr")
    config.sweep.method = ("erm", "erm+bfr", "group_dro", "group_dro+bfr")
    config.sweep.seed = (0, 1, 2)
    config.sweep.tables = (
        "test.worst_group_accuracy",
        "test.accuracy",
        "stress.worst_group_accuracy",
        "stress.probe_accuracy",
        "stress.mlp_probe_accuracy",
    )
    return config
