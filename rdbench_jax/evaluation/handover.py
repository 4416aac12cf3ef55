"""The work on the host around a stage: its guide before it, and its new head after it."""

import numpy as np
from ml_collections import ConfigDict

from rdbench_jax.data.dataset import Dataset, Split
from rdbench_jax.errors import Diverged, UserError, unknown
from rdbench_jax.evaluation.forward import forward
from rdbench_jax.methods.networks import Networks, Predictor, Variables
from rdbench_jax.methods.stage import MAIN, Evidence, Guide, Head, HeadData, Stage
from rdbench_jax.models import FEATURE_LAYER

# Tags that keep these draws apart from the others made from the same seed.
_GUIDE_STREAM, _REFIT_STREAM = 101, 102


def _check_guide(guide: Guide, stage: Stage, method: str, dataset: Dataset) -> None:
    size, validation_size = len(dataset.train), len(dataset.validation)
    repeats = np.ones(size, int) if guide.repeats is None else np.asarray(guide.repeats)
    counts = repeats.shape == (size,) and repeats.dtype.kind in "iub"
    for holds, need in (
        (np.shape(guide.marks) == (size,), f"marks of shape [{size}]"),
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
    config: ConfigDict, dataset: Dataset, networks: Networks, stage: Stage, previous: Variables
) -> Guide:
    """Runs the stage's guide on the previous stage's networks."""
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
            split.labels, split.attributes if with_attributes else None, logits, held_out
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


def refit_head(
    config: ConfigDict, dataset: Dataset, networks: Networks, variables: Variables
) -> Variables:
    """`variables`, with the head that the last stage fits on examples that it didn't train on."""
    refit, split, main = networks.last.head_fit, dataset.validation, variables[MAIN]
    assert refit is not None
    if refit.split == "held_out":
        rows = networks.last.held_out_rows(dataset.train, config.seed)
        split = dataset.train.take(np.flatnonzero(rows))
    _, layers = forward(
        config, networks.predictor(variables), dataset.prepare, split, [FEATURE_LAYER]
    )
    old = Head(*(np.array(main["params"]["head"][name]) for name in Head._fields))
    attributes = split.attributes if refit.reads_attributes else None
    rng = np.random.default_rng([config.seed, _REFIT_STREAM])
    new = Head(*refit.fit(HeadData(layers[FEATURE_LAYER], split.labels, attributes, old), rng))
    head = {name: np.asarray(array, np.float32) for name, array in new._asdict().items()}
    for name, array in old._asdict().items():
        if head[name].shape != array.shape or not np.isfinite(head[name]).all():
            raise UserError(
                f"{config.method}'s refit must give a finite {name} of shape {list(array.shape)}."
            )
    return {**variables, MAIN: {**main, "params": {**main["params"], "head": head}}}
