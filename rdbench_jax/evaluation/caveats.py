"""What a person should know before quoting a run's figures."""

import numpy as np
import scipy.special

from rdbench_jax import metrics
from rdbench_jax.data.dataset import Dataset
from rdbench_jax.evaluation.scores import Figures

_SMALL_GROUP = 30
_BEYOND_CHANCE = 1e-4

NOT_HELD_OUT = (
    "The head was fitted on the validation split, with its group labels, so the validation "
    "figures are not held out."
)
CHOSEN_ON_DEBIASED_DATA = (
    "The validation split was made less biased than the training split, which takes attribute "
    "labels. Choosing on it counts as using them in selection."
)


def validation_is_debiased(dataset: Dataset) -> bool:
    """By design, or by its counts: it has clearly more conflicting rows than training has."""
    conflicting = dataset.group_kinds == metrics.CONFLICTING
    share = dataset.train_counts[conflicting].sum() / len(dataset.train)
    found, size = dataset.counts(dataset.validation)[conflicting].sum(), len(dataset.validation)
    by_chance = scipy.special.bdtrc(found - 1, size, share)
    return dataset.debiased_validation or bool(
        found > 1.5 * share * size and by_chance < _BEYOND_CHANCE
    )


def small_validation_group(dataset: Dataset) -> list[str]:
    """For a head that is fitted on balanced groups of the validation split."""
    counts = dataset.counts(dataset.validation)
    # A group that is missing here matters only if it is tested.
    sizes = np.where((counts > 0) | (dataset.counts(dataset.test) > 0), counts, _SMALL_GROUP)
    y, a = np.unravel_index(sizes.argmin(), sizes.shape)
    note = (
        f"The smallest validation group ({dataset.class_names[y]}, {dataset.attribute_names[a]}) "
        f"has only {sizes[y, a]} example(s). A head that is fitted on balanced groups this small "
        "is noisy, and may do worse than the one it replaces: compare it with method=erm."
    )
    return [note] if sizes[y, a] < _SMALL_GROUP else []


def reversed_shortcut(validation: Figures, dataset: Dataset) -> list[str]:
    """A method that weights the conflicting examples too much learns the bias the other way."""
    aligned, conflicting = validation["aligned_accuracy"], validation["conflicting_accuracy"]
    if (
        aligned is None
        or conflicting is None
        or not aligned < 1 / dataset.num_classes < conflicting
    ):
        return []
    return [
        f"On validation data the model gets {aligned:.0%} of the aligned examples right, which is "
        f"below chance, and {conflicting:.0%} of the conflicting ones. It may have learnt the "
        "opposite of the shortcut. With LfF's weights, a lower lff.q helps."
    ]
