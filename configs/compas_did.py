"""DiD on COMPAS (recidivism against race), with a column shuffle.

    python -m rdbench_jax.main --config=configs/compas_did.py:scale=small

Both scales are this same recipe. `lff+did` is told the attribute's column. docs/results.md has the
figures.
"""

from ml_collections import ConfigDict

from rdbench_jax.configuration import base_config
from rdbench_jax.recipes import table_recipe


def get_config(options: str = "") -> ConfigDict:
    config = base_config(options, data="compas", method="lff+did", bias="natural", model="mlp")
    table_recipe(config, steps=500)
    config.train.compare_with_erm = True
    return config
