"""DiD on Colored MNIST, with LfF's recipe.

    python -m rdbench_jax.main --config=configs/cmnist_did.py:scale=small

Under `hmlp`, LfF falls below ERM and `lff+did` rises above both. docs/results.md has the figures.
"""

from ml_collections import ConfigDict

from rdbench_jax.configuration import base_config


def get_config(options: str = "") -> ConfigDict:
    config = base_config(options, data="cmnist", method="lff+did", bias="hmlp", model="mlp")
    config.train.update(steps=23_500, batch_size=256)
    config.optimizer.update(name="adam", learning_rate=1e-3, weight_decay=0.0)
    if config.scale == "small":
        config.train.steps = 3000
        # At a constant rate, the last checkpoint of so short a run varies by several points.
        config.optimizer.schedule = "cosine"
    # An MLP's step is shorter than a call to the devices. Convolutions are slow inside a loop.
    config.train.steps_per_dispatch = 50 if config.model == "mlp" else 1
    config.did.patch_size = 7
    config.lff.q = 0.7
    return config
