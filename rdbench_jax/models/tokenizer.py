"""Texts to the inputs of BERT and DistilBERT, with a checkpoint's own tokeniser."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rdbench_jax.errors import UserError
from rdbench_jax.models.bert_sizes import read_sizes
from rdbench_jax.models.checkpoint import (
    TOKENIZER,
    TOKENIZER_CONFIG,
    VOCABULARY,
    read_json,
    tokenizer_files,
)

__all__ = ["encode"]

SPECIAL, PADDING = -1, -2  # word ids

_CHUNK = 2048  # texts at a time, as the tokeniser's records are far larger than the result


def encode(
    weights: str, texts: Sequence[str], pairs: Sequence[str] | None, length: int
) -> np.ndarray:
    """Tokenises `[CLS] text [SEP]`, or `[CLS] text [SEP] pair [SEP]`.

    Args:
        weights: the checkpoint, as in `backbone.weights`.
        texts: N strings. A "[SEP]" in one is text, not the special token.
        pairs: the second string of each example, or None.
        length: examples are padded to it, or cut to it from the end of their longer string.

    Returns:
        int32 [N, length, 3]: token id, segment id and word id. The pieces of a word share a word
        id, which counts up from 0 through both strings. It is `SPECIAL` for [CLS] and [SEP], and
        `PADDING` for padding.
    """
    columns = [list(texts)] if pairs is None else [list(texts), list(pairs)]
    if isinstance(texts, str) or not all(isinstance(t, str) for c in columns for t in c):
        raise UserError("The texts must be a sequence of strings. Give a missing one as ''.")
    if len(columns[0]) != len(columns[-1]):
        raise UserError(f"{len(texts)} texts have {len(columns[-1])} pairs. Give one for each.")
    tokenizer = _encoder(weights, length, is_pair=pairs is not None)
    examples = columns[0] if pairs is None else list(zip(*columns, strict=True))
    inputs = np.zeros((len(examples), length, 3), np.int32)
    inputs[..., 2] = PADDING
    for start in range(0, len(examples), _CHUNK):
        encodings = tokenizer.encode_batch(examples[start : start + _CHUNK])
        for row, encoding in enumerate(encodings, start):
            tokens = encoding.ids, encoding.type_ids, _word_ids(encoding)
            inputs[row, : len(encoding)] = np.transpose(tokens)
    return inputs


def decode(weights: str, inputs: np.ndarray) -> list[str]:
    """What a model reads in `inputs` [N, T, 3], with [CLS] and [SEP] but without padding."""
    rows = [row[row[:, 2] != PADDING, 0].tolist() for row in np.asarray(inputs)]
    return read_tokenizer(weights).decode_batch(rows, skip_special_tokens=False)


def _word_ids(encoding: Any) -> list[int]:
    # The tokeniser's own start again in the second string.
    numbers: dict[tuple[int, int], int] = {}
    return [
        SPECIAL if word is None else numbers.setdefault((string, word), len(numbers))
        for string, word in zip(encoding.sequence_ids, encoding.word_ids, strict=True)
    ]


def read_tokenizer(weights: str) -> Any:
    from tokenizers import Tokenizer

    files = tokenizer_files(weights)
    path = files.get(TOKENIZER) or files[VOCABULARY]
    settings = read_json(files[TOKENIZER_CONFIG]) if TOKENIZER_CONFIG in files else {}
    kind = str(settings.get("tokenizer_class") or "BertTokenizer")
    if kind.removesuffix("Fast") not in ("BertTokenizer", "DistilBertTokenizer"):
        raise UserError(f"{weights} has a {kind}, which needs a {TOKENIZER}. Choose other weights.")
    try:
        return Tokenizer.from_file(str(path)) if TOKENIZER in files else _word_piece(path, settings)
    except Exception as error:  # the library raises nothing narrower
        raise UserError(f"{path} isn't a tokeniser ({error}). Download it again.") from error


def _word_piece(vocabulary: Path, settings: Mapping[str, Any]) -> Any:
    """What transformers makes of a vocab.txt, with its defaults."""
    from tokenizers import Tokenizer
    from tokenizers.implementations import BertWordPieceTokenizer

    tokenizer = BertWordPieceTokenizer(
        str(vocabulary),
        lowercase=settings.get("do_lower_case", True),
        strip_accents=settings.get("strip_accents"),
        handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
    )
    return Tokenizer.from_str(tokenizer.to_str())


def _encoder(weights: str, length: int, is_pair: bool) -> Any:
    sizes = read_sizes(weights)
    sizes.check_length(length)
    if is_pair and sizes.segments == 1:
        raise UserError(f"{weights} has one segment, so it can't read pairs. Choose other weights.")
    tokenizer = read_tokenizer(weights)
    specials = tokenizer.num_special_tokens_to_add(is_pair)
    if tokenizer.get_vocab_size() > sizes.vocabulary or not specials:
        raise UserError(
            f"The tokeniser of {weights} isn't this model's, which adds [CLS] and has at most "
            f"{sizes.vocabulary} tokens. Take it from the same checkpoint as the weights."
        )
    shortest = specials + 1 + is_pair
    if length < shortest:
        raise UserError(f"{length} tokens leave no room for the text. Use at least {shortest}.")
    # Some checkpoints store a padding and a truncation of their own.
    tokenizer.no_padding()
    tokenizer.enable_truncation(length)
    tokenizer.encode_special_tokens = True
    return tokenizer
