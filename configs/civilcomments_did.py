"""DiD on CivilComments (toxicity against identities), with DistilBERT in WILDS' recipe.

    python -m rdbench_jax.main --config=configs/civilcomments_did.py:scale=small

The small recipe tunes MiniLM on a sample that is given a bias; docs/results.md has its figures.
The full one keeps the data's own bias, and has not been run to its end.
"""

from ml_collections import ConfigDict

from rdbench_jax.configuration import base_config, parse_options
from rdbench_jax.recipes import (
    did_method,
    frozen_recipe,
    full_text_recipe,
    small_text_recipe,
    text_model,
)


def get_config(options: str = "") -> ConfigDict:
    scale = parse_options(options).get("scale", "full")
    config = base_config(
        options,
        data="civilcomments",
        method=did_method(options),
        # A small sample needn't have the whole set's bias: the gender subset is balanced.
        bias="natural" if scale == "full" else "lmlp",
        model=text_model(options, full="distilbert"),
    )
    if scale == "frozen":
        frozen_recipe(config)
    elif scale == "small":
        small_text_recipe(config, steps=60, max_tokens=64)
        config.data.update(max_train=2400, max_validation=450, max_test=1000)
    else:
        full_text_recipe(
            config,
            epochs=5,
            batch_size=16,
            learning_rate=1e-5,
            weight_decay=0.01,
            dropout=0.1,
        )
        base = config.method.split("+")[0]
        if base == "jtt":
            config.jtt.update(epochs=2, upweight=6)
        elif base == "xrm":
            config.optimizer.weight_decay = 1e-3
    config.train.compare_with_erm = config.scale != "full"
    return config
