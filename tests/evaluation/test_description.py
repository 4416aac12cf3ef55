import numpy as np
import pytest

from rdbench_jax.data.dataset import Dataset, Split
from rdbench_jax.evaluation.description import describe_data


def describe(counts):
    counts = np.round(counts).astype(int)
    split = Split(
        {}, *np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), counts.shape[1])
    )
    names = (tuple(map(str, range(size))) for size in counts.shape)
    return describe_data(Dataset(split, split, split, *names, None, ""))


def test_a_prevalence_that_rests_on_a_rare_class_gets_a_note():
    found = describe([[900, 300], [250, 150], [7, 0]])
    assert (found["prevalence"], found["smoothed_prevalence"]) == pytest.approx((450 / 1607, 0))
    (note,) = found["notes"]
    assert "'1' never occurs with the class '2' (7 examples)" in note


def test_a_real_bias_with_an_empty_group_gets_none():
    assert describe([[500, 100], [500, 0]])["notes"] == []
