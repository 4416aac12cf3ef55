"""GroupDRO with BFR on both of UrbanCars' attributes, with the recipe of Li et al.

    python -m rdbench_jax.main --config=configs/urbancars_bfr.py:scale=small

Results hold `in_distribution_accuracy` and the three `gaps`. Neither scale has been run on the real
images.
"""

from ml_collections import ConfigDict

from rdbench_jax.configuration import base_config
from rdbench_jax.recipes import (
    frozen_recipe,
    full_photo_recipe,
    photo_model,
    pretrained_bfr,
    small_photo_recipe,
)


def get_config(options: str = "") -> ConfigDict:
    model = photo_model(options)
    config = base_config(
        options, data="urbancars", method="group_dro+bfr", bias="natural", model=model
    )
    if config.scale == "frozen":
        frozen_recipe(config)
    elif config.scale == "small":
        small_photo_recipe(config, steps=200)
        pretrained_bfr(config)
    else:
        full_photo_recipe(
            config,
            epochs=300,
            image_size=256,
            learning_rate=1e-3,
            weight_decay=1e-4,
            torchvision=True,
        )
        pretrained_bfr(config)
        config.augment.flip = True
        if config.method.split("+")[0] == "jtt":
            config.jtt.update(epochs=1, upweight=100)
    config.train.compare_with_erm = config.scale != "full"
    return config
