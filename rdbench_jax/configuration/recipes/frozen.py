"""The recipe of `scale=frozen`, which is the same for photographs and for text."""

from ml_collections import ConfigDict

from rdbench_jax.configuration import use_pretrained
from rdbench_jax.configuration.recipes.photos import VIT_SIZE
from rdbench_jax.configuration.recipes.texts import use_minilm
from rdbench_jax.errors import UserError
from rdbench_jax.models import BACKBONES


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
        use_minilm(config, pairs)
        config.data.max_tokens = 64
        config.did.transform = "word_shuffle"
    else:
        if "image_size" in config.data:
            config.data.image_size = VIT_SIZE if config.model == "vit" else 96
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
    # Balanced batches repeat the rare groups, which only strong decay keeps from being memorised.
    decay = 0.3 if config.train.sampler == "group_balanced" else 0.003
    config.optimizer.update(name="adam", learning_rate=3e-3, weight_decay=decay, schedule="cosine")
    config.bfr.update(weight=1000.0, normalize=True, corrected=True)
    config.coral.weight = 30.0  # At 1 the adapter's own penalty leaves it no effect.
    config.poe.candidates = (0.0, 0.5, 1.0, 2.0, 3.0)  # Each costs little here.
    config.stress.inverse_l2 = 0.01
