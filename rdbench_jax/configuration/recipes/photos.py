"""What the recipes for photographs share. A config file calls these on its `base_config`."""

import math

from ml_collections import ConfigDict

from rdbench_jax.configuration import parse_options, use_pretrained
from rdbench_jax.evaluation.selection import rule_for_checkpoints

_UP_TO_THE_LAST_STAGE = 4  # of a ResNet's stem and four stages
_UP_TO_THE_LAST_TWO_BLOCKS = 11  # of a ViT's embeddings and twelve blocks
VIT_SIZE = 112  # the smallest that patches of 14 and of 16 pixels both divide
# The published rates were tuned on these. The ResNets' usual weights are larger, and so move less.
_TORCHVISION = {"resnet18": "timm/resnet18.tv_in1k", "resnet50": "timm/resnet50.tv_in1k"}


def use_torchvision(config: ConfigDict) -> None:
    config.backbone.weights = _TORCHVISION.get(config.model, config.backbone.weights)


def photo_model(options: str, full: str = "resnet50") -> str:
    """The default model: `full`, or ResNet-18 at the scales `small` and `frozen`.

    Args:
        options: the argument of `get_config`.
        full: the model of the full recipe.

    Returns:
        The name to give `base_config`.
    """
    return full if parse_options(options).get("scale", "full") == "full" else "resnet18"


def small_photo_recipe(config: ConfigDict, *, steps: int, learning_rate: float = 1e-3) -> None:
    """Tunes a pretrained ResNet's last stage at 64 px. A model without weights trains whole.

    Of a ViT it tunes the last two blocks, at 112 px and its own rate of 1e-4.

    Args:
        config: from `base_config`. It is changed in place.
        steps: the length of training.
        learning_rate: that of every model but a ViT.
    """
    use_pretrained(config)
    config.backbone.frozen = _UP_TO_THE_LAST_STAGE if config.backbone.weights else 0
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
    if config.model == "vit":
        config.backbone.frozen, config.data.image_size = _UP_TO_THE_LAST_TWO_BLOCKS, VIT_SIZE
        config.optimizer.learning_rate = 1e-4


def full_photo_recipe(
    config: ConfigDict,
    *,
    epochs: int,
    learning_rate: float,
    weight_decay: float,
    batch_size: int = 128,
    image_size: int = 224,
    optimizer: str = "sgd",
    selection: str = "",
    torchvision: bool = False,
) -> None:
    """Tunes all of a pretrained network at a constant rate, and validates after every epoch.

    Args:
        config: from `base_config`. It is changed in place.
        epochs, batch_size: those of the `train` section.
        learning_rate, weight_decay, optimizer: the `optimizer` section.
        image_size: the side in pixels.
        selection: the rule that picks the checkpoint. By default it reads attribute labels only if
            the method needs them anyway.
        torchvision: a ResNet starts from torchvision's weights, as most published rates assume.
    """
    use_pretrained(config)
    if torchvision:
        use_torchvision(config)
    config.data.image_size = image_size
    config.did.update(transform="patch_shuffle", patch_size=32)
    config.train.update(
        steps=0,
        epochs=epochs,
        batch_size=batch_size,
        eval_batch_size=128,
        eval_every=0,
        selection=selection or rule_for_checkpoints(config.method),
    )
    config.optimizer.update(name=optimizer, learning_rate=learning_rate, weight_decay=weight_decay)


def pretrained_bfr(config: ConfigDict) -> None:
    """Gives `+bfr` the term that suits tuning a pretrained network, in place of the paper's.

    It is normalised and corrected for noise, so one weight serves features of any size and scale.
    Its centroids are running means, because a batch's own are noisy enough to drown a hard class.

    Args:
        config: with its weights set. It is changed in place, if it has weights and `+bfr`.
    """
    if config.backbone.weights and "bfr" in config.method.split("+"):
        config.bfr.update(weight=10.0, normalize=True, corrected=True, running_decay=0.9)
