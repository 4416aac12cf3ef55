"""DiD on MultiNLI (the label against negation), with BERT in the recipe of Sagawa et al.

    python -m rdbench_jax.main --config=configs/multinli_did.py:scale=small

The small recipe tunes MiniLM on a sample. A shuffle of words leaves much of the class, so `poe+did`
falls back on ERM there; docs/results.md has the figures. The full recipe has never been run.
"""

from ml_collections import ConfigDict

from rdbench_jax.configuration import base_config
from rdbench_jax.recipes import did_method, frozen_recipe, full_text_recipe, small_text_recipe


def get_config(options: str = "") -> ConfigDict:
    config = base_config(
        options, data="multinli", method=did_method(options), bias="natural", model="bert"
    )
    if config.scale == "frozen":
        frozen_recipe(config, pairs=True)
    elif config.scale == "small":
        small_text_recipe(config, steps=120, max_tokens=48, pairs=True)
        config.data.update(max_train=1920, max_validation=300, max_test=1500)
    else:
        full_text_recipe(
            config,
            epochs=3,
            batch_size=32,
            learning_rate=2e-5,
            weight_decay=0,
            dropout=0.1,
        )
        if config.method.split("+")[0] == "jtt":
            config.jtt.update(epochs=2, upweight=4)
    config.train.compare_with_erm = config.scale != "full"
    return config
