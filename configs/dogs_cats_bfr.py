"""GroupDRO with BFR on Dogs & Cats, where 95% of the dogs are bright and 95% of the cats dark.

    python -m rdbench_jax.main --config=configs/dogs_cats_bfr.py:scale=frozen

Every test group has 600 photographs, so methods can be told apart; docs/results.md has the figures.
The full recipe's settings are our choice, and it has not been run to its end.
"""

from ml_collections import ConfigDict

from rdbench_jax.configuration import (
    adapt_to_model,
    base_config,
    by_scale,
    rule_for_checkpoints,
    use_pretrained,
    use_weight_decay,
)


def full(options: str) -> ConfigDict:
    """Tunes all of a pretrained ResNet-18."""
    config = base_config(
        options, data="dogs_and_cats", method="group_dro+bfr", bias="hmhp", model="resnet18"
    )
    use_pretrained(config, torchvision=True)
    config.data.image_size = 224
    config.augment.flip = True
    config.train.update(steps=0, epochs=20, batch_size=128, eval_batch_size=128, eval_every=0)
    config.train.selection = rule_for_checkpoints(config.method)
    config.optimizer.update(name="adam", learning_rate=1e-4, weight_decay=1e-5)
    config.did.update(transform="patch_shuffle", patch_size=32)
    if config.backbone.weights:  # From scratch, BFR is the paper's plain term at weight 1.
        config.bfr.update(weight=10.0, normalize=True, corrected=True, running_decay=0.9)
    return config


def small(options: str) -> ConfigDict:
    """Tunes the last stage of a pretrained ResNet-18."""
    config = base_config(
        options, data="dogs_and_cats", method="group_dro+bfr", bias="hmhp", model="resnet18"
    )
    use_pretrained(config)
    config.backbone.frozen = 4
    config.data.image_size = 64
    config.augment.flip = True
    config.train.update(steps=150, batch_size=64, eval_batch_size=128)
    config.train.update(log_every=10, eval_every=75, checkpoint_every=75)
    config.optimizer.update(name="adam", learning_rate=5e-3, schedule="cosine")
    config.did.update(transform="patch_shuffle", patch_size=8)
    if config.backbone.weights:  # From scratch, BFR is the paper's plain term at weight 1.
        config.bfr.update(weight=10.0, normalize=True, corrected=True, running_decay=0.9)
    return adapt_to_model(config)


def frozen(options: str) -> ConfigDict:
    """Runs a pretrained ResNet-18 once, and trains an adapter on its features."""
    config = base_config(
        options, data="dogs_and_cats", method="group_dro+bfr", bias="hmhp", model="resnet18"
    )
    use_pretrained(config)
    config.data.image_size = 96
    config.train.update(steps=400, batch_size=128, steps_per_dispatch=50, compare_with_erm=True)
    config.train.update(log_every=50, eval_every=400, checkpoint_every=400)
    config.optimizer.update(name="adam", learning_rate=3e-3, schedule="cosine")
    use_weight_decay(config, plain=0.003, balanced=0.3, guessed=0.1)
    config.bfr.update(weight=1000.0, normalize=True, corrected=True)
    config.did.update(transform="thumbnail", patch_size=4)  # A coat's colour survives a thumbnail.
    config.poe.candidates = (0.0, 0.5, 1.0, 2.0, 3.0)
    config.coral.weight = 30.0
    config.stress.inverse_l2 = 0.01
    return adapt_to_model(config)


def get_config(options: str = "") -> ConfigDict:
    config = by_scale(options, full=full, small=small, frozen=frozen)
    if config.bias == "hmhp":
        config.data.correlation = 0.95
    return config
