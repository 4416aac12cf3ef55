"""Where a run uses group labels: what its results must declare, and what its data must have."""

import numpy as np
import scipy.special
from ml_collections import ConfigDict

from rdbench_jax import metrics
from rdbench_jax.data.dataset import Dataset
from rdbench_jax.data.sampling import SAMPLERS_THAT_READ_GROUPS
from rdbench_jax.errors import UserError
from rdbench_jax.evaluation.selection import (
    BY_INFERRED_GROUPS,
    RULES,
    checkpoint_rule,
    settings_chosen_with_groups,
)
from rdbench_jax.methods import guesses_groups
from rdbench_jax.methods.stage import Stage

USES = ("training", "selection", "retraining")

_BEYOND_CHANCE = 1e-4


def _trains_on_groups(config: ConfigDict, stage: Stage) -> bool:
    samples_groups = stage.train_settings(config).sampler in SAMPLERS_THAT_READ_GROUPS
    refit = stage.refit
    refits_on_them = refit is not None and refit.reads_attributes and refit.split == "train"
    reads_them = stage.reads_attributes or refits_on_them or stage.erasure is not None
    return reads_them or (samples_groups and not stage.infers_groups)


def is_less_biased(validation: np.ndarray, train: np.ndarray) -> bool:
    """From the group counts [K, A]: whether it has clearly more conflicting examples."""
    kinds = np.asarray(metrics.group_kinds(metrics.bias_targets(train), len(train)))
    found, size = validation[kinds == metrics.CONFLICTING].sum(), validation.sum()
    share = train[kinds == metrics.CONFLICTING].sum() / train.sum()
    is_clear = scipy.special.bdtrc(found - 1, size, share) < _BEYOND_CHANCE
    return bool(is_clear and found > 1.5 * share * size)


def selects_by_groups(config: ConfigDict, last: Stage) -> bool:
    return RULES[checkpoint_rule(config, last)].reads_groups or settings_chosen_with_groups(config)


def _is_validation_debiased(dataset: Dataset) -> bool:
    """It takes attribute labels to build a validation split without the training split's bias."""
    counts = dataset.counts(dataset.validation), dataset.train_counts
    return dataset.debiased_validation or is_less_biased(*counts)


def selects_on_debiased_data(config: ConfigDict, last: Stage, dataset: Dataset) -> bool:
    chooses = RULES[checkpoint_rule(config, last)].figure or config.sweep.rule
    chooses = chooses or any(stage.chooses_on_validation for stage in last.stages())
    return bool(chooses) and _is_validation_debiased(dataset)


def group_label_uses(config: ConfigDict, last: Stage, dataset: Dataset) -> list[str]:
    stages, gets_them = last.stages(), not guesses_groups(config.method)
    refits_on_groups = last.refit and last.refit.reads_attributes and last.refit.split != "train"
    used = (
        any(s.knows_attributes or (gets_them and _trains_on_groups(config, s)) for s in stages),
        selects_by_groups(config, last) or selects_on_debiased_data(config, last, dataset),
        refits_on_groups
        and (gets_them or (last.fits_on_validation and _is_validation_debiased(dataset))),
    )
    return [use for use, is_used in zip(USES, used, strict=True) if is_used]


def check_labels(config: ConfigDict, last: Stage, dataset: Dataset) -> None:
    """Refuses a method, sampler or rule that needs labels which the data lacks."""
    rule, refit, guesses = checkpoint_rule(config, last), last.refit, guesses_groups(config.method)
    if rule == BY_INFERRED_GROUPS and not (last.infers_groups or guesses):
        raise UserError(
            f"train.selection={rule} needs a method that infers groups, as xrm does and "
            f"{config.method} doesn't. Choose another rule."
        )
    needs_groups = any(_trains_on_groups(config, stage) for stage in last.stages())
    needs_groups = needs_groups or bool(refit and refit.reads_attributes)
    if guesses and not needs_groups:
        raise UserError(
            f"+guess changes nothing in {config.method}, which reads no groups. Use "
            "group_dro+guess, dfr+guess or erm+erase+guess, for instance."
        )
    if not dataset.has_attributes:
        if needs_groups and not guesses:
            sampler = config.train.sampler
            how = f" with the {sampler} sampler" if sampler in SAMPLERS_THAT_READ_GROUPS else ""
            raise UserError(
                f"{config.method}{how} needs attribute labels, and this {config.data.name} data "
                f"has none. {config.method}+guess guesses them."
            )
        for field, name in (("train.selection", rule), ("sweep.rule", config.sweep.rule)):
            if name in RULES and RULES[name].reads_groups:
                raise UserError(
                    f"{field}={name} needs attribute labels, and this {config.data.name} data has "
                    "none. Use val_accuracy or val_worst_class."
                )
    if refit and refit.split == "held_out":
        held_out = dataset.train.labels[last.held_out_rows(dataset.train, config.seed)]
        if len(unseen := np.setdiff1d(dataset.train.labels, held_out)):
            raise UserError(
                f"{config.method} fits its head on held-out examples, and holds out none of the "
                f"class {dataset.class_names[unseen[0]]!r}. Hold out more, or add examples."
            )
    if not last.fits_on_validation:
        return
    if not (sizes := dataset.counts(dataset.validation).sum(axis=1)).all():
        raise UserError(
            f"{config.method} fits its head on the validation split, which has no example of the "
            f"class {dataset.class_names[sizes.argmin()]!r}. Add some, or choose another method."
        )
    if config.sweep.candidates:  # A random search scores it before the head is fitted.
        raise UserError(
            f"{config.method} trains on the validation split, so its settings can't be chosen "
            "there. Run it in a sweep without sweep.candidates, or with sweep.trials."
        )
