"""GroupDRO with BFR on CelebA's Smiling, against Male and Young at once, each at 95%.

    python -m rdbench_jax.main --config=configs/celeba_mb_bfr.py:scale=frozen

The recipes are those of `celeba_bfr`. Of the eight groups, the two rarest have a four-hundredth of
their class's training faces. docs/results.md has the figures.
"""

from ml_collections import ConfigDict

from rdbench_jax.configuration import load_config, parse_options


def get_config(options: str = "") -> ConfigDict:
    structure = {"bias": "hmhp"} | parse_options(options)
    config = load_config("celeba_bfr:" + ",".join(f"{k}={v}" for k, v in structure.items()))
    config.data.update(target="Smiling", attribute="Male,Young")
    config.stress.cross_targets = ("Black_Hair",)
    if config.bias == "hmhp":
        config.data.update(correlation=0.95, bias_direction="largest")
    return config
