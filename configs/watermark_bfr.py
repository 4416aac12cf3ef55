"""BFR on ImageNet-style photographs, half of whose classes mostly carry a watermark.

    python -m rdbench_jax.main --config=configs/watermark_bfr.py:scale=small
    python -m rdbench_jax.main --config=configs/watermark_bfr.py:scale=small,method=rwg
    python -m rdbench_jax.main --config=configs/watermark_bfr.py:scale=small,method=erm

Compare `matched_accuracy` with `shifted_accuracy`, as the paper's test does. A uniform batch
has too few conflicting images for BFR's centroids, so the default is `rwg+bfr`, which draws the
groups evenly. `rwg` is the same training without BFR, and `erm` is plain training. The paper gives
no recipe: the full one is ours, and has not been run.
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
    """Tunes all of a pretrained ResNet-50."""
    config = base_config(options, data="watermark", method="rwg+bfr", bias="hmhp", model="resnet50")
    use_pretrained(config)
    config.data.image_size = 224
    config.train.update(steps=0, epochs=10, batch_size=256, eval_batch_size=128, eval_every=0)
    config.train.selection = "last"
    config.train.rematerialize = True  # or it doesn't fit a 24 GB card
    config.optimizer.update(name="adamw", learning_rate=1e-3, weight_decay=1e-4, schedule="cosine")
    config.did.update(transform="patch_shuffle", patch_size=32)
    # A batch holds an eighth of the 2,000 groups, so the centroids need a long memory.
    config.bfr.update(weight=10.0, normalize=True, running_decay=0.99)
    return config


def small(options: str) -> ConfigDict:
    """Tunes the last stage of a pretrained ResNet-18."""
    config = base_config(options, data="watermark", method="rwg+bfr", bias="hmhp", model="resnet18")
    use_pretrained(config)
    config.backbone.frozen = 4
    # At the full recipe's opacity of 0.5, the frozen layers barely see text at 64 px.
    config.data.update(image_size=64, crop=1.0, opacity=0.8, max_classes=10, max_per_class=500)
    config.train.update(steps=160, batch_size=64, eval_batch_size=128)
    config.train.update(log_every=10, eval_every=160, checkpoint_every=160)
    config.optimizer.update(name="adam", learning_rate=1e-2, schedule="cosine")
    config.did.update(transform="patch_shuffle", patch_size=8)
    config.bfr.update(weight=10.0, normalize=True, running_decay=0.5)
    return adapt_to_model(config)


def frozen(options: str) -> ConfigDict:
    """Runs a pretrained ResNet-18 once, and trains an adapter on its features."""
    config = base_config(options, data="watermark", method="rwg+bfr", bias="hmhp", model="resnet18")
    use_pretrained(config)
    config.data.update(image_size=96, crop=1.0, opacity=0.8, max_classes=10, max_per_class=500)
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
