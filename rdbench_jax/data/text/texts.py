"""Turns labelled texts, or pairs of them, into a data set."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from rdbench_jax._core import ranges
from rdbench_jax._core.fields import Field
from rdbench_jax.data.copies import by_split, text_copies, with_copies_marked
from rdbench_jax.data.dataset import Dataset, Split, digest, fingerprint
from rdbench_jax.data.splitting import SPLIT_NAMES, TRAIN, members
from rdbench_jax.data.subsampling import NATURAL
from rdbench_jax.data.tabular.labelling import Labels, find_column
from rdbench_jax.errors import UserError
from rdbench_jax.models import BACKBONES, tokenizer

CAPS = tuple(f"max_{name}" for name in SPLIT_NAMES)

_log = logging.getLogger(__name__)


def text_settings(max_tokens: int) -> dict[str, Any]:
    length = Field(max_tokens, "Longer texts are cut.", ranges.between(5, 8192))
    cap = Field(0, "Cuts the split to a fixed random sample; 0 keeps all.", ranges.NOT_NEGATIVE)
    return {"max_tokens": length, **dict.fromkeys(CAPS, cap)}


def require_text_model(config: ConfigDict) -> None:
    suitable = [name for name, kind in BACKBONES.items() if "text" in kind.MODALITIES]
    if config.model not in suitable:
        raise UserError(
            f"The model {config.model} can't read text. Set --config.model to "
            f"{' or '.join(suitable)}."
        )


def _stored_tokens(inputs: Mapping[str, jax.Array]) -> jax.Array:
    return inputs["text"]


@dataclasses.dataclass(frozen=True)
class TextEncoder:
    """`Dataset.encode` for strings, pairs of them, or a DataFrame."""

    weights: str  # whose tokeniser it uses
    length: int
    pairs: bool | None  # None takes either, for a model that doesn't say
    columns: tuple[str, ...]  # of the table that training read, if it was a user's

    prepare = staticmethod(_stored_tokens)

    def __call__(self, new: Any) -> dict[str, np.ndarray]:
        # A DataFrame may have the columns in another order than training had.
        found = [find_column(name, map(str, getattr(new, "columns", ()))) for name in self.columns]
        if found and None not in found:
            new = new.rename(columns=str)[found if self.pairs else found[0]]
        strings = np.asarray(new, object)
        pairs = strings.ndim == 2 if self.pairs is None else self.pairs
        if not strings.ndim or strings.shape[1:] != (2,) * pairs:
            kind = "pairs of strings" if pairs else "strings"
            raise UserError(f"This model reads {kind}. Give it a list of them.")
        first, second = strings.T.tolist() if pairs else (strings.tolist(), None)
        return {"text": tokenizer.encode(self.weights, first, second, self.length)}


def _sample(rows: np.ndarray, cap: int, groups: np.ndarray | None) -> np.ndarray:
    """A fixed sample of `cap` rows, or all if it is 0. Given `groups`, it is even across them."""
    rows = np.random.RandomState(0).permutation(rows)
    if groups is not None:
        ranks = np.zeros(len(rows), int)
        for group in np.unique(groups[rows]):
            is_member = groups[rows] == group
            ranks[is_member] = np.arange(is_member.sum())
        rows = rows[np.argsort(ranks, kind="stable")]
    return np.sort(rows[: cap or None])


def text_dataset(
    config: ConfigDict,
    texts: np.ndarray,
    labels: Labels,
    parts: np.ndarray,
    *,
    task: str,
    identities: np.ndarray | None = None,
    identity_names: tuple[str, ...] = (),
    columns: Sequence[str] = (),
) -> Dataset:
    """`texts` holds strings: [N], or [N, 2] for pairs. They came from a table's `columns`."""
    weights, length = config.backbone.weights, config.data.max_tokens
    encode = TextEncoder(weights, length, texts.ndim == 2, tuple(columns))

    # A bias is cut from the training sample, and needs the rare groups that a plain one would lose.
    balances = [None if config.bias == NATURAL else labels.groups, None, None]
    chosen = list(map(_sample, members(parts), (config.data[cap] for cap in CAPS), balances))
    tokens = [encode(texts[rows])["text"] if len(rows) else rows for rows in chosen]
    train, validation, test = (
        Split(
            {"text": inputs},
            labels.labels[rows],
            labels.attributes[rows],
            identities=None if identities is None else identities[rows],
        )
        for inputs, rows in zip(tokens, chosen, strict=True)
    )
    used, shape = np.concatenate(chosen), (len(labels.class_names), len(labels.attribute_names))
    share = f"{len(used):,} used, " if len(used) < len(texts) else ""
    annotations = [labels.groups[used], *([] if identities is None else [identities[used]])]
    counts = np.bincount(labels.groups[parts == TRAIN], minlength=shape[0] * shape[1])
    dataset = Dataset(
        train,
        validation,
        test,
        prepare=_stored_tokens,
        fingerprint=fingerprint([*tokens, *annotations]),
        task=f"{task}, {share}{length} tokens",
        natural_counts=counts.reshape(shape),
        modality="text",
        has_pairs=texts.ndim == 2,
        identity_names=identity_names,
        encode=encode,
        # The fingerprint knows neither where a split ends nor what the classes are called.
        contents=digest([counts], [*map(len, chosen)], labels.class_names, labels.attribute_names),
        **labels.names(),
    )
    full = sum(np.sum(split[:, -1, 2] != tokenizer.PADDING) for split in tokens)
    _log.info(f"{full / len(used):.0%} of the texts reach data.max_tokens={length}, and end there.")
    return with_copies_marked(dataset, by_split(text_copies(texts[used]), chosen))
