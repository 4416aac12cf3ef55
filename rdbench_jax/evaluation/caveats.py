"""What a person should know before quoting a run's figures."""

import numpy as np
from ml_collections import ConfigDict

from rdbench_jax.data.dataset import Dataset
from rdbench_jax.evaluation.label_use import selects_by_groups, selects_on_debiased_data
from rdbench_jax.evaluation.scores import Figures
from rdbench_jax.evaluation.selection import has_thinned_validation
from rdbench_jax.methods import guesses_groups
from rdbench_jax.methods.stage import Stage

_SMALL_GROUP = 30

_CHOSEN_ON_DEBIASED_DATA = (
    "The validation split is less biased than the training split, which takes attribute labels to "
    "arrange. Choosing on it counts as using them in selection."
)
NO_SHORTCUT_GUESSED = (
    "+guess saw no sign of a strong shortcut, which doesn't rule one out. The method's groups "
    "were only the classes themselves."
)
_NOTHING_TO_MOVE = "With adapter.units=0 the features are fixed, so +bfr changes nothing."


def _small_validation_group(dataset: Dataset) -> list[str]:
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


def before_training(config: ConfigDict, last: Stage, dataset: Dataset) -> list[str]:
    notes, reads_groups = (
        list(dataset.notes),
        bool(last.refit and last.refit.reads_attributes) and not guesses_groups(config.method),
    )
    if last.fits_on_validation:
        labels = ", with its group labels" * reads_groups
        notes.append(
            f"The head was fitted on the validation split{labels}, so the validation figures are "
            "not held out."
        )
        notes += _small_validation_group(dataset) if reads_groups else []
    if selects_on_debiased_data(config, last, dataset) and not selects_by_groups(config, last):
        notes.append(_CHOSEN_ON_DEBIASED_DATA)
    if has_thinned_validation(config):
        notes.append("The validation split was thinned to the training split's bias.")
    if config.scale == "frozen" and not (config.adapter.units or config.backbone.bottleneck):
        notes += [_NOTHING_TO_MOVE] * ("bfr" in config.method.split("+"))
    return notes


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
        "opposite of the shortcut."
    ]


def auxiliary_follows_class(auxiliary: Figures | None) -> list[str]:
    """An auxiliary network is meant to learn the bias, and so to miss the conflicting examples."""
    on_class, on_attribute = (
        (auxiliary or {}).get(f"follows_{name}") for name in ("class", "attribute")
    )
    if on_class is None or on_attribute is None or on_class <= on_attribute:
        return []
    return [
        "The auxiliary network follows the class more often than the attribute, so it hasn't "
        "isolated the bias, and the method may do worse than method=erm. Compare the two. With "
        "+did, try a did.transform that destroys more of the class."
    ]
