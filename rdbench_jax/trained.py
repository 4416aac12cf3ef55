"""A finished run's model, for new inputs: predictions, features, and its weights as a file."""

import json
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import traverse_util

from rdbench_jax._platform.outputs import check_ending, check_outputs, write_outputs
from rdbench_jax.data.dataset import Split
from rdbench_jax.errors import UserError
from rdbench_jax.methods.networks import Variables
from rdbench_jax.methods.predictor import Predictor
from rdbench_jax.models.classifier import Outputs
from rdbench_jax.runs.provenance import files_read
from rdbench_jax.runs.run import Run, open_run

__all__ = ["TrainedModel", "load_model"]


class TrainedModel:
    """The selected checkpoint of a run. `load_model` makes one.

    Inputs are raw, as the run's data had them: a list of image paths, a list of texts, or a
    DataFrame with the table's columns. The name of a split, such as "test", also works.

    Attributes:
        class_names: in the order of `probabilities`' columns.
        module, variables: the Linen classifier. `module.apply(variables, x)` takes prepared
            inputs, and gives `logits` and `features`.
    """

    def __init__(self, run: Run, variables: Variables) -> None:
        self._run, self._all_variables = run, variables
        self.class_names = run.dataset.class_names
        self.module, self.variables = run.raw_predictor(variables)

    def predict(self, inputs: Any) -> np.ndarray:
        """Predicts classes.

        Args:
            inputs: N raw inputs, or the name of a split.

        Returns:
            The name of each input's class: [N].
        """
        return np.array(self.class_names)[self._outputs(inputs).logits.argmax(axis=1)]

    def probabilities(self, inputs: Any) -> np.ndarray:
        """Each class's probability. A debiased model's aren't calibrated to the training data.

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

    def export(self, path: str | os.PathLike[str]) -> None:
        """Writes `variables` as safetensors, under names such as "params/head/kernel".

        Args:
            path: the file. An ending that promises another format, such as .onnx, is refused.
        """
        from safetensors.numpy import save

        file = Path(path).expanduser()
        check_ending(file, "safetensors")
        check_outputs([file], files_read(self._run.config))
        flat = traverse_util.flatten_dict(dict(self.variables), sep="/")
        metadata = {"config": self._run.config.to_json(), "classes": json.dumps(self.class_names)}
        # safetensors writes an array's buffer as it lies in memory.
        arrays = {name: np.ascontiguousarray(array) for name, array in flat.items()}
        write_outputs({file: save(arrays, metadata)})

    def _outputs(self, inputs: Any) -> Outputs:
        run, dataset = self._run, self._run.raw_dataset
        if isinstance(inputs, str | os.PathLike):
            if inputs not in dataset.splits():
                raise UserError("Give a list of inputs, or one of: train, validation, test.")
            predictor, stored = run.networks.predictor(self._all_variables), run.dataset
            return run.outputs(predictor, stored.prepare, stored.splits()[str(inputs)])
        if dataset.encode is None:
            raise UserError(
                f"A run on {self._run.config.data.name} reads only its own splits. For other "
                "inputs, prepare them yourself and call module.apply(variables, inputs)."
            )
        if not len(inputs):
            raise UserError("There are no inputs.")
        unknown = np.zeros(len(inputs), np.int32)
        split = Split(dataset.encode(inputs), unknown, unknown)
        return run.outputs(Predictor(self.module, self.variables), dataset.prepare, split)


def load_model(workdir: str | os.PathLike[str], data_dir: str | None = None) -> TrainedModel:
    """Loads a finished run. Its data must be at hand, since scaling and class names come from it.

    Args:
        workdir: the run's folder.
        data_dir: `data.dir`, if the data has moved.

    Returns:
        The model of the run's selected checkpoint.
    """
    run, trained = open_run(workdir, {"data.dir": data_dir} if data_dir else {})
    return TrainedModel(run, trained.selected.variables)
