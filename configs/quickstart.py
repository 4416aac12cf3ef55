"""Both papers in one table, on scikit-learn's bundled digits. Nothing is downloaded.

    python -m rdbench_jax.main --config=quickstart

The task is to tell low digits from high ones, and the colour gives that away in training. DiD
raises the worst group without group labels, and BFR that of a fresh head. Both scales are the same.
"""

from ml_collections import ConfigDict

from rdbench_jax.configuration import base_config


def get_config(options: str = "") -> ConfigDict:
    config = base_config(options, data="digits", method="poe+did", bias="hmhp", model="mlp")
    config.data.update(halves=True, num_biased=min(config.data.num_biased, 2))
    config.data.correlation = 0.7 if config.bias == "lmlp" else 0.97
    config.train.update(steps=300, batch_size=128, checkpoint_every=300)
    config.train.steps_per_dispatch = 50 if config.model == "mlp" else 1
    config.optimizer.update(name="adam", learning_rate=0.01, weight_decay=0.0, schedule="cosine")
    config.did.patch_size = 2
    config.poe.update(choose_strength=False, strength=1.0)
    config.bfr.update(normalize=True, weight=10.0)
    config.sweep.method = ("erm", "poe+did", "group_dro", "group_dro+bfr")
    config.sweep.seed = (0, 1, 2, 3, 4)
    return config
