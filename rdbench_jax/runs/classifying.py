"""A finished model's answers to labelled examples, in the numbers of their own classes."""

from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from rdbench_jax._platform.hosts import progress_bar
from rdbench_jax.data.dataset import Dataset
from rdbench_jax.data.examples import Examples
from rdbench_jax.data.features.examples import FeatureEncoder
from rdbench_jax.data.images.encoder import PhotoEncoder
from rdbench_jax.data.new_inputs import Reading, read_inputs
from rdbench_jax.data.tabular.labelling import match_classes
from rdbench_jax.data.tabular.rows import TableEncoder
from rdbench_jax.data.text.texts import TextEncoder
from rdbench_jax.errors import UserError
from rdbench_jax.runs.imported import describe_checkpoint, read_classifier
from rdbench_jax.runs.portable import Portable, finite_outputs

_READS = {
    PhotoEncoder: "image",
    TextEncoder: "text",
    TableEncoder: "table",
    FeatureEncoder: "features",
}
_AT_A_TIME = 256


def classify(model: Portable, examples: Examples, rows: np.ndarray) -> np.ndarray:
    """The predicted classes of these rows. One that the examples lack is `NO_SUCH_CLASS`."""
    names = examples.labels.class_names
    if (reads := _READS.get(type(model.encode), "its own")) != examples.modality:
        raise UserError(
            f"The model reads {reads} inputs, and {examples.path} gives {examples.modality} inputs."
            + " Name the column of texts in --text." * (reads == "text")
        )
    if (classes := match_classes(model.class_names, names)) is None:
        theirs, own = (
            ", ".join(name[:40] for name in each[:5]) for each in (model.class_names, names)
        )
        raise UserError(
            f"The model's classes ({theirs}) don't include all of the data's ({own}). Spell them "
            "alike, or number the data's as the model does."
        )
    if reads == "features":  # The examples' own are moved, to keep them precise.
        pieces = read_inputs(examples.path, model.encode, {}, Reading())
        return classes[np.concatenate([model.outputs(x).logits for x, _ in pieces])[rows].argmax(1)]
    if reads == "table":
        return classes[model.outputs(examples.inputs.iloc[rows]).logits.argmax(axis=1)]
    inputs, order = examples.inputs[rows], np.arange(len(rows))
    if reads == "image":
        inputs = np.array([Path(examples.folder, name) for name in inputs], object)
        model = model.for_pieces([inputs])
    else:  # Texts of like length need little padding.
        order = np.argsort([len(str(text)) for text in inputs], kind="stable")
    predicted = np.empty(len(rows), int)
    with progress_bar("predicting", 0, len(rows), "input") as bar:
        for some in np.split(order, range(_AT_A_TIME, len(rows), _AT_A_TIME)):
            predicted[some] = model.outputs(inputs[some].tolist()).logits.argmax(axis=1)
            bar.update(len(some))
    return classes[predicted]


def original_predictions(config: ConfigDict, dataset: Dataset) -> np.ndarray | None:
    """The test predictions of the user's model that a run set out to repair, if there is one."""
    if config.data.name != "custom" or not (weights := config.backbone.weights):
        return dataset.original_predictions
    found = describe_checkpoint(weights)
    if not found or (classes := match_classes(found.class_names, dataset.class_names)) is None:
        return None
    model = read_classifier(weights)
    model.config.train.eval_batch_size, model.config.monitor.layers = 32, ()
    outputs = finite_outputs(model.config, model.predictor, dataset.prepare, dataset.test)
    return classes[outputs.logits.argmax(axis=1)]
