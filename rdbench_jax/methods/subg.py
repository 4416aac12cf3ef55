"""SUBG (Idrissi et al.): ERM on one random subset, in which every group has the smallest's size."""

import dataclasses

import numpy as np
from ml_collections import ConfigDict

from rdbench_jax.data.splitting import balanced_subset
from rdbench_jax.methods.erm import erm_stage
from rdbench_jax.methods.stage import Evidence, Guide, Method, Stage, Task


def build(config: ConfigDict, task: Task) -> Stage:
    def guide(train: Evidence, validation: Evidence, rng: np.random.Generator) -> Guide:
        assert train.attributes is not None
        kept = balanced_subset(train.labels * task.num_attributes + train.attributes, rng)
        warning = (
            f"SUBG keeps only {kept.sum():,} of {len(kept):,} training examples, fewer than a "
            "batch, because the smallest group is so small."
        )
        few = kept.sum() < config.train.batch_size
        return Guide(kept, repeats=kept.astype(int), warning=warning if few else "")

    return dataclasses.replace(erm_stage(config, task), guide=guide, reads_attributes=True)


METHODS = {"subg": Method(build, needs_attributes=True)}
