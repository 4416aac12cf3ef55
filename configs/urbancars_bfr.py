"""GroupDRO with BFR on both of UrbanCars' attributes, with the recipe of Li et al.

    python -m rdbench_jax.main --config=configs/urbancars_bfr.py:scale=small

Results hold `in_distribution_accuracy` and the three `gaps`. Neither scale has been run on the real
images.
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
    """Tunes all of a pretrained ResNet-50."""
    config = base_config(
        options, data="urbancars", method="group_dro+bfr", bias="natural", model="resnet50"
    )
    use_pretrained(config, torchvision=True)
    config.data.image_size = 256
    config.augment.flip = True
    config.train.update(steps=0, epochs=300, batch_size=128, eval_batch_size=128, eval_every=0)
    config.train.selection = rule_for_checkpoints(config.method)
    config.optimizer.update(name="sgd", learning_rate=1e-3, weight_decay=1e-4)
    config.did.update(transform="patch_shuffle", patch_size=32)
    config.jtt.update(epochs=1, upweight=100)
    if config.backbone.weights:  # From scratch, BFR is the paper's plain term at weight 1.
        config.bfr.update(weight=10.0, normalize=True, corrected=True, running_decay=0.9)
    return config


def small(options: str) -> ConfigDict:
    """Tunes the last stage of a pretrained ResNet-18."""
    config = base_config(
        options, data="urbancars", method="group_dro+bfr", bias="natural", model="resnet18"
    )
    use_pretrained(config)
    config.backbone.frozen = 4
    config.data.image_size = 64
    config.augment.flip = True
    config.train.update(steps=200, batch_size=64, eval_batch_size=128, compare_with_erm=True)
    config.train.update(log_every=10, eval_every=100, checkpoint_every=100)
    config.optimizer.update(name="adam", learning_rate=1e-3, schedule="cosine")
    config.did.update(transform="patch_shuffle", patch_size=8)
    if config.backbone.weights:  # From scratch, BFR is the paper's plain term at weight 1.
        config.bfr.update(weight=10.0, normalize=True, corrected=True, running_decay=0.9)
    return adapt_to_model(config)


def frozen(options: str) -> ConfigDict:
    """Runs a pretrained ResNet-18 once, and trains an adapter on its features."""
    config = base_config(
        options, data="urbancars", method="group_dro+bfr", bias="natural", model="resnet18"
    )
    use_pretrained(config)
    config.data.image_size = 96
    config.train.update(steps=400, batch_size=128, steps_per_dispatch=50, compare_with_erm=True)
    config.train.update(log_every=50, eval_every=400, checkpoint_every=400)
    config.optimizer.update(name="adam", learning_rate=3e-3, schedule="cosine")
    use_weight_decay(config, plain=0.003, balanced=0.3, guessed=0.1)
    config.bfr.update(weight=1000.0, normalize=True, corrected=True)
    config.did.update(transform="patch_shuffle", patch_size=4)
    config.poe.candidates = (0.0, 0.5, 1.0, 2.0, 3.0)
    config.coral.weight = 30.0
    config.stress.inverse_l2 = 0.01
    return adapt_to_model(config)


def get_config(options: str = "") -> ConfigDict:
    return by_scale(options, full=full, small=small, frozen=frozen)
