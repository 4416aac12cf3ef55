"""DiD on CelebA (Blond_Hair against Male), with `celeba_bfr`'s recipes.

    python -m rdbench_jax.main --config=configs/celeba_did.py:scale=small

DiD assumes that the class doesn't survive its shuffle, and hair colour does: the run's last lines
say what the auxiliary model follows. docs/results.md has the figures.
"""

from ml_collections import ConfigDict

from rdbench_jax.configuration import load_config, parse_options
from rdbench_jax.recipes import did_method


def get_config(options: str = "") -> ConfigDict:
    structure = {"method": did_method(options)} | parse_options(options)
    config = load_config("celeba_bfr:" + ",".join(f"{k}={v}" for k, v in structure.items()))
    config.train.compare_with_erm = config.scale != "full"
    return config
