"""What a paper or a page calls the things that a config names. A user's own names stay as given."""

import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath

from ml_collections import ConfigDict

# Each with what it does, for a reader who has never heard of it.
METHODS = {
    "erm": ("ERM", "is ordinary training: it minimises the mean loss"),
    "lff": ("LfF", "gives more weight to the examples that a second, biased network finds hard"),
    "disent": ("DisEnt", "weights hard examples, and swaps the biased features between examples"),
    "bel": ("BE+LfF", "weights the examples that are hard for a network trained on easy ones"),
    "bed": ("BE+DisEnt", "swaps the features of a network that was trained on easy examples"),
    "jtt": ("JTT", "trains again, and draws the first network's errors more often"),
    "poe": ("PoE", "learns only what a second, biased network doesn't explain"),
    "xrm": ("XRM", "infers groups from two networks' errors, and weights those that do worst"),
    "group_dro": ("GroupDRO", "gives more weight to the groups that do worst"),
    "rwg": ("RWG", "draws all groups equally often"),
    "subg": ("SUBG", "trains on a subset in which all groups have one size"),
    "dfr": ("DFR", "trains as usual, and fits a new last layer on balanced validation data"),
    "afr": ("AFR", "refits the last layer, with more weight on the examples that it finds hard"),
    "self": ("SELF", "tunes the last layer on examples where an early checkpoint disagrees"),
    "lisa": (
        "LISA",
        "trains on blends of examples that share only their class or only their value",
    ),
    "mixup": ("Mixup", "trains on blends of random pairs of examples"),
    "cnc": ("CnC", "pulls together the examples of a class that a first network tells apart"),
    "coral": ("CORAL", "matches the features' means and covariances between attribute values"),
    "irm": ("IRM", "seeks features on which one last layer is best for every attribute value"),
    "cvar_dro": ("CVaR-DRO", "trains on the examples of each batch that have the highest loss"),
    "logit_adjust": ("Logit adjustment", "offsets the outputs in training by the groups' sizes"),
}
MODIFIERS = {
    "did": ("DiD", "shows the second network scrambled inputs, so that it can learn only the bias"),
    "bfr": ("BFR", "adds a loss that pulls the groups of each class together in the features"),
    "erase": ("erasure", "removes the directions of the features in which a class's groups differ"),
    "guess": ("guessed groups", "gives the method groups that are guessed without any label"),
}
_DATA = {
    "adult": "Adult",
    "bar": "BAR",
    "celeba": "CelebA",
    "cifar10c": "Corrupted CIFAR-10",
    "civilcomments": "CivilComments",
    "cmnist": "Colored MNIST",
    "compas": "COMPAS",
    "custom": "Custom data",
    "digits": "Colored digits",
    "dogs_and_cats": "Dogs & Cats",
    "multinli": "MultiNLI",
    "nico": "NICO",
    "urbancars": "UrbanCars",
    "waterbirds": "Waterbirds",
    "watermark": "Watermarked photographs",
}
# RDBench's abbreviation, and the same in plain words.
_BIASES = {
    "natural": ("natural bias", "with the bias that it comes with"),
    "unbiased": ("unbiased", "without a bias"),
    "lmlp": ("LMLP", "with a weak bias"),
    "hmlp": ("HMLP", "with a strong bias in few examples"),
    "hmhp": ("HMHP", "with a strong bias in most examples"),
}
_MODELS = {
    "bert": "BERT",
    "cnn": "CNN",
    "distilbert": "DistilBERT",
    "mlp": "MLP",
    "resnet18": "ResNet-18",
    "resnet20": "ResNet-20",
    "resnet34": "ResNet-34",
    "resnet50": "ResNet-50",
    "resnet101": "ResNet-101",
    "vit": "ViT",
}
_SCALES = {"full": "full recipe", "small": "reduced recipe", "frozen": "frozen backbone"}
_RULES = {
    "last": "the last step",
    "val_accuracy": "the best validation accuracy",
    "val_worst_class": "the best worst-class validation accuracy",
    "val_worst_group": "the best worst-group validation accuracy",
    "val_fresh_worst_group": "the fresh head's best worst-group validation accuracy",
    "val_worst_inferred_group": "the best validation accuracy on the worst inferred group",
}
# From the least use to the most; a method belongs to the last that it has.
_LABEL_USES = {
    "nowhere": "none",
    "selection": "only to choose a checkpoint or settings",
    "retraining": "to refit the last layer",
    "training": "in training",
}
LABEL_GROUPS = tuple(_LABEL_USES.values())
_PLAIN_SECTIONS = ("data", "optimizer", "train")
_FOLDERS = re.compile(
    r"""(?<![^\s=('",])(?:~|\.\.|gs:/)?/(?:[^\s/]+/)*(?=[^\s/,;])(?!\.(?:\s|$))"""
)


def without_folders(text: str) -> str:
    """For what is passed on to others. A path from outside the working folder keeps its last part.

    >>> without_folders("From /home/me/bert/, not timm/resnet18 or a / b: --dir=~/data/pets")
    'From bert/, not timm/resnet18 or a / b: --dir=pets'
    """
    return _FOLDERS.sub("", text)


def method(name: str) -> str:
    """
    >>> method("group_dro+bfr"), method("my_method+did")
    ('GroupDRO + BFR', 'my_method + DiD')
    """
    base, *modifiers = name.split("+")
    parts = [METHODS.get(base, (base,)), *(MODIFIERS.get(part, (part,)) for part in modifiers)]
    return " + ".join(part[0] for part in parts)


def data(fields: ConfigDict) -> str:
    """From `config.data`. A user's own data goes by its file or folder."""
    if fields.name == "custom" and (file := PurePath(fields.path).name):
        return file
    return _DATA.get(fields.name, fields.name)


def bias(name: str, in_words: bool = False) -> str:
    return _BIASES.get(name, (name, f"with the bias {name}"))[in_words]


def model(name: str) -> str:
    return _MODELS.get(name, name)


def scale(name: str) -> str:
    return _SCALES.get(name, name)


def rule(name: str) -> str:
    return _RULES.get(name, name)


def label_group(uses: Sequence[str]) -> str:
    return [title for use, title in _LABEL_USES.items() if use in ("nowhere", *uses)][-1]


def settings(values: Mapping[str, str]) -> str:
    """
    >>> settings({"optimizer.weight_decay": "0.3", "did.transform": "patch_shuffle"})
    'weight decay 0.3, DiD transform patch shuffle'
    """

    def in_words(field: str, value: str) -> str:
        section, _, key = field.rpartition(".")
        key = section if key == "name" else key
        owner = (METHODS | MODIFIERS).get(section, (section,))[0]
        words = [owner] * (section not in _PLAIN_SECTIONS) + [key.replace("_", " ")]
        value = value.replace("_", " ") if value.isidentifier() else without_folders(value)
        return " ".join([*words, value]).strip()

    return ", ".join(in_words(*setting) for setting in values.items())


def listed(names: Sequence[str], word: str = "and") -> str:
    """
    >>> listed(["a"]), listed(["a", "b", "c"])
    ('a', 'a, b and c')
    """
    *others, last = names
    return f"{', '.join(others)} {word} {last}" if others else last
