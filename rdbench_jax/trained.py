"""A finished model, for new inputs: predictions, features, and its weights as a file."""

import os
from pathlib import Path
from typing import Any

import jax
import numpy as np
from PIL import Image

from rdbench_jax.data.images.encoder import PhotoEncoder
from rdbench_jax.data.new_inputs import Reading, read_inputs
from rdbench_jax.data.splitting import SPLIT_NAMES
from rdbench_jax.errors import UserError
from rdbench_jax.models.classifier import Outputs
from rdbench_jax.runs.exports import export
from rdbench_jax.runs.opening import Opened, open_model

__all__ = ["TrainedModel", "load_model"]


class TrainedModel:
    """The selected checkpoint of a run. `load_model` makes one.

    Inputs are raw, as the run's data had them:

    - images: a list of paths, PIL images or arrays, or one array [N, H, W, C];
    - texts: a list of strings, or of pairs of them;
    - a table: a DataFrame with its columns;
    - features: an array [N, D].

    The path of a folder of images, a table or a features file also works. So does the name of a
    split, such as "test", if the model is a run's and its data is at hand.

    Attributes:
        class_names: in the order of `probabilities`' columns.
        module, variables: the Linen classifier. `module.apply(variables, x)` takes prepared
            inputs, and gives `logits` and `features`.
    """

    def __init__(self, opened: Opened) -> None:
        self._opened = opened
        self.class_names = opened.model.class_names
        self.module, self.variables = opened.model.predictor

    def predict(self, inputs: Any) -> np.ndarray:
        """Predicts classes.

        Args:
            inputs: N raw inputs, a path, or the name of a split.

        Returns:
            The name of each input's class: [N].
        """
        return np.array(self.class_names)[self._outputs(inputs).logits.argmax(axis=1)]

    def probabilities(self, inputs: Any) -> np.ndarray:
        """Each class's probability.

        Args:
            inputs: as for `predict`.

        Returns:
            [N, K], in the order of `class_names`.
        """
        return np.asarray(jax.nn.softmax(self._outputs(inputs).logits))

    def features(self, inputs: Any) -> np.ndarray:
        """What the backbone makes of the inputs.

        Args:
            inputs: as for `predict`.

        Returns:
            The head's input: [N, D].
        """
        return np.asarray(self._outputs(inputs).features)

    def export(self, path: str | os.PathLike[str], form: str = "whole") -> None:
        """Writes the model for use elsewhere.

        Args:
            path: a folder for "transformers" and "onnx", and otherwise a safetensors file.
            form: "whole" writes `variables`, under names such as "params/head/kernel", and all
                else that `load_model` needs. "linear" writes a model of a features file as the
                `weight` and `bias` of PyTorch's `nn.Linear`. "torch" writes a ResNet or a ViT
                under the names of its pretrained weights. "transformers" is for `pipeline()`, and
                "onnx" for ONNX Runtime.
        """
        export(self._opened, path, form)

    def _outputs(self, inputs: Any) -> Outputs:
        model, _, open_run = self._opened
        if isinstance(inputs, str) and inputs in SPLIT_NAMES:
            return self._on_split(inputs)
        if model.encode is None and open_run:  # A user's own data set has the code for it.
            run, selected = open_run()
            model = run.portable(selected.variables)
        if isinstance(inputs, str | os.PathLike):
            if not os.path.exists(os.path.expanduser(inputs)):
                raise UserError(
                    f"There is no file or folder {str(inputs)[:200]!r}. Give a list of inputs, a "
                    "path, or one of: train, validation, test."
                )
            path = Path(inputs).expanduser()
            pieces = read_inputs(path, model.encode, model.config.data, Reading())
            if isinstance(model.encode, PhotoEncoder):
                images = [image for piece in pieces for image in piece.inputs]
                if None in images:
                    raise UserError(f"{path}, row {images.index(None) + 1:,} has no file name.")
                return model.outputs(images)
            parts = [model.outputs(piece.inputs) for piece in pieces]
            return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)
        if isinstance(model.encode, PhotoEncoder):
            shape: tuple[int, ...] = getattr(inputs, "shape", ())
            if isinstance(inputs, Image.Image) or (len(shape) == 3 and shape[-1] in (1, 3, 4)):
                inputs = [inputs]
            elif len(shape) in (2, 3):
                raise UserError(
                    f"An array of images has the shape [N, height, width, channels], not "
                    f"{list(shape)}. Grey ones have one channel."
                )
        return model.outputs(inputs)

    def _on_split(self, name: str) -> Outputs:
        if not self._opened.run:
            raise UserError(
                f"An export has no splits. Load the run's folder, or write ./{name} for a folder "
                "of that name."
            )
        run, selected = self._opened.run()
        predictor = run.networks.predictor(selected.variables)
        return run.outputs(predictor, run.dataset.prepare, run.dataset.splits()[name])


def load_model(
    workdir: str | os.PathLike[str], data_dir: str | None = None, weights: str | None = None
) -> TrainedModel:
    """Loads a finished run or an export. Nothing in either is executed or unpickled.

    The training data is needed only for its splits, and by a run that an earlier version finished.

    Args:
        workdir: the run's folder, an export, or a classifier of transformers or timm.
        data_dir: `data.dir`, if the data is needed and has moved.
        weights: `backbone.weights`, if the run has `scale=frozen` and its backbone has moved.

    Returns:
        The model of the run's selected checkpoint.
    """
    return TrainedModel(open_model(workdir, data_dir, weights))
