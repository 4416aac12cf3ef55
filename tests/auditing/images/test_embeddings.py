import shutil

import huggingface_hub
import numpy as np
import pytest

from rdbench_jax._platform.feature_store import FeatureStore
from rdbench_jax.auditing.images import embeddings
from rdbench_jax.errors import MissingData, UserError
from rdbench_jax.models.siglip_text import tokenize
from tests.auditing.images.fakes import write_siglip


@pytest.fixture(scope="module")
def siglip(tmp_path_factory):
    return write_siglip(tmp_path_factory.mktemp("weights") / "siglip")


def test_texts_end_in_their_mark_whether_padded_or_cut(siglip):
    assert tokenize(siglip, ["a red", "red " * 9]).tolist() == [[2, 5, 1, 1, 1, 1], [5] * 5 + [1]]


def test_another_padding_token_gives_other_ids_and_no_cached_vector(siglip, tmp_path):
    other = shutil.copytree(siglip, tmp_path / "other")
    (other / "tokenizer_config.json").write_text('{"pad_token": "a", "do_lower_case": true}')
    assert tokenize(str(other), ["Red"]).tolist() == [[5, 1, 2, 2, 2, 2]]
    first, second = (embeddings.embed_texts(str(each), ["a red"])[0] for each in (siglip, other))
    assert first @ second < 0.999


def test_embeddings_are_cached_by_contents(siglip, monkeypatch):
    sizes, add = [], FeatureStore.add
    monkeypatch.setattr(FeatureStore, "add", lambda *a: sizes.append(len(a[1])) or add(*a))
    pixels = np.random.default_rng(0).integers(0, 256, (5, 16, 16, 3), np.uint8)
    first = embeddings.embed_images(siglip, pixels[[0, 1, 2, 1]])
    second = embeddings.embed_images(siglip, pixels[::-1])
    np.testing.assert_array_equal(first[:3], second[:1:-1])
    words = embeddings.embed_texts(siglip, ["red", "blue"])
    np.testing.assert_array_equal(embeddings.embed_texts(siglip, ["blue"])[0], words[1])
    assert sizes == [3, 2, 2]
    assert abs(words[0] @ words[1]) < 0.9999
    np.testing.assert_allclose(np.linalg.norm([*second, *words], axis=1), 1, rtol=1e-5)


def test_without_a_network_the_message_names_this_commands_flags(siglip, monkeypatch):
    def unreachable(*_):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", unreachable)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    with pytest.raises(MissingData, match=r"(?s)no network.* pass --weights=DIR\.$"):
        embeddings.check_weights(embeddings.SIGLIP, None, 16)
    with pytest.raises(MissingData, match=r"pass --backbone=DIR\.$"):
        embeddings.check_weights(siglip, embeddings.RESNET, 16)


def test_weights_that_dont_suit_are_refused(siglip, tmp_path):
    with pytest.raises(UserError, match="multiple of 8"):
        embeddings.check_weights(siglip, None, 20)
    (tmp_path / "config.json").write_text('{"model_type": "vit"}')
    with pytest.raises(UserError, match="both towers"):
        embeddings.check_weights(str(tmp_path), None, 16)
