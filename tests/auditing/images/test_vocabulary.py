import numpy as np

from rdbench_jax.auditing.images import vocabulary


def test_words_lose_their_mean_and_their_part_along_a_bare_photo(monkeypatch):
    # About their mean of (1, 1, 1), "a photo" lies along the first axis.
    vectors = {
        "a photo": [3, 1, 1],
        "a photo of blurry": [6, 4, 5],
        "a photo of sofa": [-4, -2, -3],
        "a photo of cat": [2, 1, -1],
    }
    monkeypatch.setattr(vocabulary, "_FEWEST_TO_CENTRE", 2)
    monkeypatch.setattr(
        vocabulary, "embed_texts", lambda _, texts: np.float32([vectors[text] for text in texts])
    )
    found = vocabulary.embed_vocabulary("", ["blurry", "sofa"], ["cat"], "")
    np.testing.assert_allclose(found.directions, [[0, 0.6, 0.8], [0, -0.6, -0.8]], atol=1e-6)
    np.testing.assert_allclose(found.classes, [[0, 0, -1]], atol=1e-6)
    assert found.names_a_class.tolist() == [False, True]
