"""GroupDRO with BFR on CelebA's Smiling, which is made to follow Male in 95% of the training faces.

    python -m rdbench_jax.main --config=configs/celeba_smiling_bfr.py:scale=frozen

The recipes are those of `celeba_bfr`. The classes are about equally common, and every test group
has hundreds of faces. docs/results.md has the figures.
"""

from ml_collections import ConfigDict

from rdbench_jax.configuration import load_config, parse_options


def get_config(options: str = "") -> ConfigDict:
    structure = {"bias": "hmhp"} | parse_options(options)
    config = load_config("celeba_bfr:" + ",".join(f"{k}={v}" for k, v in structure.items()))
    config.data.target = "Smiling"
    config.stress.cross_targets = ("Black_Hair",)
    if config.bias == "hmhp":
        config.data.correlation = 0.95
    return config
