"""`scale=frozen`: any method, on the stored features of a backbone that isn't trained."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from rdbench_jax._core import ranges
from rdbench_jax._core.arrays import example_keys
from rdbench_jax._core.fields import Field
from rdbench_jax._platform.devices import AXIS
from rdbench_jax.errors import UserError
from rdbench_jax.methods.stage import Stage, View, as_is, unscaled
from rdbench_jax.models import BACKBONES, FEATURE_LAYER, load_backbone
from rdbench_jax.models.adapter import Adapter
from rdbench_jax.models.classifier import Classifier

FEATURES = "features"  # the name of the stored inputs

FIELDS = {
    "adapter.units": Field(
        256, "The adapter's hidden units. With 0 only a head is trained.", ranges.between(0, 2**14)
    ),
    "adapter.penalty": Field(
        30.0,
        "The weight of the mean square of the adapter's change to the features.",
        ranges.NOT_NEGATIVE,
        read_if=lambda config: config.adapter.units != 0,
    ),
    "adapter.draws": Field(
        1,
        "How many random versions of each example are stored for a view, such as that of +did.",
        ranges.between(1, 16),
    ),
}


class Frozen(NamedTuple):
    """The backbone that runs before training, and what it must be shown."""

    model: Classifier
    shapes: Any  # of its variables
    weights: str
    versions: tuple[tuple[View, int], ...]  # each view with the number of its draw; `as_is` first
    experts_views: Mapping[str, View] = {}  # those of `+guess`, which only a sample is seen in

    def variables(self) -> dict[str, Any]:
        """Those of the backbone alone."""
        loaded = load_backbone(self.model, self.weights, self.shapes)
        return {name: tree[FEATURE_LAYER] for name, tree in loaded.items()}


@dataclasses.dataclass(frozen=True)
class _StoredDraw:
    """A view that picks, for each example, one of its stored versions: [N, V, D] -> [N, D]."""

    first: int
    count: int

    def __call__(self, key: jax.Array, versions: jax.Array) -> jax.Array:
        keys = example_keys(key, len(versions), AXIS)
        draws = jax.vmap(lambda key: jax.random.randint(key, (), 0, self.count))(keys)
        return versions[jnp.arange(len(versions)), self.first + draws]


def stored_features(inputs: Mapping[str, jax.Array]) -> jax.Array:
    return inputs[FEATURES]


def check_can_freeze(config: ConfigDict, modality: str) -> None:
    if not config.backbone.weights:
        able = [
            name
            for name, kind in BACKBONES.items()
            if kind.PRETRAINED and modality in kind.MODALITIES
        ]
        remedy = f"Use one of the models {', '.join(able)}, with backbone.weights set."
        raise UserError(
            "scale=frozen runs a pretrained backbone over photographs or text, and "
            f"model={config.model} has no weights here. {remedy if able else 'Use scale=small.'}"
        )
    for name in ("backbone.frozen", "augment.flip", "augment.shift"):
        section, key = name.split(".")
        if config[section][key]:
            raise UserError(
                f"{name} has no meaning at scale=frozen, where the whole backbone sees each "
                "example once. Leave it out, or use scale=small."
            )


def adapter_model(config: ConfigDict, num_classes: int) -> Classifier:
    adapter = Adapter(
        axis_name=AXIS,
        bottleneck=config.backbone.bottleneck,
        bottleneck_gain=config.backbone.bottleneck_gain,
        units=config.adapter.units,
        penalty=config.adapter.penalty,
    )
    return Classifier(adapter, num_classes)


def on_stored_views(last: Stage, draws: int) -> tuple[Stage, tuple[tuple[View, int], ...]]:
    """The method with its views read from stored features, and the versions to store."""
    versions: list[tuple[View, int]] = [(as_is, 0)]

    def stored(view: View) -> View:
        if view is as_is:
            return view
        count = 1 if view is unscaled else draws
        if (view, 0) not in versions:
            versions.extend((view, draw) for draw in range(count))
        return _StoredDraw(versions.index((view, 0)), count)

    def convert(stage: Stage) -> Stage:
        views = {name: stored(view) for name, view in stage.views.items()}
        return dataclasses.replace(
            stage, views=views, previous=stage.previous and convert(stage.previous)
        )

    return convert(last), tuple(versions)
