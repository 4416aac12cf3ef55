"""Distinct sentences, and a tiny model that knows their words."""

from tests.fake_models import write_tiny_bert

DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


def spell(number):
    return " ".join(DIGITS[int(digit)] for digit in str(number))


def write_model(root):
    """Returns the overrides that make a small text recipe use it."""
    words = [*DIGITS, "never", "changed", "na", "null", ",", '"', "."]
    weights = write_tiny_bert(root / "tiny_bert", words)
    return {"backbone.weights": weights, "backbone.frozen": 1, "data.max_tokens": 16}
