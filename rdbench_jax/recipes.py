"""Starting points for data of your own, from which `custom` is built.

Each function edits a `base_config`, or picks its model. The benchmarks' configs call none of them,
so that each shows its own numbers.
"""

import math

from ml_collections import ConfigDict

from rdbench_jax.configuration import (
    adapt_to_model,
    parse_options,
    use_pretrained,
    use_weight_decay,
)
from rdbench_jax.errors import UserError
from rdbench_jax.models import BACKBONES

__all__ = [
    "frozen_recipe",
    "photo_model",
    "pretrained_bfr",
    "small_photo_recipe",
    "small_text_recipe",
    "table_recipe",
    "text_model",
]

# BERTs of six layers, with a quarter of DistilBERT's arithmetic. The second was trained on pairs.
_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_MINILM_FOR_PAIRS = "cross-encoder/ms-marco-MiniLM-L6-v2"


def photo_model(options: str, full: str = "resnet50") -> str:
    """The default model: `full`, or ResNet-18 at the scales `small` and `frozen`.

    Args:
        options: the argument of `get_config`.
        full: the model of the full recipe.

    Returns:
        The name to give `base_config`.
    """
    return full if parse_options(options).get("scale", "full") == "full" else "resnet18"


def text_model(options: str, full: str) -> str:
    """The default model: `full`, or BERT (as MiniLM) at the scales `small` and `frozen`.

    Args:
        options: the argument of `get_config`.
        full: the model of the full recipe.

    Returns:
        The name to give `base_config`.
    """
    return full if parse_options(options).get("scale", "full") == "full" else "bert"


def frozen_recipe(config: ConfigDict, *, steps: int = 400, pairs: bool = False) -> None:
    """Runs a pretrained backbone once, and trains an adapter and a head on its features.

    Args:
        config: from `base_config`, with `scale=frozen`. It is changed in place.
        steps: the length of training.
        pairs: whether each example is two texts.
    """
    if config.scale != "frozen":
        raise UserError(
            f"frozen_recipe is for scale=frozen, and this config has scale={config.scale}. Add "
            ":scale=frozen after the config's name."
        )
    use_pretrained(config)
    # A model that doesn't suit the data is refused once the data is loaded.
    if "text" in BACKBONES[config.model].MODALITIES and "max_tokens" in config.data:
        _use_minilm(config, pairs)
        config.data.max_tokens = 64
        config.did.transform = "word_shuffle"
    else:
        if "image_size" in config.data:
            config.data.image_size = 96
        config.did.update(transform="patch_shuffle", patch_size=4)
    config.train.update(
        steps=steps,
        batch_size=128,
        steps_per_dispatch=50,
        log_every=50,
        eval_every=steps,
        checkpoint_every=steps,
        compare_with_erm=True,
    )
    config.optimizer.update(name="adam", learning_rate=3e-3, schedule="cosine")
    use_weight_decay(config, plain=0.003, balanced=0.3, guessed=0.1)
    config.bfr.update(weight=1000.0, normalize=True, corrected=True)
    config.coral.weight = 30.0  # At 1 the adapter's own penalty leaves it no effect.
    config.poe.candidates = (0.0, 0.5, 1.0, 2.0, 3.0)  # Each costs little here.
    config.stress.inverse_l2 = 0.01
    adapt_to_model(config)


def small_photo_recipe(config: ConfigDict, *, steps: int, learning_rate: float = 1e-3) -> None:
    """Tunes a pretrained ResNet's last stage at 64 px. A model without weights trains whole.

    Of a ViT it tunes the last two blocks, at 112 px and its own rate of 1e-4.

    Args:
        config: from `base_config`. It is changed in place.
        steps: the length of training.
        learning_rate: that of every model but a ViT.
    """
    use_pretrained(config)
    config.backbone.frozen = 4  # the stem, and three stages of four
    config.data.image_size = 64
    config.did.update(transform="patch_shuffle", patch_size=8)
    config.augment.flip = True
    half = math.ceil(steps / 2)
    config.train.update(
        steps=steps,
        batch_size=64,
        eval_batch_size=128,
        log_every=10,
        eval_every=half,
        checkpoint_every=half,
    )
    config.optimizer.update(name="adam", learning_rate=learning_rate, schedule="cosine")
    adapt_to_model(config)


def pretrained_bfr(config: ConfigDict) -> None:
    """Gives `+bfr` the term that suits tuning a pretrained network, in place of the paper's.

    It is normalised and corrected for noise, so one weight serves features of any size and scale.
    Its centroids are running means, because a batch's own are noisy enough to drown a hard class.

    Args:
        config: with its weights set. It is changed in place, if it has weights and `+bfr`.
    """
    if config.backbone.weights and "bfr" in config.method.split("+"):
        config.bfr.update(weight=10.0, normalize=True, corrected=True, running_decay=0.9)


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
    _use_minilm(config, pairs)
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


def table_recipe(config: ConfigDict, *, steps: int) -> None:
    """Trains from scratch with AdamW at a falling rate, and validates ten times.

    Args:
        config: from `base_config`. It is changed in place.
        steps: the length of training.
    """
    config.did.transform = "column_shuffle"
    tenth = math.ceil(steps / 10)
    config.train.update(
        steps=steps,
        batch_size=256,
        steps_per_dispatch=50,
        log_every=tenth,
        eval_every=tenth,
        eval_batch_size=2048,
        checkpoint_every=steps,
    )
    config.optimizer.update(name="adamw", learning_rate=1e-3, weight_decay=0.1, schedule="cosine")


def _use_minilm(config: ConfigDict, pairs: bool) -> None:
    if config.model == "bert":
        config.backbone.weights = _MINILM_FOR_PAIRS if pairs else _MINILM


def default_method(has_attributes: bool) -> str:
    """`+guess` isn't safe enough to choose unasked: docs/results.md has where it does harm."""
    return "group_dro" if has_attributes else "erm"


def why_this_method(config: ConfigDict) -> str:
    reasons = {
        "group_dro": "the data has attribute labels, so it can weight the groups that do worst",
        "erm": "the data has no attribute labels. If you suspect a strong shortcut, try "
        "method=group_dro+guess",
    }
    why = reasons.get(config.method, "the config names it")
    return f"The method is {config.method}, because {why}."
