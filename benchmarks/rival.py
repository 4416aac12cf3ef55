"""Whether PyTorch can be timed here on the hardware that JAX uses."""

import importlib.util

import jax


def torch_device() -> str | None:
    """If there is none, it prints why."""
    if not importlib.util.find_spec("torch"):
        print('PyTorch is left out. Install it with: pip install ".[benchmarks]"')
        return None
    if jax.default_backend() == "cpu":
        return "cpu"
    import torch

    if jax.default_backend() == "gpu" and jax.device_count() == 1 and torch.cuda.is_available():
        return "cuda"
    print("PyTorch is left out. It needs its CUDA build, and one GPU in CUDA_VISIBLE_DEVICES.")
    return None
