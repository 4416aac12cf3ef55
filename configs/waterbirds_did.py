"""DiD on Waterbirds, with the recipe of Sagawa et al.

    python -m rdbench_jax.main --config=configs/waterbirds_did.py:scale=small

Compare published mean accuracies with `train_weighted_accuracy`, not with `accuracy`. Neither scale
has been run on the real images.
"""

from ml_collections import ConfigDict

from rdbench_jax.configuration import base_config
from rdbench_jax.recipes import (
    did_method,
    frozen_recipe,
    full_photo_recipe,
    photo_model,
    small_photo_recipe,
)


def get_config(options: str = "") -> ConfigDict:
    config = base_config(
        options,
        data="waterbirds",
        method=did_method(options),
        bias="natural",
        model=photo_model(options),
    )
    if config.scale == "frozen":
        frozen_recipe(config)
    elif config.scale == "small":
        small_photo_recipe(config, steps=200)
    else:
        # Without strong decay, these methods' training losses go to zero in every group.
        base = config.method.split("+")[0]
        rate, decay = (1e-5, 1.0) if base in ("group_dro", "jtt") else (1e-3, 1e-4)
        full_photo_recipe(
            config,
            epochs=300,
            learning_rate=rate,
            weight_decay=decay,
            torchvision=True,
        )
        config.train.rematerialize = True  # or two networks don't fit a 24 GB card
        if base == "jtt":
            config.jtt.update(epochs=60, upweight=100)
        elif base == "xrm":
            config.xrm.steps = 5000
        elif base == "cnc":
            config.cnc.update(first_learning_rate=1e-5, first_weight_decay=1.0)
            config.optimizer.update(learning_rate=1e-4, weight_decay=1e-3)
    config.train.compare_with_erm = config.scale != "full"
    return config
