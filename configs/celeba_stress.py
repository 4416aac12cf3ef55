"""BiasFlow's stress test on CelebA: ERM, GroupDRO and GroupDRO with BFR, over three seeds.

    python -m rdbench_jax.main --config=configs/celeba_stress.py:scale=small

Each run is `celeba_bfr` with that method. docs/results.md has the finding.
"""

from ml_collections import ConfigDict

from rdbench_jax.configuration import load_config


def get_config(options: str = "") -> ConfigDict:
    config = load_config(f"celeba_bfr:{options}")
    config.sweep.method = ("erm", "group_dro", "group_dro+bfr")
    config.sweep.seed = (0, 1, 2)
    return config
