import pytest

from tests.fake_models import write_tiny_bert

WORDS = ("the", "cat", "dog", "sleep", "##s", "##ing", "sep", "[", "]", ",")


@pytest.fixture
def tiny_bert(tmp_path):
    return write_tiny_bert(tmp_path / "bert", WORDS, positions=16)
