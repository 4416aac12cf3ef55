"""DiD on Biased Action Recognition, from a pretrained ResNet-18.

    python -m rdbench_jax.main --config=configs/bar_did.py:scale=small

BAR has no attribute labels, so methods that need them are refused. Its validation split is as
biased as its training split, and can't tell which checkpoint is least biased: the last is scored.
The full recipe's settings are our choice. docs/results.md has the other recipes' figures.
"""

from ml_collections import ConfigDict

from rdbench_jax.configuration import base_config
from rdbench_jax.recipes import did_method, frozen_recipe, full_photo_recipe, small_photo_recipe


def get_config(options: str = "") -> ConfigDict:
    config = base_config(
        options, data="bar", method=did_method(options), bias="natural", model="resnet18"
    )
    if config.scale == "frozen":
        frozen_recipe(config)
        # On so few photographs, the auxiliary network would otherwise memorise its one draw.
        config.adapter.draws = 4
        config.optimizer.weight_decay = max(config.optimizer.weight_decay, 0.03)
        config.poe.choose_strength = False  # The shortcut pays on every validation example.
    elif config.scale == "small":
        small_photo_recipe(config, steps=60)
    else:
        full_photo_recipe(
            config,
            epochs=90,
            batch_size=256,
            optimizer="adam",
            learning_rate=1e-4,
            weight_decay=1e-5,
            selection="last",
            torchvision=True,
        )
        config.augment.update(flip=True, shift=16)
    config.train.compare_with_erm = config.scale != "full"
    return config
