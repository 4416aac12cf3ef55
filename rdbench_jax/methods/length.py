"""Turns lengths in epochs into steps, once the size of the training split is known."""

import copy
import math

from ml_collections import ConfigDict


def in_steps(config: ConfigDict, train_size: int) -> ConfigDict:
    """The same run, with its length and the time between its validations given in steps."""
    if config.train.eval_every and not config.train.epochs:
        return config
    config, epoch = copy.deepcopy(config), math.ceil(train_size / config.train.batch_size)
    train = config.train
    train.update(
        steps=train.steps or train.epochs * epoch, epochs=0, eval_every=train.eval_every or epoch
    )
    return config
