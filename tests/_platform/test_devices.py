import subprocess
import sys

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
