"""DiD on Biased Action Recognition, from a pretrained ResNet-18.

    python -m rdbench_jax.main --config=configs/bar_did.py:scale=small

BAR has no attribute labels, so methods that need them are refused. Its validation split is as
biased as its training split, and can't tell which checkpoint is least biased: the last is scored.
The full recipe's settings are our choice. docs/results.md has the frozen one's figures.
"""

from ml_collections import ConfigDict

from rdbench_jax.configuration import (
    adapt_to_model,
    base_config,
    by_scale,
    use_pretrained,
    use_weight_decay,
)


def full(options: str) -> ConfigDict:
    """Tunes all of a pretrained ResNet-18."""
    config = base_config(options, data="bar", method="lff+did", bias="natural", model="resnet18")
    use_pretrained(config, torchvision=True)
    config.data.image_size = 224
    config.augment.update(flip=True, shift=16)
    config.train.update(steps=0, epochs=90, batch_size=256, eval_batch_size=128, eval_every=0)
    config.train.selection = "last"
    config.optimizer.update(name="adam", learning_rate=1e-4, weight_decay=1e-5)
    config.did.update(transform="patch_shuffle", patch_size=32)
    return config


def small(options: str) -> ConfigDict:
    """Tunes the last stage of a pretrained ResNet-18."""
    config = base_config(options, data="bar", method="poe+did", bias="natural", model="resnet18")
    use_pretrained(config)
    config.backbone.frozen = 4
    config.data.image_size = 64
    config.augment.flip = True
    config.train.update(steps=60, batch_size=64, eval_batch_size=128, compare_with_erm=True)
    config.train.update(log_every=10, eval_every=30, checkpoint_every=30)
    config.optimizer.update(name="adam", learning_rate=1e-3, schedule="cosine")
    config.did.update(transform="patch_shuffle", patch_size=8)
    return adapt_to_model(config)


def frozen(options: str) -> ConfigDict:
    """Runs a pretrained ResNet-18 once, and trains an adapter on its features."""
    config = base_config(options, data="bar", method="poe+did", bias="natural", model="resnet18")
    use_pretrained(config)
    config.data.image_size = 96
    config.train.update(steps=400, batch_size=128, steps_per_dispatch=50, compare_with_erm=True)
    config.train.update(log_every=50, eval_every=400, checkpoint_every=400)
    config.optimizer.update(name="adam", learning_rate=3e-3, schedule="cosine")
    use_weight_decay(config, plain=0.03, balanced=0.3, guessed=0.1)
    config.bfr.update(weight=1000.0, normalize=True, corrected=True)
    config.did.update(transform="patch_shuffle", patch_size=4)
    config.poe.candidates = (0.0, 0.5, 1.0, 2.0, 3.0)
    config.coral.weight = 30.0
    config.stress.inverse_l2 = 0.01
    config.poe.choose_strength = False  # The shortcut pays on every validation example.
    # On so few photographs, the auxiliary network would otherwise memorise its one draw.
    config.adapter.draws = 4
    return adapt_to_model(config)


def get_config(options: str = "") -> ConfigDict:
    return by_scale(options, full=full, small=small, frozen=frozen)
