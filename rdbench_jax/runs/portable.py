"""A trained model with all that prediction needs, and nothing of its training data."""

import copy
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from rdbench_jax.data.dataset import Prepare, Rows, Split
from rdbench_jax.data.images.encoder import PhotoEncoder
from rdbench_jax.data.text.texts import TextEncoder
from rdbench_jax.errors import UserError
from rdbench_jax.evaluation.forward import forward
from rdbench_jax.methods.predictor import Predictor
from rdbench_jax.models import FEATURE_LAYER
from rdbench_jax.models.classifier import Outputs
from rdbench_jax.models.origin import Origin
from rdbench_jax.models.tokenizer import PADDING

_BATCH, _TABLE_BATCH = 32, 1024
_FEWEST_TOKENS = 16


def _power_of_two(size: int) -> int:
    """So that few shapes are compiled, and yet a small input doesn't cost a large one's time."""
    return 2 ** (size - 1).bit_length()


def finite_outputs(
    config: ConfigDict, predictor: Predictor, prepare: Prepare, split: Split
) -> Outputs:
    """The logits and features of every example, as NumPy arrays."""
    logits, layers = forward(config, predictor, prepare, split, [FEATURE_LAYER])
    # The argmax of NaN is the first class, and would pass for a prediction.
    if len(rows := np.flatnonzero(~np.isfinite(logits).all(axis=1))):
        raise UserError(
            f"The model's outputs are not finite for {len(rows):,} of {len(split):,} inputs, "
            f"first for the one at position {rows[0]}. Look for extreme values in them."
        )
    return Outputs(logits, layers[FEATURE_LAYER])  # type: ignore[arg-type]


@dataclasses.dataclass(frozen=True)
class Portable:
    config: ConfigDict
    class_names: tuple[str, ...]
    predictor: Predictor
    example: jax.ShapeDtypeStruct  # a prepared batch of one
    origin: Origin
    # As in `Dataset`. Those of a user's own data set are code, which no file holds.
    encode: Callable[[Any], Mapping[str, Rows]] | None
    prepare: Prepare | None
    trained_on: Mapping[str, Any] | None = None  # as in `Dataset`
    is_imported: bool = False  # It is a classifier of transformers or timm, and no run's.

    def for_pieces(self, pieces: Iterable[Any]) -> "Portable":
        """The model that treats these pieces of inputs as it would treat them all at once."""
        if not isinstance(self.encode, PhotoEncoder):
            return self
        images = itertools.chain.from_iterable(pieces)
        return dataclasses.replace(self, encode=self.encode.for_images(images))

    def outputs(self, inputs: Any) -> Outputs:
        """For raw inputs in memory, or for the paths of images."""
        if self.encode is None or self.prepare is None:
            raise UserError(
                f"This model doesn't know how {self.config.data.name} prepares new inputs. Prepare "
                "them yourself, and call module.apply(variables, inputs)."
            )
        if not len(inputs):
            raise UserError("There are no inputs.")
        if isinstance(self.encode, TextEncoder):
            with self.origin.unpacked() as weights:
                stored: Any = dataclasses.replace(self.encode, weights=weights)(inputs)
            longest = int(np.sum(stored["text"][..., 2] != PADDING, axis=1).max())
            stored["text"] = stored["text"][:, : _power_of_two(max(longest, _FEWEST_TOKENS))]
        else:
            stored = self.encode(inputs)
        config, unknown = copy.deepcopy(self.config), np.zeros(len(inputs), np.int32)
        most = _TABLE_BATCH if self.example.ndim == 2 else _BATCH
        config.train.eval_batch_size = min(most, _power_of_two(len(inputs)))
        config.monitor.layers = ()
        return finite_outputs(config, self.predictor, self.prepare, Split(stored, unknown, unknown))
