import subprocess
import sys
from pathlib import Path

import rdbench_jax


def test_metrics_import_no_training_or_table_library():
    code = "import sys, rdbench_jax.metrics; print(*sys.modules)"
    root = Path(rdbench_jax.__file__).parents[1]
    output = subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True)
    packages = {module.partition(".")[0] for module in output.split()}
    assert "rdbench_jax" in packages
    assert not packages & {"flax", "optax", "orbax", "sklearn", "pandas", "matplotlib"}
