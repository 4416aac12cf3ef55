"""DiD on COMPAS (recidivism against race), with a column shuffle.

    python -m rdbench_jax.main --config=configs/compas_did.py:scale=small

Both scales are this same recipe. `lff+did` is told the attribute's column.
"""

from ml_collections import ConfigDict

from rdbench_jax.configuration import base_config


def get_config(options: str = "") -> ConfigDict:
    config = base_config(options, data="compas", method="lff+did", bias="natural", model="mlp")
    config.train.update(steps=500, batch_size=256, steps_per_dispatch=50, compare_with_erm=True)
    config.train.update(log_every=50, eval_every=50, checkpoint_every=500, eval_batch_size=2048)
    config.optimizer.update(name="adamw", learning_rate=1e-3, weight_decay=0.1, schedule="cosine")
    config.did.transform = "column_shuffle"
    return config
