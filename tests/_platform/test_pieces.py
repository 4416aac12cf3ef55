import jax
import numpy as np
import pytest

from rdbench_jax._platform import pieces


@pytest.mark.device
@pytest.mark.parametrize("count", [1, 8, 37])
def test_every_row_comes_back_once_and_in_order_from_pieces_of_one_shape(count, monkeypatch):
    monkeypatch.setattr(pieces, "_MOST_VALUES", 12)
    rows, shapes = np.arange(3 * count, dtype=np.float32).reshape(count, 3), set()

    def shifted(piece):
        shapes.add(piece["rows"].shape)
        return piece["rows"] + piece["by"][:, None]

    found = pieces.in_pieces(shifted, {"rows": rows, "by": np.arange(count)}, most=4)
    np.testing.assert_array_equal(found, rows + np.arange(count)[:, None])
    # Three rows of four values would fit, and pieces are powers of two.
    each = 2 if jax.default_backend() == "cpu" else 4
    assert shapes == {(each * jax.local_device_count(), 3)}
