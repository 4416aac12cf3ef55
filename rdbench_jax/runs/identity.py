"""Which fields make a run what it is, and the name of its folder if none is given."""

import zlib
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from rdbench_jax.configuration.schema import declared
from rdbench_jax.configuration.sweeps import BUDGET_FIELDS, is_sweep
from rdbench_jax.configuration.values import flatten, unflatten
from rdbench_jax.data import is_built_in

# Version 0.1.0 put these into a folder's name even at their defaults. The list never grows: any
# other field counts only where it is set, so adding one renames no folder.
_ALWAYS_IN_THE_NAME = {
    "": "bias method model recipe scale seed",
    "augment": "flip shift",
    "bfr": "alignment_weight normalize running_decay separation_weight weight",
    "data": "attribute categorical correlation crop filename folder ignore image_size images "
    "marked_classes marked_rate max_classes max_per_class max_test max_tokens max_train "
    "max_validation merge_rare_races name num_biased opacity other_rate path split split_seed "
    "superclass suspect_columns tail_share target text",
    "did": "occlusion patch_size transform",
    "group_dro": "adjustment step_size",
    "lff": "decay q",
    "monitor": "layers",
    "optimizer": "learning_rate momentum name schedule weight_decay",
    "stress": "enabled inverse_l2",
    "sweep": "bias method model seed",
    "train": "batch_size dtype eval_batch_size eval_every log_every parallel_seeds sampler "
    "selection steps steps_per_dispatch",
}


def completed(stored: Mapping[str, Any]) -> ConfigDict:
    """A stored config, with the fields that have been added since it was written."""
    absent = {name: field.when_absent for name, field in declared(stored).items()}
    return unflatten(absent | flatten(stored)).lock()


def identity(config: ConfigDict) -> dict[str, Any]:
    """The fields that can change a result. Digests stand in for where the data is."""
    free = {name for name, field in declared(config).items() if field.free}
    if not is_sweep(config):
        free |= {f"sweep.{name}" for name in BUDGET_FIELDS}
    return {name: value for name, value in sorted(flatten(config).items()) if name not in free}


def default_folder(config_name: str, config: ConfigDict) -> str:
    fields = declared(config)

    def counts(name: str, value: Any) -> bool:
        section, _, key = name.rpartition(".")
        is_users = section == "data" and key != "source" and not is_built_in(config.data.name)
        is_set = name not in fields or value != fields[name].default
        return is_set or is_users or key in _ALWAYS_IN_THE_NAME.get(section, "").split()

    named = {name: value for name, value in identity(config).items() if counts(name, value)}
    return f"runs/{config_name}-{zlib.crc32(repr(named).encode()):08x}"
