import shutil
from pathlib import Path

import numpy as np
import pytest
from tokenizers import Tokenizer

from rdbench_jax.errors import UserError
from rdbench_jax.models.tokenizer import decode, encode
from tests.fake_models import SPECIAL_TOKENS, keep_only_vocabulary, write_tiny_bert
from tests.models.conftest import WORDS


def spell(row):
    return " ".join((*SPECIAL_TOKENS, *WORDS)[token] for token in row[:, 0])


def test_a_pair_has_its_tokens_segments_and_words(tiny_bert):
    (row,) = inputs = encode(tiny_bert, ["The cat sleeps"], ["dogs,\nnull"], 13)
    assert inputs.dtype == np.int32
    assert spell(row) == "[CLS] the cat sleep ##s [SEP] dog ##s , [UNK] [SEP] [PAD] [PAD]"
    assert row[:, 1].tolist() == [0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 0, 0]
    assert row[:, 2].tolist() == [-1, 0, 1, 2, 2, -1, 3, 3, 4, 5, -1, -2, -2]
    assert decode(tiny_bert, inputs) == ["[CLS] the cat sleeps [SEP] dogs, [UNK] [SEP]"]


def test_the_longer_string_is_cut_and_the_separators_stay(tiny_bert):
    rows = encode(tiny_bert, ["cat " * 9, "cat"], ["dog", "dog " * 9], 7)
    assert spell(rows[0]) == "[CLS] cat cat cat [SEP] dog [SEP]"
    assert spell(rows[1]) == "[CLS] cat [SEP] dog dog dog [SEP]"


def test_empty_texts_and_the_names_of_special_tokens_are_text(tiny_bert):
    rows = encode(tiny_bert, ["", "[SEP]"], None, 5)
    assert list(map(spell, rows)) == ["[CLS] [SEP] [PAD] [PAD] [PAD]", "[CLS] [ sep ] [SEP]"]
    assert encode(tiny_bert, [], None, 5).shape == (0, 5, 3)


def test_rows_keep_their_order_across_chunks(tiny_bert):
    choices = np.random.default_rng(0).integers(3, size=2500)
    rows = encode(tiny_bert, np.array(WORDS)[choices], None, 3)
    np.testing.assert_array_equal(rows[:, 1, 0], len(SPECIAL_TOKENS) + choices)


def test_a_checkpoints_own_padding_and_truncation_are_ignored(tiny_bert):
    texts, path = ["cat", "the cat sleeps"], f"{tiny_bert}/tokenizer.json"
    expected = encode(tiny_bert, texts, None, 8)
    tokenizer = Tokenizer.from_file(path)
    tokenizer.enable_padding(length=4)
    tokenizer.enable_truncation(4)
    tokenizer.save(path)
    np.testing.assert_array_equal(encode(tiny_bert, texts, None, 8), expected)


@pytest.mark.parametrize(
    ("texts", "pairs", "length", "message"),
    [
        (["cat"], None, 17, "at most 16 tokens"),
        (["cat"], ["dog"], 4, "at least 5"),
        (["cat"], ["dog", "dog"], 8, "1 texts have 2 pairs"),
        (["cat", float("nan")], None, 8, "strings"),
        ("cat", None, 8, "strings"),
    ],
)
def test_bad_requests_are_refused(tiny_bert, texts, pairs, length, message):
    with pytest.raises(UserError, match=message):
        encode(tiny_bert, texts, pairs, length)


def test_a_vocabulary_alone_tokenises_alike_and_follows_its_settings(tiny_bert):
    texts, pairs = ["The cat sleeps [SEP]", "dög"], ["dogs, birds", ""]
    expected = encode(tiny_bert, texts, pairs, 16)
    keep_only_vocabulary(tiny_bert)
    np.testing.assert_array_equal(encode(tiny_bert, texts, pairs, 16), expected)
    settings = Path(tiny_bert, "tokenizer_config.json")
    settings.write_text('{"do_lower_case": false}')
    assert spell(encode(tiny_bert, ["The cat"], None, 4)[0]) == "[CLS] [UNK] cat [SEP]"
    settings.write_text('{"tokenizer_class": "BertJapaneseTokenizer"}')
    with pytest.raises(UserError, match="BertJapaneseTokenizer"):
        encode(tiny_bert, texts, None, 8)


def test_a_foreign_damaged_or_missing_tokeniser_is_refused(tiny_bert, tmp_path):
    path = Path(tiny_bert, "tokenizer.json")
    larger = write_tiny_bert(tmp_path / "larger", [*WORDS, "bird"])
    for spoil, message in [
        (lambda: shutil.copy(f"{larger}/tokenizer.json", path), "isn't this model's"),
        (lambda: path.write_text("{"), "isn't a tokeniser"),
        (path.unlink, "has no tokenizer.json"),
    ]:
        spoil()
        with pytest.raises(UserError, match=message):
            encode(tiny_bert, ["cat"], None, 8)
