"""BFR on ImageNet-style photographs, half of whose classes mostly carry a watermark.

    python -m rdbench_jax.main --config=configs/watermark_bfr.py:scale=small
    python -m rdbench_jax.main --config=configs/watermark_bfr.py:scale=small,method=rwg
    python -m rdbench_jax.main --config=configs/watermark_bfr.py:scale=small,method=erm

Compare `matched_accuracy` with `shifted_accuracy`; docs/results.md has the figures. A uniform batch
has too few conflicting images for BFR's centroids, so the default is `rwg+bfr`, which draws the
groups evenly. `rwg` is the same training without BFR, and `erm` is plain training. The paper gives
no recipe: the full one is ours, and has not been run.
"""

from ml_collections import ConfigDict

from rdbench_jax.configuration import base_config
from rdbench_jax.recipes import frozen_recipe, full_photo_recipe, photo_model, small_photo_recipe


def get_config(options: str = "") -> ConfigDict:
    config = base_config(
        options, data="watermark", method="rwg+bfr", bias="hmhp", model=photo_model(options)
    )
    config.bfr.update(weight=10.0, normalize=True)
    if config.scale == "frozen":
        frozen_recipe(config)
        config.data.update(crop=1.0, opacity=0.8, max_classes=10, max_per_class=500)
    elif config.scale == "small":
        small_photo_recipe(config, steps=160, learning_rate=1e-2)
        config.data.update(crop=1.0, opacity=0.8)  # At 0.5 the frozen layers barely see 64 px text.
        config.data.update(max_classes=10, max_per_class=500)
        config.augment.flip = False
        config.train.update(eval_every=160, checkpoint_every=160)
        config.bfr.running_decay = 0.5
    else:
        full_photo_recipe(
            config,
            epochs=10,
            optimizer="adamw",
            learning_rate=1e-3,
            weight_decay=1e-4,
            batch_size=256,
            selection="last",
        )
        config.optimizer.schedule = "cosine"
        config.train.rematerialize = True  # or it doesn't fit a 24 GB card
        config.bfr.running_decay = 0.99  # A batch holds an eighth of the 2,000 groups.
    return config
