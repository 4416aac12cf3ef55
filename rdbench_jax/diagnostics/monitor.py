"""BiasFlow's monitor, which measures how a model's layers arrange classes and attribute values.

The letters in shapes, and the keywords `where` and `axis_name`, are those of `rdbench_jax.metrics`.
"""

import contextlib
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import traverse_util
from flax.core import scope
from jax.typing import ArrayLike

from rdbench_jax import metrics
from rdbench_jax._core.arrays import AxisName, nan_unless
from rdbench_jax.errors import UserError, unknown

if TYPE_CHECKING:
    from flax import nnx

_CONTROL_DRAWS = 16
_CAPTURED = "intermediates"


def _pool(name: str, calls: Sequence[Any]) -> jax.Array:
    if len(calls) != 1:
        raise UserError(f"The layer {name!r} runs {len(calls)} times. Name one that runs once.")
    (output,) = calls
    if not isinstance(output, jax.Array) or output.ndim < 2:
        raise UserError(f"The layer {name!r} doesn't return an array [N, ..., D]. Name another.")
    wide = output.astype(jnp.promote_types(output.dtype, jnp.float32))
    return wide.mean(axis=tuple(range(1, output.ndim - 1)))


def capture_layers(
    model: nn.Module,
    variables: Mapping[str, Any],
    layers: Sequence[str],
    *args: Any,
    mutable: scope.CollectionFilter = False,
    **kwargs: Any,
) -> tuple[Any, dict[str, jax.Array]]:
    """Runs a Linen model, and also returns the outputs of named layers.

    Args:
        model: any Linen module, unchanged.
        variables: its variables.
        layers: submodules' paths, as in the parameter tree: "backbone/block2".
        *args: passed to `model.apply`.
        mutable: as for `model.apply`, such as `["batch_stats"]` in training.
        **kwargs: passed to `model.apply`.

    Returns:
        What `model.apply` returns, which with `mutable` is the output and the updated collections.
        Then a dict of each layer's output as [N, D], averaged over spatial or token axes.

    Examples:
        >>> model, images = nn.Sequential([nn.Conv(5, (3, 3)), nn.Dense(2)]), jnp.ones((3, 8, 8, 1))
        >>> variables = model.init(jax.random.key(0), images)
        >>> capture_layers(model, variables, ["layers_0"], images)[1]["layers_0"].shape
        (3, 5)
    """
    writable = scope.union_filters(mutable, _CAPTURED)
    output, state = model.apply(
        variables, *args, capture_intermediates=True, mutable=writable, **kwargs
    )
    recorded = traverse_util.flatten_dict(state[_CAPTURED])
    calls = {
        "/".join(path[:-1]): outputs
        for path, outputs in recorded.items()
        if len(path) > 1 and path[-1] == "__call__"
    }
    if mutable is not False:
        updates = {name: values for name, values in state.items() if name != _CAPTURED}
        sown = {path: values for path, values in recorded.items() if path[-1] != "__call__"}
        if sown and scope.in_filter(mutable, _CAPTURED):
            updates[_CAPTURED] = traverse_util.unflatten_dict(sown)
        output = output, updates
    for name in layers:
        if name not in calls:
            raise unknown("layer", name, sorted(calls))
    return output, {name: _pool(name, calls[name]) for name in layers}


def capture_nnx_layers(
    model: "nnx.Module",
    layers: Sequence[str],
    *args: Any,
    mutable: bool | None = None,
    **kwargs: Any,
) -> tuple[Any, dict[str, jax.Array]]:
    """Runs an NNX model, and also returns the outputs of named layers.

    Args:
        model: any NNX module.
        layers: submodules' paths, such as "layers/0".
        *args: passed to the model.
        mutable: pass True in training. The model itself then runs, and keeps the updates of its
            batch norm and its dropout's random stream. Otherwise a copy runs, and a warning says
            if updates were dropped, unless this is False.
        **kwargs: passed to the model.

    Returns:
        The model's output and a dict of each layer's, as from `capture_layers`.

    Examples:
        >>> from flax import nnx
        >>> model = nnx.Sequential(nnx.Linear(4, 5, rngs=nnx.Rngs(0)), nnx.relu)
        >>> capture_nnx_layers(model, ["layers/0"], jnp.ones((3, 4)))[1]["layers/0"].shape
        (3, 5)
    """
    from flax import nnx

    running = model if mutable else nnx.clone(model)
    modules = {"/".join(map(str, path)): m for path, m in nnx.iter_modules(running) if path}
    for name in layers:
        if name not in modules:
            raise unknown("layer", name, sorted(modules))
    before = _nnx_arrays(running) if mutable is None else {}
    with contextlib.ExitStack() as stack:
        calls = {n: stack.enter_context(_recording(modules[n])) for n in dict.fromkeys(layers)}
        output = running(*args, **kwargs)
    after = _nnx_arrays(running) if before else {}
    if any(after.get(path) is not array for path, array in before.items()):
        warnings.warn(
            "The model is in training mode, and the updates of its batch norm or dropout were "
            "dropped. Pass mutable=True to keep them, or call model.eval() first.",
            stacklevel=2,
        )
    return output, {name: _pool(name, outputs) for name, outputs in calls.items()}


