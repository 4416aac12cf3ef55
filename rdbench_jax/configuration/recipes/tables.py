"""What the recipes for tables share. A config file calls it on its `base_config`."""

import math

from ml_collections import ConfigDict


def table_recipe(config: ConfigDict, *, steps: int) -> None:
    """Trains from scratch with AdamW at a falling rate, and validates ten times.

    Args:
        config: from `base_config`. It is changed in place.
        steps: the length of training.
    """
    config.did.transform = "column_shuffle"
    tenth = math.ceil(steps / 10)
    config.train.update(
        steps=steps,
        batch_size=256,
        steps_per_dispatch=50,
        log_every=tenth,
        eval_every=tenth,
        eval_batch_size=2048,
        checkpoint_every=steps,
    )
    config.optimizer.update(name="adamw", learning_rate=1e-3, weight_decay=0.1, schedule="cosine")
