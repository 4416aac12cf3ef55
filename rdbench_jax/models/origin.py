"""What a model needs of its pretrained checkpoint, beside the values of the tensors."""

import contextlib
import hashlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from rdbench_jax.errors import UserError
from rdbench_jax.models.bert import Bert
from rdbench_jax.models.checkpoint import CONFIG, TENSORS, TOKENIZER, locate, weights_digest
from rdbench_jax.models.classifier import Backbone
from rdbench_jax.models.vit import ViT


class Origin(NamedTuple):
    files: Mapping[str, str] = {}  # the texts of a transformer's sizes and tokeniser
    tensors: Mapping[str, Sequence[int]] = {}  # the checkpoint's own names, with their shapes

    @classmethod
    def of(cls, kind: type[Backbone], weights: str) -> "Origin":
        from safetensors import SafetensorError, safe_open

        if not weights:
            return cls()
        names = [CONFIG] * issubclass(kind, Bert | ViT) + [TOKENIZER] * issubclass(kind, Bert)
        files = {name: locate(weights, name).read_text("utf-8-sig") for name in names}
        try:
            with safe_open(path := locate(weights, TENSORS), "numpy") as file:
                stored = file.keys()
                return cls(files, {name: file.get_slice(name).get_shape() for name in stored})
        except SafetensorError as error:
            raise UserError(f"{path} can't be read as safetensors ({error}).") from error

    @contextlib.contextmanager
    def unpacked(self) -> Iterator[str]:
        """A folder with the `files`, to give as `weights` to whatever reads only those."""
        with tempfile.TemporaryDirectory() as folder:
            for name in self.files.keys() & {CONFIG, TOKENIZER}:
                Path(folder, name).write_text(self.files[name], "utf-8")
            yield folder

    def digest(self, weights: str) -> str:
        """Of all that is read from the checkpoint, wherever it lies."""
        contents = ascii((weights_digest(weights), sorted(self.files.items())))
        return hashlib.sha256(contents.encode()).hexdigest()[:32]
