"""The settings that each stage of a method trains with, and the labels that it needs."""

import copy

from ml_collections import ConfigDict

from rdbench_jax.data.dataset import Dataset
from rdbench_jax.data.sampling import SAMPLERS_THAT_READ_GROUPS
from rdbench_jax.errors import UserError
from rdbench_jax.evaluation.selection import RULES
from rdbench_jax.methods.stage import Stage

_BY_INFERRED_GROUPS = "val_worst_inferred_group"


def stage_config(config: ConfigDict, stage: Stage) -> ConfigDict:
    """A copy of `config`, whose `train` section is this stage's."""
    config = copy.deepcopy(config)
    train = config.train
    if stage.steps:
        train.update(steps=stage.steps, sampler=stage.sampler or train.sampler, selection="last")
    if stage.infers_groups and RULES[train.selection].reads_groups:
        train.selection = _BY_INFERRED_GROUPS
    return config


def _trains_on_groups(config: ConfigDict, stage: Stage) -> bool:
    samples_groups = stage_config(config, stage).train.sampler in SAMPLERS_THAT_READ_GROUPS
    return stage.reads_attributes or (samples_groups and not stage.infers_groups)


def group_label_uses(
    config: ConfigDict, last: Stage, chosen_with_groups: bool = False
) -> list[str]:
    # The columns that DiD keeps in a table are the attribute.
    keeps_columns = "did" in config.method.split("+") and config.did.transform == "column_shuffle"
    stages = [*last.earlier(), last]
    uses = {
        "training": keeps_columns or any(_trains_on_groups(config, stage) for stage in stages),
        "selection": chosen_with_groups
        or RULES[stage_config(config, last).train.selection].reads_groups,
        "retraining": any(stage.refit for stage in stages),
    }
    return [use for use, used in uses.items() if used]


def check_stages(config: ConfigDict, last: Stage, dataset: Dataset) -> None:
    """Refuses a method, sampler or selection rule that needs labels which the data lacks."""
    rule, stages = stage_config(config, last).train.selection, [*last.earlier(), last]
    refits = any(stage.refit for stage in stages)
    if rule == _BY_INFERRED_GROUPS and not last.infers_groups:
        raise UserError(
            f"train.selection={rule} needs a method that infers groups, as xrm does and "
            f"{config.method} doesn't. Choose another rule."
        )
    if not dataset.has_attributes:
        if refits or any(_trains_on_groups(config, stage) for stage in stages):
            raise UserError(
                f"{config.method} with the {config.train.sampler} sampler needs attribute labels, "
                f"and this {config.data.name} data has none. Use a method such as erm or lff+did."
            )
        if RULES[rule].reads_groups:
            raise UserError(
                f"train.selection={rule} needs attribute labels, and this data has none. Use "
                "val_accuracy or val_worst_class."
            )
    if refits and not (sizes := dataset.counts(dataset.validation).sum(axis=1)).all():
        raise UserError(
            f"{config.method} fits its head on the validation split, which has no example of the "
            f"class {dataset.class_names[sizes.argmin()]!r}. Add some, or choose another method."
        )
