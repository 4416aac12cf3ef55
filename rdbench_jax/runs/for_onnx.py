"""A trained model as a folder for ONNX Runtime, with transformers' names for its inputs."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rdbench_jax.data.features.examples import FeatureEncoder
from rdbench_jax.data.text.texts import TextEncoder
from rdbench_jax.errors import UserError
from rdbench_jax.models.cpu.switch import plain_forms
from rdbench_jax.models.tokenizer import PADDING
from rdbench_jax.runs.for_transformers import ONNX, companions, text_inputs
from rdbench_jax.runs.model_file import describe_inputs
from rdbench_jax.runs.portable import Portable


def _text(ids: jax.Array, mask: jax.Array, segments: Any = 0) -> jax.Array:
    return jnp.stack([ids, jnp.zeros_like(ids) + segments, (1 - mask) * PADDING], axis=-1)


def _inputs(model: Portable) -> tuple[dict[str, jax.ShapeDtypeStruct], Callable[..., Any]]:
    """The graph's inputs, and what makes the model's own of them."""
    encode, (_, *sizes) = model.encode, model.example.shape
    limit = [f"tokens <= {sizes[0]}"]
    batch, tokens = jax.export.symbolic_shape("batch, tokens", constraints=limit)
    if isinstance(encode, TextEncoder):
        like = jax.ShapeDtypeStruct((batch, tokens), np.int32)
        return dict.fromkeys(text_inputs(model), like), _text
    if len(sizes) == 3:
        like = jax.ShapeDtypeStruct((batch, sizes[2], *sizes[:2]), np.float32)
        return {"pixel_values": like}, lambda pixels: pixels.transpose(0, 2, 3, 1)
    like = jax.ShapeDtypeStruct((batch, *sizes), model.example.dtype)
    if isinstance(encode, FeatureEncoder):
        return {"features": like}, encode.standardize.__call__
    return {"inputs": like}, lambda row: row


def onnx_files(model: Portable) -> dict[str, bytes]:
    try:
        from rdbench_jax._platform.onnx_graph import to_onnx
    except ImportError as error:
        raise UserError("The form onnx needs that package. Run: pip install onnx") from error
    (module, variables), (inputs, prepare) = model.predictor, _inputs(model)

    def logits(*given: jax.Array) -> jax.Array:
        with plain_forms(True):
            outputs: Any = module.apply(jax.tree.map(jnp.asarray, variables), prepare(*given))
        return outputs.logits

    encoding = {"inputs": describe_inputs(model)} if "inputs" in inputs else {}
    return {ONNX: to_onnx(logits, inputs, "logits")} | companions(model, **encoding)
