"""DiD on NICO's animals, from a pretrained ResNet-18.

    python -m rdbench_jax.main --config=configs/nico_did.py:scale=small

The full recipe's settings are our choice. Neither scale has been run on the real images.
"""

from ml_collections import ConfigDict

from rdbench_jax.configuration import base_config
from rdbench_jax.recipes import did_method, frozen_recipe, full_photo_recipe, small_photo_recipe


def get_config(options: str = "") -> ConfigDict:
    config = base_config(
        options, data="nico", method=did_method(options), bias="natural", model="resnet18"
    )
    if config.scale == "frozen":
        frozen_recipe(config)
    elif config.scale == "small":
        small_photo_recipe(config, steps=200)
    else:
        # Of a hundred small validation groups, the worst is too noisy to select by.
        full_photo_recipe(
            config,
            epochs=200,
            optimizer="adam",
            learning_rate=1e-4,
            weight_decay=1e-5,
            selection="val_accuracy",
            torchvision=True,
        )
        config.augment.update(flip=True, shift=16, black_border=True)
    config.train.compare_with_erm = config.scale != "full"
    return config
