"""RDBench's table: ERM and four methods with and without DiD, on the paper's eight data sets.

    python -m rdbench_jax.main --config=rdbench_paper:scale=frozen --workdir=runs/rdbench --dry-run

Each run has its benchmark's recipe. The generated sets take all four biases, and the real ones keep
their own. A set that is missing becomes a row that says where to get it.
"""

from ml_collections import ConfigDict

from rdbench_jax.configuration import load_config

_BIASES = ("lmlp", "hmlp", "hmhp", "unbiased")
_REAL = ("bar_did", "nico_did", "waterbirds_did", "celeba_did", "multinli_did")


def get_config(options: str = "") -> ConfigDict:
    config = load_config(f"cmnist_did:{options}")
    digits = ",scale=small" if config.scale == "frozen" else ""  # An MLP has nothing to freeze.
    comments = "natural" if config.scale == "full" else "lmlp"  # A sample needn't be biased.
    config.sweep.benchmark = (
        *(f"cmnist_did:bias={bias}{digits}" for bias in _BIASES),
        *(f"cifar10c_did:bias={bias}" for bias in _BIASES),
        *(f"{name}:bias=natural" for name in _REAL),
        f"civilcomments_did:bias={comments}",
    )
    config.sweep.method = (
        "erm",
        *(f"{base}{did}" for base in ("lff", "disent", "bel", "bed") for did in ("", "+did")),
    )
    config.sweep.seed = (0, 1, 2)
    config.sweep.tables = ("test.accuracy", "test.worst_group_accuracy")
    config.stress.enabled = False
    return config
