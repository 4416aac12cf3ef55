"""Cheaper compilation for child processes whose few steps cost less than compiling them."""

import os


def quick_compilation():
    """Their environment: unoptimised machine code, and the test session's cache of programs."""
    return {
        "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
        "RDBENCH_CACHE_DIR": os.environ["RDBENCH_CACHE_DIR"],
    }
