"""The work on the host around a stage: its guide before it, and its new head after it."""

import io
import logging

import numpy as np
from etils import epath

from rdbench_jax._platform import hosts
from rdbench_jax._platform.files import write_atomically
from rdbench_jax.data.dataset import Split
from rdbench_jax.errors import Diverged, UserError
from rdbench_jax.methods.networks import Predictor, Reading, Variables
from rdbench_jax.methods.stage import MAIN, Evidence, Guide
from rdbench_jax.runs.journal import Run
from rdbench_jax.training.trainer import Trainer

_GUIDE = "guide.npz"
# Tags that keep these draws apart from the others made from the same seed.
_GUIDE_STREAM, _REFIT_STREAM = 101, 102

_log = logging.getLogger(__name__)


def read_guide(folder: epath.Path) -> Guide | None:
    path = folder / _GUIDE
    if not path.exists():
        return None
    content = io.BytesIO(path.read_bytes())
    try:
        stored = dict(np.load(content, allow_pickle=False))
        return Guide(**stored)._replace(warning=str(stored["warning"]))
    except Exception as error:  # NumPy and zipfile have no common error type.
        raise UserError(f"{path} is damaged. Delete it, and training makes it again.") from error


@hosts.on_primary
def _write_guide(folder: epath.Path, guide: Guide) -> None:
    content = io.BytesIO()
    np.savez_compressed(content, **{k: v for k, v in guide._asdict().items() if v is not None})
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(folder / _GUIDE, content.getvalue())


def _check_guide(guide: Guide, run: Run, infers_groups: bool) -> None:
    size, validation_size = len(run.dataset.train), len(run.dataset.validation)
    repeats = np.ones(size, int) if guide.repeats is None else np.asarray(guide.repeats)
    counts = repeats.shape == (size,) and repeats.dtype.kind in "iub"
    for holds, need in (
        (np.shape(guide.marks) == (size,), f"marks of shape [{size}]"),
        (counts and repeats.min() >= 0 and repeats.any(), f"{size} whole repeats, not all 0"),
        (
            not infers_groups or np.asarray(guide.validation_marks).shape == (validation_size,),
            f"validation_marks of shape [{validation_size}]",
        ),
    ):
        if not holds:
            raise UserError(f"The guide of {run.config.method} must give {need}.")


def make_guide(trainer: Trainer, run: Run, previous: Variables) -> Guide:
    """Runs the stage's guide on the previous stage's networks, and keeps it in the folder."""
    stage, dataset = trainer.stage, run.dataset
    assert stage.guide is not None
    views = stage.previous.views if stage.previous else {}

    def evidence(split: Split, with_attributes: bool) -> Evidence:
        def logits(network: str) -> np.ndarray:
            reading = Reading.of(run.config, network, views[network])
            values = Predictor(trainer.model, previous[network]).run(
                split, dataset.prepare, reading, ["logits"]
            )["logits"]
            if not np.isfinite(values).all():
                raise Diverged(
                    f"The outputs of the network {network!r} in {run.folder} are not finite. Try a "
                    "lower --config.optimizer.learning_rate, in a new --workdir."
                )
            return values

        return Evidence(split.labels, split.attributes if with_attributes else None, logits)

    guide = stage.guide(
        evidence(dataset.train, stage.reads_attributes),
        evidence(dataset.validation, False),
        np.random.default_rng([run.config.seed, _GUIDE_STREAM]),
    )
    guide = guide._replace(marks=np.asarray(guide.marks))
    _check_guide(guide, run, stage.infers_groups)
    if guide.warning:
        _log.warning(f"Note: {guide.warning}")
    _write_guide(run.folder, guide)
    return guide


def refit_head(trainer: Trainer, run: Run, variables: Variables) -> Variables:
    """`variables`, with the head that the stage fits on the validation split."""
    assert trainer.stage.refit is not None
    split, main = run.dataset.validation, variables[MAIN]
    features = Predictor(trainer.model, main).run(
        split, run.dataset.prepare, Reading.of(run.config), ["features"]
    )["features"]
    rng = np.random.default_rng([run.config.seed, _REFIT_STREAM])
    fitted = trainer.stage.refit(features, split.labels, split.attributes, rng)
    head = {name: np.asarray(array, np.float32) for name, array in fitted._asdict().items()}
    return {**variables, MAIN: {**main, "params": {**main["params"], "head": head}}}
