"""What DiD depends on: its transform, and the bias's magnitude and prevalence. Colored MNIST.

    python -m rdbench_jax.main --config=configs/did_ablation.py:scale=small

Each setting changes one thing in `cmnist_did`. ERM and LfF run only where the data changes.
"""

from ml_collections import ConfigDict

from rdbench_jax.configuration import load_config


def get_config(options: str = "") -> ConfigDict:
    config = load_config(f"cmnist_did:{options}")
    config.stress.enabled = False
    config.sweep.method = ("erm", "lff", "lff+did")
    config.sweep.settings = (
        "default",
        "did.transform=patch_shuffle did.patch_size=2,4,7,14",
        "did.transform=center_occlusion",
        "data.correlation=0.5,0.8,0.9",  # magnitude
        "data.num_biased=3,6,10",  # prevalence
    )
    config.sweep.seed = (0, 1, 2)
    return config
