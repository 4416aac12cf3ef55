"""GroupDRO with BFR on Waterbirds. The full recipe is that of Sagawa et al.

    python -m rdbench_jax.main --config=configs/waterbirds_bfr.py:scale=frozen

docs/results.md has the figures. Compare published mean accuracies with `train_weighted_accuracy`,
not with `accuracy`. The full recipe has not been run to its end.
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
        options, data="waterbirds", method="group_dro+bfr", bias="natural", model="resnet50"
    )
    use_pretrained(config, torchvision=True)
    config.data.image_size = 224
    config.train.update(steps=0, epochs=300, batch_size=128, eval_batch_size=128, eval_every=0)
    config.train.selection = rule_for_checkpoints(config.method)
    config.train.rematerialize = True  # or two networks don't fit a 24 GB card
    base = config.method.split("+")[0]
    # Without strong decay, these methods' training losses go to zero in every group.
    rate, decay = (1e-5, 1.0) if base in ("group_dro", "jtt") else (1e-3, 1e-4)
    config.optimizer.update(name="sgd", learning_rate=rate, weight_decay=decay)
    config.did.update(transform="patch_shuffle", patch_size=32)
    if "bfr" in config.method.split("+"):
        config.bfr.update(weight=10.0, normalize=True, corrected=True, running_decay=0.9)
    config.jtt.update(epochs=60, upweight=100)
    config.xrm.steps = 5000
    if base == "cnc":
        config.cnc.update(first_learning_rate=1e-5, first_weight_decay=1.0)
        config.optimizer.update(learning_rate=1e-4, weight_decay=1e-3)
    return config


def small(options: str) -> ConfigDict:
    """Tunes the last stage of a pretrained ResNet-18."""
    config = base_config(
        options, data="waterbirds", method="group_dro+bfr", bias="natural", model="resnet18"
    )
    use_pretrained(config)
    config.backbone.frozen = 4
    config.data.image_size = 96
    config.augment.flip = True
    config.train.update(steps=60, batch_size=64, eval_batch_size=128)
    config.train.update(log_every=10, eval_every=60, checkpoint_every=30)
    config.optimizer.update(name="adam", learning_rate=5e-3, schedule="cosine")
    config.did.update(transform="patch_shuffle", patch_size=8)
    if "bfr" in config.method.split("+"):
        config.bfr.update(weight=10.0, normalize=True, corrected=True, running_decay=0.9)
    return adapt_to_model(config)


def frozen(options: str) -> ConfigDict:
    """Runs DINOv2 once, and trains an adapter on its features."""
    config = base_config(
        options, data="waterbirds", method="group_dro+bfr", bias="natural", model="vit"
    )
    use_pretrained(config, torchvision=config.model == "resnet50")
    config.data.image_size = 224
    config.train.update(steps=400, batch_size=128, steps_per_dispatch=50, compare_with_erm=True)
    config.train.update(log_every=50, eval_every=400, checkpoint_every=400)
    config.optimizer.update(name="adam", learning_rate=3e-3, schedule="cosine")
    use_weight_decay(config, plain=0.003, balanced=0.3, guessed=0.1)
    config.bfr.update(weight=1000.0, normalize=True, corrected=True)
    if "guess" not in config.method:  # which has one setting for all data
        config.group_dro.step_size = 0.1
        if config.method.startswith("group_dro"):
            config.group_dro.adjustment = 2.0  # as its authors have it, for the group of 56
    config.did.update(transform="patch_shuffle", patch_size=8)
    config.poe.candidates = (0.0, 0.5, 1.0, 2.0, 3.0)
    config.coral.weight = 30.0
    config.stress.inverse_l2 = 0.01
    return config


def get_config(options: str = "") -> ConfigDict:
    return by_scale(options, full=full, small=small, frozen=frozen)
