"""GroupDRO with BFR on CelebA (Blond_Hair against Male), ending with the stress test.

    python -m rdbench_jax.main --config=configs/celeba_bfr.py:scale=frozen

BFR raises a fresh biased head's worst group and lowers the attribute probe; docs/results.md has
the figures. The method is `methods/group_dro.py` with `methods/bfr.py`. The loop is in
`training/train.py`, and the gradient step is `Step.update` in `training/step.py`.
"""

from collections.abc import Mapping
from typing import Any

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
    """The default scale. Tunes all of a pretrained ResNet-18."""
    config = base_config(
        options, data="celeba", method="group_dro+bfr", bias="natural", model="resnet18"
    )
    use_pretrained(config, torchvision=True)
    config.data.image_size = 224
    config.train.update(steps=0, epochs=50, batch_size=128, eval_batch_size=128, eval_every=0)
    config.train.selection = rule_for_checkpoints(config.method)
    config.train.checkpoint_every = 300
    base = config.method.split("+")[0]
    # Without strong decay, these methods' training losses go to zero in every group.
    rate, decay = (1e-5, 0.1) if base in ("group_dro", "jtt", "cnc") else (1e-4, 1e-4)
    config.optimizer.update(name="sgd", learning_rate=rate, weight_decay=decay)
    config.did.update(transform="patch_shuffle", patch_size=32)
    config.jtt.update(epochs=1, upweight=50)
    config.xrm.steps = 10_000
    config.cnc.temperature = 0.05
    if config.backbone.weights:  # Our variant of BFR for pretrained networks, not the plain term.
        config.bfr.update(weight=10.0, normalize=True, corrected=True, running_decay=0.9)
    return config


def small(options: str) -> ConfigDict:
    """Trains a small CNN from scratch."""
    config = base_config(
        options, data="celeba", method="group_dro+bfr", bias="natural", model="cnn"
    )
    use_pretrained(config)
    if config.backbone.weights:
        return small_pretrained(config)
    config.data.image_size = 64
    # Without these the network memorises the few hundred blond men that it keeps being shown.
    config.augment.update(flip=True, shift=1)
    config.train.update(steps=800, batch_size=128)
    config.train.update(log_every=50, eval_every=200, checkpoint_every=200)
    config.optimizer.update(name="adamw", learning_rate=3e-3, weight_decay=1e-4, schedule="cosine")
    config.bfr.update(weight=1.0, normalize=False, corrected=False)
    config.did.update(transform="patch_shuffle", patch_size=8)
    return config


def small_pretrained(config: ConfigDict) -> ConfigDict:
    """Tunes the last stage, as with `scale=small,model=resnet18`."""
    config.backbone.frozen = 4
    config.data.image_size = 64
    config.augment.flip = True
    config.train.update(steps=200, batch_size=64, eval_batch_size=128)
    config.train.update(log_every=10, eval_every=200, checkpoint_every=100)
    # A high rate, because these weights are large; see docs/models.md.
    config.optimizer.update(name="adam", learning_rate=5e-3, schedule="cosine")
    config.bfr.update(weight=10.0, normalize=True, corrected=True, running_decay=0.9)
    config.did.update(transform="patch_shuffle", patch_size=8)
    return adapt_to_model(config)


def frozen(options: str) -> ConfigDict:
    """Runs a pretrained ResNet-18 once, and trains an adapter on its features."""
    config = base_config(
        options, data="celeba", method="group_dro+bfr", bias="natural", model="resnet18"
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
    config.stress.cross_targets = ("Smiling",)  # a second task, which the features must still serve
    return adapt_to_model(config)


def get_config(options: str = "", flags: Mapping[str, Any] | None = None) -> ConfigDict:
    """`flags` are the fields that the user gave."""
    config = by_scale(options, full=full, small=small, frozen=frozen)
    studied = f"{(flags or {}).get('data.target')} {(flags or {}).get('data.attribute')}"
    if config.stress.cross_targets and "smiling" in studied.lower():
        config.stress.cross_targets = ("Black_Hair",)
    return config
