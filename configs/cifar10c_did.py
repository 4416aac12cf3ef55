"""DiD on Corrupted CIFAR-10, with LfF's recipe.

    python -m rdbench_jax.main --config=configs/cifar10c_did.py:scale=small

docs/results.md has the frozen recipe's figures.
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
    """Trains a ResNet-20 from scratch."""
    config = base_config(options, data="cifar10c", method="lff+did", bias="hmlp", model="resnet20")
    config.augment.update(flip=True, shift=4, black_border=True)
    config.train.update(steps=39_200, batch_size=256)
    config.optimizer.update(name="adam", learning_rate=1e-3, weight_decay=0.0)
    config.did.update(transform="patch_shuffle", patch_size=8)
    config.lff.q = 0.7
    return config


def small(options: str) -> ConfigDict:
    """Trains a four-layer CNN for a few epochs."""
    config = base_config(options, data="cifar10c", method="poe+did", bias="hmlp", model="cnn")
    config.train.update(steps=1500, batch_size=128, compare_with_erm=True)
    config.train.update(eval_every=750, checkpoint_every=750)
    config.optimizer.update(name="adam", learning_rate=3e-3, weight_decay=0.0, schedule="cosine")
    config.did.update(transform="patch_shuffle", patch_size=8)
    config.lff.q = 0.7
    return config


def frozen(options: str) -> ConfigDict:
    """Runs a pretrained ResNet-18 once, and trains an adapter on its features."""
    config = base_config(options, data="cifar10c", method="poe+did", bias="hmlp", model="resnet18")
    use_pretrained(config)
    config.train.update(steps=1500, batch_size=128, steps_per_dispatch=50, compare_with_erm=True)
    config.train.update(log_every=50, eval_every=1500, checkpoint_every=1500)
    config.optimizer.update(name="adam", learning_rate=3e-3, schedule="cosine")
    use_weight_decay(config, plain=0.003, balanced=0.3, guessed=0.1)
    config.bfr.update(weight=1000.0, normalize=True, corrected=True)
    config.did.update(transform="patch_shuffle", patch_size=4)
    config.poe.candidates = (0.0, 0.5, 1.0, 2.0, 3.0)
    config.coral.weight = 30.0
    config.stress.inverse_l2 = 0.01
    config.lff.q = 0.7
    return adapt_to_model(config)


def get_config(options: str = "") -> ConfigDict:
    return by_scale(options, full=full, small=small, frozen=frozen)
