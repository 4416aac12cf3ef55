"""The section that ends a page, and explains its terms to a reader who has never heard them."""

from collections.abc import Iterable

from rdbench_jax.report import names
from rdbench_jax.report.page import Section, Terms

_TERMS = {
    "Class": "What the model is to predict, such as cat or dog.",
    "Attribute": "Something that a model shouldn't rely on, such as the colour of the fur.",
    "Bias, shortcut": "Training data is biased if an attribute's value gives the class away. A "
    "model that goes by that value has taken a shortcut.",
    "Group": "The examples with one class and one value. The worst has the lowest accuracy.",
    "Group labels": "They tell a method each example's group, which is an advantage.",
    "Aligned, conflicting, neutral": "An aligned example agrees with the bias, and a conflicting "
    "one contradicts it. A neutral one has a value that isn't biased.",
    "Magnitude, prevalence": "How much a value tells about the class, in nats; and the share of "
    "examples that have a biased value.",
    "Points": "Percentage points: from 70% to 75% is 5 points.",
    "Seed": "It fixes one training run's random choices. Runs with other seeds differ by chance.",
    "p-value, beyond chance": "How often chance alone would give so clear a result. Below 0.05, "
    "after allowing for the number of tests, the result is beyond chance.",
    "Paired difference": "A method's figure minus the baseline's, on the same test examples.",
    "Backbone, features": "All of a network but its last layer, and the numbers that it gives.",
    "Own head": "The last layer that was trained with the model. Its accuracy is the usual one.",
    "Fresh head": "A new last layer, fitted on the features and the same biased data in the stress "
    "test. If it does badly on the worst group, the features still invite the shortcut.",
    "Balanced head": "A fresh head for which all groups count equally.",
    "Class-balanced head": "One for which all classes do, so that a rare class is no shortcut.",
    "Shortcut gap": "The largest difference in that head's accuracy between two groups of one "
    "class. Near 0 is good, but small groups inflate it.",
    "C": "How freely a fresh head may fit. Compare fresh heads only at the same C.",
    "Probe": "A classifier that reads the attribute from the features: linear, or a small network "
    "(MLP). It shows something only if it beats the guess from the class alone.",
    "Auxiliary network": "A second network that learns the bias, so that the main one avoids it.",
    "W-IBMI": "The distance between the mean features of a class's groups. Normalised, it is "
    "relative to the features' spread; corrected, it leaves out what chance adds.",
    "IBMI": "How far classes and attribute values lie in the same directions, from -1 to 1. "
    "Balanced IBMI counts all groups equally.",
    "Projection sensitivity": "How much a head's outputs depend on the attribute's directions.",
    "AUROC": "How well the probabilities rank the examples. Guessing gives 50%.",
    "Calibration error": "How far a model's confidence is from its accuracy.",
}


def glossary(methods: Iterable[str] = ()) -> Section:
    """It also says what each part of these methods does."""
    known = names.METHODS | names.MODIFIERS
    parts = dict.fromkeys(part for name in methods for part in name.split("+") if part in known)
    meanings = [(known[part][0], f"It {known[part][1]}.") for part in parts]
    return Section("Terms", [Terms([*meanings, *_TERMS.items()])])
