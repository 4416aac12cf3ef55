"""DiD on CelebA (Blond_Hair against Male), with `celeba_bfr`'s recipes.

    python -m rdbench_jax.main --config=configs/celeba_did.py:scale=small

DiD assumes that the class doesn't survive its shuffle, and hair colour does. The small and
frozen recipes therefore train `poe+did`, which can fall back on ERM.
docs/results.md has the figures.
"""

from ml_collections import ConfigDict

from rdbench_jax.configuration import load_config, parse_options


def get_config(options: str = "") -> ConfigDict:
    asked = parse_options(options)
    structure = {"method": "lff+did" if asked.get("scale", "full") == "full" else "poe+did"} | asked
    config = load_config("celeba_bfr:" + ",".join(f"{k}={v}" for k, v in structure.items()))
    config.train.compare_with_erm = config.scale != "full"
    return config
