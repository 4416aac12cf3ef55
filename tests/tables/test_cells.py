import numpy as np
import pandas as pd
import pytest

from rdbench_jax.errors import UserError
from rdbench_jax.tables import categories, numbers


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "-2.5", "", "1e3", ".5"], [1, -2.5, np.nan, 1000, 0.5]),
        ([" 1 ", "+2", "\u22123", " ", "1E+2"], [1, 2, -3, np.nan, 100]),
        (["1,5", "-0,125", "2"], [1.5, -0.125, 2]),
        (["1,234", "1,5"], [1.234, 1.5]),
        (["1,234", "1.5"], [1234, 1.5]),
        (["1,234", "1,234,567"], [1234, 1234567]),
        (["1.234,5", "1.234", "1\u00a0234,5"], [1234.5, 1234, 1234.5]),
        (["1.234", "5"], [1.234, 5]),
        (["", ""], [np.nan, np.nan]),
        ([], []),
    ],
)
def test_numbers(cells, expected):
    np.testing.assert_array_equal(numbers(pd.Series(cells, dtype=str)), expected)


@pytest.mark.parametrize("word", ["NA", "nan", "inf", "1e999", "12 kg", "1,5", "0x10", "-", "1_0"])
def test_a_word_among_numbers_is_named(word):
    with pytest.raises(UserError, match=f"Row 3 of the column 'age' holds '{word}'"):
        numbers(pd.Series(["1.5", "2.5", word], name="age"))


def test_a_comma_that_could_mean_either_is_refused():
    with pytest.raises(UserError, match="'1,234' may mark decimals or thousands"):
        numbers(["1,234", "950"])


def test_categories_merge_case_and_padding_under_the_commonest_spelling(caplog):
    codes, names = categories(pd.Series(["male ", "Male", " ", "None", "Male", "NA"], name="sex"))
    assert (codes.tolist(), names) == ([0, 0, -1, 2, 0, 1], ["Male", "NA", "None"])
    assert "'sex'" in caplog.text
    assert "'male ' as 'Male'" in caplog.text
    assert categories(["New York", "New\xa0York", "New York"])[1] == ["New York"]


def test_categories_that_are_numbers_sort_by_size(caplog):
    assert categories(["10", "x", "9", "0,5", "-1"])[1] == ["-1", "0.5", "9", "10", "x"]
    assert not caplog.text
    assert categories(["1", "1.0", "1"])[1] == ["1"]


def test_codes_and_long_numbers_stay_apart():
    assert len(categories(["007", "7", str(2**70), str(2**70 + 1), "1,000", "1"])[1]) == 6


@pytest.mark.parametrize(
    "pair", [(">9K", ">9K."), ("'no'", "no"), ("not ok", "not_ok"), ("no", "no\u200b"), ("1", "1.")]
)
def test_lookalikes_stay_apart_with_a_notice(caplog, pair):
    assert categories(pair)[1] == list(pair)
    assert f"count as different ones: {pair[0]!r} and {pair[1]!r}" in caplog.text


def test_signs_and_grades_are_no_lookalikes(caplog):
    categories(["A", "A-", "A+", "-1", "1", "1.5", "15", "1-5", "<5", ">5", "C", "C#"])
    assert not caplog.text
