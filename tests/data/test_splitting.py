import numpy as np
import pandas as pd
import pytest

from rdbench_jax.data.splitting import draw_parts, named_parts
from rdbench_jax.errors import UserError


def test_every_stratum_gets_the_shares_and_keeps_a_training_example():
    sizes = np.array([1000, 200, 40, 1, 1, 1, 1, 2])
    strata = np.random.default_rng(0).permutation(np.repeat(np.arange(8), sizes))
    counts = pd.crosstab(strata, draw_parts(strata, 0.15, 0.25)).to_numpy()
    np.testing.assert_allclose(counts, sizes[:, None] * [0.6, 0.15, 0.25], atol=1.5)
    assert counts[:, 0].all()


def test_the_seed_decides_the_split():
    one, same, other = (draw_parts(np.zeros(99), 0.2, 0.2, seed).tolist() for seed in (0, 0, 1))
    assert one == same != other


def test_units_stay_together():
    units = [f"premise {row % 50}" for row in range(200)]
    parts = draw_parts(np.zeros(200), 0.2, 0.3, units=units).reshape(4, 50)
    assert (parts == parts[0]).all()
    assert set(parts[0]) == {0, 1, 2}


def test_splits_are_named_or_numbered():
    column = pd.Series(["Train", "0", "val", "1.0", " validation", "TEST", "2"], name="split")
    assert named_parts(column).tolist() == [0, 0, 1, 1, 1, 2, 2]


@pytest.mark.parametrize("cell", ["", "3", "holdout"])
def test_an_unknown_split_is_refused(cell):
    with pytest.raises(UserError, match=f"Row 2 of the column 'split' holds '{cell}'"):
        named_parts(pd.Series(["train", cell], name="split"))
