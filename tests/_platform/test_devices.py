import subprocess
import sys

import jax
import numpy as np
import pytest

from rdbench_jax._platform import devices

# In a process of its own, because the other tests would have to compile everything again.
PROGRAM = """
import weakref
import numpy as np
from rdbench_jax._platform import devices

def add(shared, shard):
    return shared + devices.mean(shard)

assert devices.data_parallel(add)(1.0, devices.local_share(np.ones(8)).sum(axis=1)) > 1
kept = weakref.ref(add)
del add
devices.forget_programs()
assert kept() is None
"""


def test_a_mapped_function_is_freed_once_programs_are_forgotten():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)


@pytest.mark.device
@pytest.mark.parametrize("count", [1, 8, 37])
def test_every_row_comes_back_once_and_in_order_from_pieces_of_one_shape(count, monkeypatch):
    monkeypatch.setattr(devices, "_MOST_VALUES", 12)
    rows, shapes = np.arange(3 * count, dtype=np.float32).reshape(count, 3), set()

    def shifted(piece):
        shapes.add(piece["rows"].shape)
        return piece["rows"] + piece["by"][:, None]

    found = devices.in_pieces(shifted, {"rows": rows, "by": np.arange(count)}, most=4)
    np.testing.assert_array_equal(found, rows + np.arange(count)[:, None])
    # Three rows of four values would fit, and pieces are powers of two.
    each = 2 if jax.default_backend() == "cpu" else 4
    assert shapes == {(each * jax.local_device_count(), 3)}
