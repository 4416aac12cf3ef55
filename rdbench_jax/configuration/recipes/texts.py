"""What the recipes for text share. A config file calls these on its `base_config`."""

import math

from ml_collections import ConfigDict

from rdbench_jax.configuration import parse_options
from rdbench_jax.evaluation.selection import rule_for_checkpoints

# BERTs of six layers, with a quarter of DistilBERT's arithmetic. The second was trained on pairs.
_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_MINILM_FOR_PAIRS = "cross-encoder/ms-marco-MiniLM-L6-v2"


def text_model(options: str, full: str) -> str:
    """The default model: `full`, or BERT (as MiniLM) at the scales `small` and `frozen`.

    Args:
        options: the argument of `get_config`.
        full: the model of the full recipe.

    Returns:
        The name to give `base_config`.
    """
    return full if parse_options(options).get("scale", "full") == "full" else "bert"


def use_minilm(config: ConfigDict, pairs: bool) -> None:
    if config.model == "bert":
        config.backbone.weights = _MINILM_FOR_PAIRS if pairs else _MINILM


def small_text_recipe(
    config: ConfigDict, *, steps: int, max_tokens: int, pairs: bool = False
) -> None:
    """Tunes the last layers of MiniLM, or of DistilBERT if that is the model.

    Args:
        config: from `base_config`. It is changed in place.
        steps: the length of training.
        max_tokens: longer texts are cut.
        pairs: whether each example is two texts.
    """
    use_minilm(config, pairs)
    config.backbone.frozen = 4  # the embeddings, and three layers of six
    config.data.max_tokens = max_tokens
    config.did.transform = "word_shuffle"
    config.train.update(
        steps=steps,
        batch_size=16,
        eval_batch_size=64,
        log_every=10,
        eval_every=steps,
        checkpoint_every=math.ceil(steps / 2),
    )
    rate = 2e-4 if config.model == "bert" else 1e-4
    config.optimizer.update(name="adamw", learning_rate=rate, schedule="linear")


def full_text_recipe(
    config: ConfigDict,
    *,
    epochs: int,
    batch_size: int,
    learning_rate: float,
    weight_decay: float,
    dropout: float = 0.0,
) -> None:
    """Tunes every layer with AdamW at a falling rate, and picks an epoch on validation data.

    Args:
        config: from `base_config`. It is changed in place.
        epochs, batch_size: those of the `train` section.
        learning_rate, weight_decay: those of AdamW.
        dropout: its rate, if the model has that field. The published recipes have 0.1.
    """
    if "dropout" in config.backbone:
        config.backbone.dropout = dropout
    config.did.transform = "word_shuffle"
    config.train.update(
        steps=0,
        epochs=epochs,
        batch_size=batch_size,
        eval_batch_size=128,
        eval_every=0,
        checkpoint_every=2000,
        selection=rule_for_checkpoints(config.method),
    )
    config.optimizer.update(
        name="adamw", learning_rate=learning_rate, weight_decay=weight_decay, schedule="linear"
    )
