"""RDBench's comparison: ERM and four methods with and without DiD, under each bias.

    python -m rdbench_jax.main --config=configs/rdbench.py:scale=small --workdir=runs/rdbench
    python -m rdbench_jax.report runs/rdbench --pivot --latex=rdbench.tex

That is 216 runs, each with its benchmark's recipe. Split them with --shard, or take a part with
--config.sweep.benchmark=cmnist_did or bias=hmlp.
"""

from ml_collections import ConfigDict

from rdbench_jax.configuration import load_config


def get_config(options: str = "") -> ConfigDict:
    config = load_config(f"cmnist_did:{options}")
    config.sweep.benchmark = ("cmnist_did", "cifar10c_did")
    config.sweep.bias = ("lmlp", "hmlp", "hmhp", "unbiased")
    config.sweep.method = (
        "erm",
        *(f"{base}{did}" for base in ("lff", "disent", "bel", "bed") for did in ("", "+did")),
    )
    config.sweep.seed = (0, 1, 2)
    return config
