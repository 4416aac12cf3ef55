"""DiD on Adult (income against sex), with a column shuffle.

    python -m rdbench_jax.main --config=configs/adult_did.py:scale=small

Both scales are this same recipe. `lff+did` is told the attribute's column.
"""

from ml_collections import ConfigDict

from rdbench_jax.configuration import base_config


def get_config(options: str = "") -> ConfigDict:
    config = base_config(options, data="adult", method="lff+did", bias="natural", model="mlp")
    config.train.update(steps=1000, batch_size=256, steps_per_dispatch=50, compare_with_erm=True)
    config.train.update(log_every=100, eval_every=100, checkpoint_every=1000, eval_batch_size=2048)
    config.optimizer.update(name="adamw", learning_rate=1e-3, weight_decay=0.1, schedule="cosine")
    config.did.transform = "column_shuffle"
    return config
