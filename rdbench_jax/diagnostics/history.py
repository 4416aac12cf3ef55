"""BiasFlow's monitor for a training loop of your own."""

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import flax.linen as nn
import jax
import numpy as np

from rdbench_jax import metrics
from rdbench_jax._core.checks import as_array
from rdbench_jax.diagnostics.monitor import capture_layers, capture_nnx_layers, layer_geometry
from rdbench_jax.errors import UserError, unknown
from rdbench_jax.metrics import plots
from rdbench_jax.metrics.display import Rows

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_LEVELS = ("step", "layer")


class Monitor:
    """Records the geometry of a model's layers on held-out examples, as the model trains.

    Call `record` outside `jit`, every so many steps. It changes nothing of the model.

    Args:
        model: a Linen or an NNX module. An NNX one is measured in its `eval` mode.
        layers: submodules' paths, as for `capture_layers` or `capture_nnx_layers`.
        inputs: the model's first argument for N held-out examples: an array, or a dict of arrays.
        labels: [N], each example's class.
        attributes: [N], each example's attribute value, in any form that the metrics take.
        pairing_counts: the training set's group counts. IBMI needs them if these examples are
            unbiased; see `metrics.ibmi`.
        batch_size: how many examples the model gets at a time.
        **kwargs: passed to the model, such as `train=False`.

    Attributes:
        history: a dict for each record and layer, of `step`, `layer` and the figures.
        centroids: each layer's `metrics.GroupCentroids` at the latest record.

    References:
        BiasFlow, https://arxiv.org/abs/2610.06846. The definitions are our reconstruction.

    Examples:
        >>> model, inputs = nn.Sequential([nn.Dense(3), nn.Dense(2)]), np.eye(4)
        >>> monitor = Monitor(model, ["layers_0"], inputs, [0, 0, 1, 1], ["a", "b", "a", "b"])
        >>> figures = monitor.record(0, model.init(jax.random.key(0), inputs))
        >>> figures["layers_0"]["w_ibmi"] == monitor.history[0]["w_ibmi"] > 0
        True
    """

    def __init__(
        self,
        model: Any,
        layers: str | Sequence[str],
        inputs: Any,
        labels: Any,
        attributes: Any,
        *,
        pairing_counts: Any = None,
        batch_size: int = 256,
        **kwargs: Any,
    ) -> None:
        self._layers = (layers,) if isinstance(layers, str) else tuple(dict.fromkeys(layers))
        if not self._layers or operator.index(batch_size) < 1 or not len(labels):
            raise UserError("A monitor needs a layer, an example, and a batch_size of at least 1.")
        is_dict = isinstance(inputs, Mapping)
        self._inputs = {k: as_array(v) for k, v in inputs.items()} if is_dict else as_array(inputs)
        if (lengths := {len(rows) for rows in jax.tree.leaves(self._inputs)}) != {len(labels)}:
            raise UserError(f"There are {len(labels):,} labels, but {sorted(lengths)} inputs.")
        self._groups, self._pairing_counts = (labels, attributes), pairing_counts
        # Refuses bad groups and counts now, before any training.
        blank = metrics.group_centroids(np.zeros((len(labels), 1)), *self._groups)
        metrics.ibmi_from_centroids(blank, pairing_counts=pairing_counts)

        self._size, self._batch_size = len(labels), min(batch_size, len(labels))
        make_forward = _linen_forward if isinstance(model, nn.Module) else _nnx_forward
        self._forward = make_forward(model, self._layers, kwargs)
        self.history: list[dict[str, Any]] = []
        self.centroids: dict[str, metrics.GroupCentroids] = {}

    def record(self, step: int, weights: Any) -> dict[str, dict[str, float]]:
        """Measures every layer, and adds the figures to `history`.

        Args:
            step: of training. Recording the latest step again replaces its figures.
            weights: a Linen model's variables, batch statistics included, or the NNX model itself.

        Returns:
            Each layer's figures, as from `layer_geometry`.
        """
        step = operator.index(step)
        if self.history and step < (latest := self.history[-1]["step"]):
            raise UserError(
                f"Step {step} comes before step {latest}, which is recorded already. Make a new "
                "Monitor for each training run."
            )
        centroids = {
            layer: metrics.group_centroids(features, *self._groups)
            for layer, features in self._features(weights).items()
        }
        figures = {
            layer: {k: float(v) for k, v in layer_geometry(own, self._pairing_counts).items()}
            for layer, own in centroids.items()
        }
        self.centroids = centroids
        self.history = [entry for entry in self.history if entry["step"] < step]
        self.history += ({"step": step, "layer": layer, **own} for layer, own in figures.items())
        return figures

    def to_frame(self) -> "pd.DataFrame":
        """The history as a pandas DataFrame, with a row for each step and layer."""
        return Rows.of_records(_LEVELS, self.history).frame()

    def plot(self, figure: str = "normalized_corrected_w_ibmi", ax: "Axes | None" = None) -> "Axes":
        """Draws one figure of each layer over the steps, on `ax` or else in a new figure."""
        if not self.history:
            raise UserError("The monitor has nothing to plot yet. Call record first.")
        if figure not in (known := [key for key in self.history[0] if key not in _LEVELS]):
            raise unknown("figure", figure, known)
        by_layer = {k: [e for e in self.history if e["layer"] == k] for k in self._layers}
        series = {
            layer: ([entry["step"] for entry in own], [entry[figure] for entry in own])
            for layer, own in by_layer.items()
        }
        return plots.curves(ax, series, figure)

    def __repr__(self) -> str:
        return self._latest().text()

    def _repr_html_(self) -> str:
        return self._latest().html()

    def _latest(self) -> Rows:
        rows = Rows.of_records(_LEVELS, self.history[-len(self._layers) :])
        records = len(self.history) // len(self._layers)
        return rows._replace(footer=f"The monitor has {records:,} record(s), all in to_frame().")

    def _features(self, weights: Any) -> dict[str, np.ndarray]:
        forward, parts = self._forward(weights), []
        for start in range(0, self._size, self._batch_size):
            # The last batch wraps round to keep the compiled shape.
            rows = (start + np.arange(self._batch_size)) % self._size
            batch = jax.tree.map(operator.itemgetter(rows), self._inputs)
            parts.append(jax.device_get(forward(batch)))
        return {k: np.concatenate([part[k] for part in parts])[: self._size] for k in self._layers}


def _linen_forward(model: nn.Module, layers: Sequence[str], kwargs: Mapping[str, Any]) -> Any:
    """Turns variables into a function from a batch to its layers, which compiles once."""

    @jax.jit
    def forward(variables: Mapping[str, Any], batch: Any) -> dict[str, jax.Array]:
        return capture_layers(model, variables, layers, batch, **kwargs)[1]

    return lambda variables: functools.partial(forward, variables)


def _nnx_forward(model: Any, layers: Sequence[str], kwargs: Mapping[str, Any]) -> Any:
    """The same for an NNX model, which is given anew each time."""
    from flax import nnx

    @functools.partial(jax.jit, static_argnums=0)
    def forward(graph: Any, state: Any, batch: Any) -> dict[str, jax.Array]:
        copy = nnx.clone(nnx.merge(graph, state))
        copy.eval()
        return capture_nnx_layers(copy, layers, batch, mutable=True, **kwargs)[1]

    def with_weights(current: Any) -> Any:
        if not isinstance(current, nnx.Module):
            raise UserError(f"Expected a Flax module, not a {type(current).__name__}.")
        return functools.partial(forward, *nnx.split(current))

    with_weights(model)
    return with_weights
