"""Waterbirds without attribute labels, with `waterbirds_bfr`'s recipes.

    python -m rdbench_jax.main --config=configs/waterbirds_did.py:scale=frozen

The full recipe trains the paper's `lff+did`. The frozen one trains GroupDRO on the groups that
DiD's expert helps to guess. docs/results.md has the figures.
"""

from ml_collections import ConfigDict

from rdbench_jax.configuration import load_config, parse_options

_METHODS = {"small": "poe+did", "frozen": "group_dro+guess"}


def get_config(options: str = "") -> ConfigDict:
    asked = parse_options(options)
    structure = {"method": _METHODS.get(asked.get("scale", ""), "lff+did")} | asked
    config = load_config("waterbirds_bfr:" + ",".join(f"{k}={v}" for k, v in structure.items()))
    config.train.compare_with_erm = config.scale != "full"
    return config
