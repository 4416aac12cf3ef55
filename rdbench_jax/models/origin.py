"""What a model needs of its pretrained checkpoint, beside the values of the tensors."""

import contextlib
import hashlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from rdbench_jax.models.bert import Bert
from rdbench_jax.models.checkpoint import (
    CONFIG,
    POOLING,
    TOKENIZER,
    TOKENIZER_CONFIG,
    VOCABULARY,
    locate,
    locate_optional,
    tensor_shapes,
    tokenizer_files,
    weights_digest,
)
from rdbench_jax.models.classifier import Backbone
from rdbench_jax.models.vit import ViT


class Origin(NamedTuple):
    files: Mapping[str, str] = {}  # the texts of a transformer's sizes, tokeniser and pooling
    tensors: Mapping[str, Sequence[int]] = {}  # the checkpoint's own names, with their shapes

    @classmethod
    def of(cls, kind: type[Backbone], weights: str, pooling: str = "") -> "Origin":
        """A text model's `pooling`, if it is set, takes the place of the checkpoint's."""
        if not weights:
            return cls()
        paths = {CONFIG: locate(weights, CONFIG)} if issubclass(kind, Bert | ViT) else {}
        if issubclass(kind, Bert):
            paths |= tokenizer_files(weights)
            if not pooling and (path := locate_optional(weights, POOLING)):
                paths[POOLING] = path
        files = {name: path.read_text("utf-8-sig") for name, path in paths.items()}
        return cls(files, tensor_shapes(weights))

    @contextlib.contextmanager
    def unpacked(self) -> Iterator[str]:
        """A folder with the `files`, to give as `weights` to whatever reads only those."""
        with tempfile.TemporaryDirectory() as folder:
            for name in self.files.keys() & {
                CONFIG,
                TOKENIZER,
                VOCABULARY,
                TOKENIZER_CONFIG,
                POOLING,
            }:
                Path(folder, name).parent.mkdir(exist_ok=True)
                Path(folder, name).write_text(self.files[name], "utf-8")
            yield folder

    def digest(self, weights: str) -> str:
        """Of all that is read from the checkpoint, wherever it lies."""
        contents = ascii((weights_digest(weights), sorted(self.files.items())))
        return hashlib.sha256(contents.encode()).hexdigest()[:32]