def _nnx_arrays(model: "nnx.Module") -> dict[Any, Any]:
    from flax import nnx

    return dict(jax.tree.leaves_with_path(nnx.state(model, nnx.Any(nnx.BatchStat, nnx.RngCount))))


@contextlib.contextmanager
def _recording(module: Any) -> Iterator[list[Any]]:
    """The outputs of an NNX module's calls. Afterwards the module is of its own class again."""
    kind: Any = type(module)
    outputs: list[Any] = []

    def call(module: Any, *args: Any, **kwargs: Any) -> Any:
        outputs.append(kind.__call__(module, *args, **kwargs))
        return outputs[-1]

    object.__setattr__(module, "__class__", type(kind)(kind.__name__, (kind,), {"__call__": call}))
    try:
        yield outputs
    finally:
        object.__setattr__(module, "__class__", kind)


def layer_geometry(
    centroids: metrics.GroupCentroids,
    pairing_counts: ArrayLike | None = None,
    *,
    noise: ArrayLike | None = None,
) -> dict[str, jax.Array]:
    """Computes every form of IBMI and W-IBMI for one layer.

    Args:
        centroids: `metrics.group_centroids` of a layer's output on held-out data.
        pairing_counts: the training set's group counts; see `metrics.ibmi`.
        noise: for examples that aren't independent; see `metrics.corrected_w_ibmi_from_centroids`.

    Returns:
        A dict of scalars: `ibmi`, `balanced_ibmi`, `w_ibmi`, `normalized_w_ibmi`,
        `corrected_w_ibmi` and `normalized_corrected_w_ibmi`.

    References:
        BiasFlow, https://arxiv.org/abs/2610.06846. The definitions are our reconstruction, and the
        correction for noise is ours.
    """
    return {
        "ibmi": metrics.ibmi_from_centroids(centroids, pairing_counts=pairing_counts),
        "balanced_ibmi": metrics.ibmi_from_centroids(
            centroids, balanced=True, pairing_counts=pairing_counts
        ),
        "w_ibmi": metrics.w_ibmi_from_centroids(centroids),
        "normalized_w_ibmi": metrics.w_ibmi_from_centroids(centroids, normalize=True),
        "corrected_w_ibmi": metrics.corrected_w_ibmi_from_centroids(centroids, noise=noise),
        "normalized_corrected_w_ibmi": metrics.corrected_w_ibmi_from_centroids(
            centroids, normalize=True, noise=noise
        ),
    }


def head_reliance(
    key: jax.Array,
    features: ArrayLike,
    centroids: metrics.GroupCentroids,
    head_kernel: ArrayLike,
    head_bias: ArrayLike | None = None,
    *,
    where: ArrayLike | None = None,
    axis_name: AxisName = None,
) -> dict[str, jax.Array]:
    """Measures how much a linear head relies on the attribute's directions.

    It removes those directions from the features, as `metrics.projection_effect` does. As a
    control, it does the same with random directions.

    Args:
        key: for the random directions, which have the rank of the attribute's.
        features: [N, D], the head's input.
        centroids: `metrics.group_centroids` of those features.
        head_kernel: [D, K], the linear head's weights, as Flax stores them.
        head_bias: [K]. Only the flip rate depends on it.

    Returns:
        A dict of scalars: `projection_sensitivity` and `flip_rate`, and their means over the random
        directions, `random_projection_sensitivity` and `random_flip_rate`.

    References:
        BiasFlow, https://arxiv.org/abs/2610.06846. The definition is our reconstruction.
    """
    directions = metrics.attribute_directions(centroids)
    used = jnp.any(directions != 0, axis=1, keepdims=True)

    def remove(basis: jax.Array) -> metrics.ProjectionEffect:
        return metrics.projection_effect(
            features, basis, head_kernel, head_bias, where=where, axis_name=axis_name
        )

    def remove_random(key: jax.Array) -> metrics.ProjectionEffect:
        basis, _ = jnp.linalg.qr(jax.random.normal(key, directions.shape[::-1]))
        return remove(nan_unless(jnp.isfinite(directions).all(), basis.T * used))

    effect = remove(directions)
    control = jax.lax.map(remove_random, jax.random.split(key, _CONTROL_DRAWS))
    return {
        "projection_sensitivity": effect.sensitivity,
        "flip_rate": effect.flip_rate,
        "random_projection_sensitivity": control.sensitivity.mean(),
        "random_flip_rate": control.flip_rate.mean(),
    }
