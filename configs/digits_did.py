"""DiD on scikit-learn's bundled digits, a small form of Colored MNIST. Nothing is downloaded.

    python -m rdbench_jax.main --config=digits_did

One of ten colours is biased (`hmlp`). LfF falls below ERM and DiD repairs it; BFR hides much of the
colour from a probe. Both scales are this same recipe.
"""

from ml_collections import ConfigDict

from rdbench_jax.configuration import base_config


def get_config(options: str = "") -> ConfigDict:
    config = base_config(options, data="digits", method="lff+did", bias="hmlp", model="mlp")
    # A class has 120 training images: at RDBench's 0.98, a biased colour would have two exceptions.
    config.data.correlation = min(config.data.correlation, 0.95)
    config.train.update(steps=1000, batch_size=256, checkpoint_every=1000)
    config.optimizer.update(name="adam", learning_rate=1e-3, weight_decay=0.0)
    config.train.steps_per_dispatch = 50 if config.model == "mlp" else 1
    config.did.patch_size = 2
    # With one example in a rare group, the plain term at weight 1 costs half the worst group.
    config.bfr.update(normalize=True, weight=0.1)
    config.sweep.method = ("erm", "lff", "lff+did", "group_dro", "group_dro+bfr")
    config.sweep.seed = (0, 1, 2)
    return config
