"""GroupDRO with BFR on Dogs & Cats, where 95% of the dogs are bright and 95% of the cats dark.

    python -m rdbench_jax.main --config=configs/dogs_cats_bfr.py:scale=frozen

Every test group has 600 photographs, so methods can be told apart; docs/results.md has the figures.
The full recipe's settings are our choice, and it has not been run to its end.
"""

from ml_collections import ConfigDict

from rdbench_jax.configuration import base_config
from rdbench_jax.recipes import frozen_recipe, full_photo_recipe, pretrained_bfr, small_photo_recipe


def get_config(options: str = "") -> ConfigDict:
    config = base_config(
        options, data="dogs_and_cats", method="group_dro+bfr", bias="hmhp", model="resnet18"
    )
    if config.bias == "hmhp":
        config.data.correlation = 0.95
    if config.scale == "frozen":
        frozen_recipe(config)
        config.did.transform = "thumbnail"  # The coat's colour survives it better than a shuffle.
    elif config.scale == "small":
        small_photo_recipe(config, steps=150, learning_rate=5e-3)
        pretrained_bfr(config)
    else:
        full_photo_recipe(
            config,
            epochs=20,
            optimizer="adam",
            learning_rate=1e-4,
            weight_decay=1e-5,
            torchvision=True,
        )
        config.augment.flip = True
        pretrained_bfr(config)
    return config
