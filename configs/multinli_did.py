"""DiD on MultiNLI (the label against negation), with BERT in the recipe of Sagawa et al.

    python -m rdbench_jax.main --config=configs/multinli_did.py:scale=small

The small recipe tunes MiniLM on a sample. A shuffle of words leaves much of the class, so `poe+did`
falls back on ERM there. The full recipe has never been run.
"""

from ml_collections import ConfigDict

from rdbench_jax.configuration import (
    base_config,
    by_scale,
    rule_for_checkpoints,
    use_weight_decay,
)


def full(options: str) -> ConfigDict:
    """Tunes all of a pretrained BERT."""
    config = base_config(options, data="multinli", method="lff+did", bias="natural", model="bert")
    if "dropout" in config.backbone:
        config.backbone.dropout = 0.1
    config.train.update(steps=0, epochs=3, batch_size=32, eval_batch_size=128, eval_every=0)
    config.train.update(selection=rule_for_checkpoints(config.method), checkpoint_every=2000)
    config.optimizer.update(name="adamw", learning_rate=2e-5, weight_decay=0.0, schedule="linear")
    config.did.transform = "word_shuffle"
    config.jtt.update(epochs=2, upweight=4)
    return config


def small(options: str) -> ConfigDict:
    """Tunes the last three of MiniLM's six layers, on a sample."""
    config = base_config(options, data="multinli", method="poe+did", bias="natural", model="bert")
    if config.model == "bert":
        config.backbone.weights = "cross-encoder/ms-marco-MiniLM-L6-v2"
    config.backbone.frozen = 4
    config.data.update(max_tokens=48, max_train=1920, max_validation=300, max_test=1500)
    config.train.update(steps=120, batch_size=16, eval_batch_size=64, compare_with_erm=True)
    config.train.update(log_every=10, eval_every=120, checkpoint_every=60)
    rate = 2e-4 if config.model == "bert" else 1e-4
    config.optimizer.update(name="adamw", learning_rate=rate, schedule="linear")
    config.did.transform = "word_shuffle"
    return config


def frozen(options: str) -> ConfigDict:
    """Runs MiniLM once, and trains an adapter on its features."""
    config = base_config(options, data="multinli", method="poe+did", bias="natural", model="bert")
    if config.model == "bert":
        config.backbone.weights = "cross-encoder/ms-marco-MiniLM-L6-v2"
    config.data.max_tokens = 64
    config.train.update(steps=400, batch_size=128, steps_per_dispatch=50, compare_with_erm=True)
    config.train.update(log_every=50, eval_every=400, checkpoint_every=400)
    config.optimizer.update(name="adam", learning_rate=3e-3, schedule="cosine")
    use_weight_decay(config, plain=0.003, balanced=0.3, guessed=0.1)
    config.bfr.update(weight=1000.0, normalize=True, corrected=True)
    config.did.transform = "word_shuffle"
    config.poe.candidates = (0.0, 0.5, 1.0, 2.0, 3.0)
    config.coral.weight = 30.0
    config.stress.inverse_l2 = 0.01
    return config


def get_config(options: str = "") -> ConfigDict:
    return by_scale(options, full=full, small=small, frozen=frozen)
