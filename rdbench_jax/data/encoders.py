"""The encoders of new inputs, written as JSON and read back, so that a model outlives its data."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from rdbench_jax.data.features.examples import FeatureEncoder, Standardization
from rdbench_jax.data.images.decoding import Normalization
from rdbench_jax.data.images.encoder import PhotoEncoder
from rdbench_jax.data.images.pixels import Framing
from rdbench_jax.data.tabular.rows import TableEncoder
from rdbench_jax.data.text.texts import TextEncoder

Encoder = PhotoEncoder | TextEncoder | TableEncoder | FeatureEncoder


def describe_encoder(encoder: Encoder) -> dict[str, Any]:
    if isinstance(encoder, PhotoEncoder):
        return {"kind": "image", **dataclasses.asdict(encoder.prepare), **encoder.framing._asdict()}
    if isinstance(encoder, TextEncoder):
        fields = {name: getattr(encoder, name) for name in ("length", "pairs", "columns")}
        return {"kind": "text", **fields}
    if isinstance(encoder, FeatureEncoder):
        mean, scale = encoder.standardize
        return {"kind": "features", "mean": mean.tolist(), "scale": scale.tolist()}
    from rdbench_jax.data.tabular.columns import Categories

    columns = [c.for_prediction() if isinstance(c, Categories) else c for c in encoder.columns]
    return {"kind": "table", "columns": [column._asdict() for column in columns]}


def read_encoder(record: Mapping[str, Any]) -> Encoder:
    """A text's encoder comes back without the weights that hold its tokeniser."""
    if record["kind"] == "image":
        normalize = Normalization(tuple(record["mean"]), tuple(record["std"]))
        # A file that lacks a level of white was trained with that of 16 bits.
        framing: dict[str, Any] = {"white": 2**16 - 1} | {
            k: record[k] for k in Framing._fields if k in record
        }
        return PhotoEncoder(Framing(**framing), normalize)
    if record["kind"] == "text":
        return TextEncoder("", record["length"], record["pairs"], tuple(record["columns"]))
    if record["kind"] == "features":
        return FeatureEncoder(Standardization(np.array(record["mean"]), np.array(record["scale"])))
    from rdbench_jax.data.tabular.columns import Categories, Numbers

    columns = record["columns"]
    return TableEncoder([Categories(**c) if "values" in c else Numbers(**c) for c in columns])
