"""The work on the host around a stage: its guide before it, and its new head after it."""

from typing import Any

import numpy as np
from ml_collections import ConfigDict

from rdbench_jax import metrics
from rdbench_jax.data.dataset import Dataset, Split
from rdbench_jax.errors import Diverged, UserError, unknown
from rdbench_jax.evaluation.forward import forward
from rdbench_jax.methods.networks import Networks, Variables
from rdbench_jax.methods.predictor import Predictor
from rdbench_jax.methods.stage import Evidence, Guide, Head, HeadData, Stage
from rdbench_jax.models import FEATURE_LAYER

# Tags that keep these draws apart from the others made from the same seed.
_GUIDE_STREAM, _REFIT_STREAM = 101, 102


def _check_guide(guide: Guide, stage: Stage, method: str, dataset: Dataset) -> None:
    size, validation_size = len(dataset.train), len(dataset.validation)
    repeats = np.ones(size, int) if guide.repeats is None else np.asarray(guide.repeats)
    counts = repeats.shape == (size,) and repeats.dtype.kind in "iub"
    for holds, need in (
        (
            guide.marks.shape[:1] == (size,) and guide.marks.ndim <= 2 - stage.infers_groups,
            f"marks of shape [{size}]" + f" or [{size}, M]" * (not stage.infers_groups),
        ),
        (counts and repeats.min() >= 0 and repeats.any(), f"{size} whole repeats, not all 0"),
        (
            not stage.infers_groups
            or np.asarray(guide.validation_marks).shape == (validation_size,),
            f"validation_marks of shape [{validation_size}]",
        ),
    ):
        if not holds:
            raise UserError(f"The guide of {method} must give {need}.")


def make_guide(
    config: ConfigDict,
    dataset: Dataset,
    networks: Networks,
    stage: Stage,
    previous: Variables,
    state: Any = None,
) -> Guide:
    """Runs the stage's guide on the previous stage's networks and its last state."""
    assert stage.guide is not None
    views = stage.previous.views if stage.previous else {}

    def evidence(split: Split, with_attributes: bool, held_out: np.ndarray) -> Evidence:
        def logits(network: str) -> np.ndarray:
            if network not in previous:
                raise unknown(
                    f"network of the stage before, in {config.method}'s guide:", network, previous
                )
            alone = Predictor(networks.model, previous[network])
            values, _ = forward(config, alone, dataset.prepare, split, (), views[network], network)
            if not np.isfinite(values).all():
                raise Diverged(
                    f"The outputs of {config.method}'s network {network!r} are not finite. Try a "
                    "lower --config.optimizer.learning_rate, in a new --workdir."
                )
            return values

        return Evidence(
            split.labels, split.attributes if with_attributes else None, logits, held_out, state
        )

    train, validation = dataset.train, dataset.validation
    unseen = np.zeros(len(train), bool)
    if stage.previous:
        unseen = stage.previous.held_out_rows(train, config.seed)
    guide = stage.guide(
        evidence(train, stage.reads_attributes, unseen),
        evidence(validation, False, np.ones(len(validation), bool)),
        np.random.default_rng([config.seed, _GUIDE_STREAM]),
    )
    guide = guide._replace(marks=np.asarray(guide.marks))
    _check_guide(guide, stage, config.method, dataset)
    return guide


def _checked(array: np.ndarray, shape: tuple[int, ...], what: str) -> np.ndarray:
    array = np.asarray(array, np.float32)
    if array.shape != shape or not np.isfinite(array).all():
        raise UserError(f"{what} of shape {list(shape)}.")
    return array


def refit_head(
    config: ConfigDict,
    dataset: Dataset,
    networks: Networks,
    variables: Variables,
    guide: Guide | None,
) -> Variables:
    """`variables`, after the last stage's erasure, if it has one, and with its new head."""
    last, refit = networks.last, networks.last.refit
    assert refit is not None
    head = networks.head(variables)
    old = Head(*(np.array(head[name]) for name in Head._fields))

    def head_data(split: Split) -> HeadData:
        predictor = networks.predictor(variables)
        _, layers = forward(config, predictor, dataset.prepare, split, [FEATURE_LAYER])
        marks = guide.marks if guide and split is dataset.train else None
        return HeadData(layers[FEATURE_LAYER], split.labels, split.attributes, old, marks)

    data = None
    if last.erasure:
        data, shape = head_data(dataset.train), (last.erasure.rank, networks.num_features)
        need = f"{config.method}'s erasure must give a finite basis"
        basis = _checked(last.erasure.fit(data), shape, need)
        variables = networks.with_basis(variables, basis)
        data = data._replace(features=np.asarray(metrics.erase(data.features, basis)))
    if refit.split == "held_out":
        rows = last.held_out_rows(dataset.train, config.seed)
        data = head_data(dataset.train.take(np.flatnonzero(rows)))
        data = data._replace(marks=guide.marks[rows] if guide else None)
    elif refit.split == "validation" or data is None:
        data = head_data(dataset.splits()[refit.split])
    data = data if refit.reads_attributes else data._replace(attributes=None)
    new = Head(*refit.fit(data, np.random.default_rng([config.seed, _REFIT_STREAM])))
    if refit.calibrate:
        scale = refit.calibrate(head_data(dataset.validation)._replace(head=new, attributes=None))
        new = Head(scale * new.kernel, scale * new.bias)
    parts = (
        _checked(array, like.shape, f"{config.method}'s refit must give a finite {name}")
        for name, array, like in zip(Head._fields, new, old, strict=True)
    )
    return networks.with_head(variables, Head(*parts))
