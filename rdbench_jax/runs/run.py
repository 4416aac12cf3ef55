"""A run: a config, its data, its networks and its folder."""

import functools
import os
import threading
import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple, cast

import jax
import numpy as np
from ml_collections import ConfigDict

from rdbench_jax._core import escape
from rdbench_jax._platform import hosts
from rdbench_jax._platform.files import write_atomically
from rdbench_jax.configuration.schema import check_config, override
from rdbench_jax.configuration.sweeps import is_sweep, is_trial
from rdbench_jax.data import BUILT_IN, DATASETS, DatasetCache
from rdbench_jax.data.dataset import Dataset, Prepare, Split
from rdbench_jax.data.encoders import Encoder
from rdbench_jax.data.subsampling import with_biased_validation
from rdbench_jax.errors import MissingData, NotConverged, UserError
from rdbench_jax.evaluation import caveats
from rdbench_jax.evaluation.description import describe_data
from rdbench_jax.evaluation.inspector import Inspector
from rdbench_jax.evaluation.label_use import check_labels
from rdbench_jax.evaluation.scores import Figures
from rdbench_jax.evaluation.selection import Selected, has_thinned_validation, needs_stress_test
from rdbench_jax.evaluation.stress_scores import StressTester
from rdbench_jax.evaluation.summary import format_bias
from rdbench_jax.methods import METHODS, MODIFIERS, guesses_groups
from rdbench_jax.methods.frozen import Frozen
from rdbench_jax.methods.networks import Networks, Variables
from rdbench_jax.methods.predictor import Predictor
from rdbench_jax.methods.stage import Guide, Stage, in_steps
from rdbench_jax.models import BACKBONES
from rdbench_jax.models.classifier import Outputs
from rdbench_jax.models.origin import Origin
from rdbench_jax.runs.checkpoints import read_selected
from rdbench_jax.runs.folder import MEMBERS, RESULTS, Folder, Stored
from rdbench_jax.runs.frozen_data import Freezer, FrozenData
from rdbench_jax.runs.guessing import Guessed, guess_attributes
from rdbench_jax.runs.model_file import model_bytes
from rdbench_jax.runs.portable import Portable, finite_outputs
from rdbench_jax.runs.predictions import PREDICTIONS, encode_predictions
from rdbench_jax.runs.provenance import Digests, find_data
from rdbench_jax.runs.results import Results, make_results

MODEL = "selected.safetensors"

_MOST_FEATURES_OF_A_SMALL_RUN = 2**25  # of all its examples together


class Shared(NamedTuple):
    """What spares work to the runs whose data comes from one `DatasetCache`."""

    freezer: Freezer
    tester: StressTester

    @classmethod
    def of(cls, datasets: DatasetCache) -> "Shared":
        return _shared.setdefault(datasets, cls(Freezer(), StressTester()))


_shared = weakref.WeakKeyDictionary[DatasetCache, Shared]()


class Run:
    """Making one finds every mistake that the user can have made, and writes nothing."""

    def __init__(
        self,
        config: ConfigDict,
        dataset: Dataset,
        folder: Folder,
        networks: Networks | None = None,
        shared: Shared | None = None,
    ) -> None:
        """Runs that differ only in their seed may share their `networks`."""
        dataset = with_biased_validation(dataset) if has_thinned_validation(config) else dataset
        self.config, self.raw_dataset, self.folder = config, dataset, folder
        self.networks = networks or Networks(config, dataset)
        self._freezer, self._tester = shared or (Freezer(), StressTester())
        check_labels(config, self.networks.last, dataset)
        self._inspector = Inspector(config, dataset, self.networks)

    @functools.cached_property
    def _frozen_data(self) -> FrozenData | None:
        """Made on first use, so that every mistake is found before the backbone runs."""
        return self._freeze(self.networks.backbone)

    def _freeze(self, backbone: Frozen | None) -> FrozenData | None:
        return self._freezer.freeze(self.config, self.raw_dataset, backbone) if backbone else None

    @functools.cached_property
    def _guessed(self) -> Guessed | None:
        if not guesses_groups(self.config.method):
            return None
        features = self._frozen_data or self._freeze(self.networks.first_pass)
        return guess_attributes(self.config, self.dataset, features)

    @property
    def dataset(self) -> Dataset:
        """The data as the networks read it."""
        return self._frozen_data.dataset if self._frozen_data else self.raw_dataset

    @property
    def taught(self) -> Dataset:
        """The data that the method is given. With `+guess`, it lacks the true attributes."""
        return self._guessed.dataset if self._guessed else self.dataset

    @property
    def decay_factor(self) -> float:
        return self.config.guess.decay_factor if self._guessed and self._guessed.is_strong else 1.0

    @functools.cached_property
    def inspector(self) -> Inspector:
        return self._inspector.on(self.dataset)

    @property
    def steps(self) -> int:
        """The length of the last stage."""
        return in_steps(self.config, self.networks.train_size).train.steps

    @property
    def is_small(self) -> bool:
        """Whether it spends more time on compiling and on waiting for Python than on arithmetic."""
        size = sum(map(len, self.raw_dataset.splits().values())) * self.networks.num_features
        return self.config.train.steps_per_dispatch > 1 and size <= _MOST_FEATURES_OF_A_SMALL_RUN

    def rehearse(self) -> None:
        """Has an idle core compile a small run's measurements, while its step compiles."""
        if self.is_small:
            threading.Thread(target=self._inspector.rehearse).start()

    @property
    def digests(self) -> Digests:
        return Digests.of(self.config, self.raw_dataset)

    def describe(self) -> str:
        """The data's counts and bias, and the caveats that are known before training."""
        notes = caveats.before_training(self.config, self.networks.last, self.raw_dataset)
        lines = (f"Note: {escape.terminal(note)}" for note in notes)
        return "\n".join(["", format_bias(describe_data(self.raw_dataset)), *lines, ""])

    def folder_of(self, stage: Stage) -> Folder:
        return self.folder.stage(stage.name) if stage.steps else self.folder

    def raw_predictor(self, variables: Variables, with_backbone: bool = True) -> Predictor:
        """The whole model, with any frozen backbone."""
        predictor, frozen = self.networks.predictor(variables), self._frozen_data
        return frozen.on_raw_inputs(predictor, with_backbone) if frozen else predictor

    def portable(self, variables: Variables, with_backbone: bool = True) -> Portable:
        config, dataset = self.config, self.raw_dataset
        encode, is_ours = dataset.encode, config.data.name in BUILT_IN
        example = jax.eval_shape(dataset.prepare, dataset.train.read(np.zeros(1, int)))
        return Portable(
            config,
            dataset.class_names,
            self.raw_predictor(variables, with_backbone),
            example,
            Origin.of(
                BACKBONES[config.model], config.backbone.weights, config.backbone.get("pooling", "")
            ),
            encode,
            encode.prepare if is_ours and isinstance(encode, Encoder) else dataset.prepare,
            dataset.trained_on,
        )

    def outputs(self, predictor: Predictor, prepare: Prepare, split: Split) -> Outputs:
        return finite_outputs(self.config, predictor, prepare, split)

    def validate(self, variables: Variables, guide: Guide | None) -> Figures:
        inferred = self.taught.validation.attributes if self._guessed else None
        if guide and self.networks.last.infers_groups:
            inferred = np.asarray(guide.validation_marks, np.int32)
        return self.inspector.validate(variables, inferred)

    def assess(
        self, selected: Selected, guide: Guide | None, with_stress_test: bool
    ) -> tuple[Results, bytes]:
        """The results, and what `predictions.npz` holds."""
        step, _, variables = selected
        assessment = self.inspector.assess(variables, with_stress_test, self._tester)
        config, dataset = self.config, self.dataset
        last = self.networks.last
        results = make_results(config, dataset, last, step, guide, assessment, self._guessed)
        return results, encode_predictions(config, dataset, assessment)

    def finish(self, selected: Selected, guide: Guide | None) -> Results:
        """Writes the results last, which marks the run as finished."""
        config, is_reported = self.config, not is_trial(self.config)
        with_stress_test = config.stress.enabled and (is_reported or needs_stress_test(config))
        try:
            results, predictions = self.assess(selected, guide, with_stress_test)
        except NotConverged as error:
            if not is_reported:
                raise
            results, predictions = self.assess(selected, guide, with_stress_test=False)
            results["notes"].append(
                f"The stress test is left out. {error} The command rdbench_jax.stress repeats it."
            )
        if is_reported:
            self.folder.write_bytes(PREDICTIONS, predictions)
            self._write_model(selected.variables)
        return cast(Results, self.folder.write(RESULTS, results))

    @hosts.on_primary
    def _write_model(self, variables: Variables) -> None:
        # A frozen backbone is the same in all runs of a sweep, and far larger than the rest.
        whole = self.networks.backbone is None
        content = model_bytes(self.portable(variables, whole), whole)
        write_atomically(self.folder.path / MODEL, content)


def finished_results(config: ConfigDict, folder: Folder, datasets: DatasetCache) -> Results | None:
    """The results if the folder holds this run, finished. Refuses any other run's folder."""
    folder.check(config)
    results = folder.results()
    if results:
        try:
            dataset = datasets.load(config)
        except MissingData:
            dataset = None  # Results can be read where the data is absent.
        except UserError as error:
            raise UserError(
                f"{folder.path} holds this run, finished, but its data no longer loads, so the "
                f"figures may describe other data. {error}"
            ) from error
        folder.check(config, Digests.of(config, dataset))
    return results


def single_finished_run(folder: Folder) -> Stored:
    if (config := folder.config()) and is_sweep(config):
        first, *_ = (folder.read(MEMBERS) or {}).get("folders") or ["RUN"]
        raise UserError(
            f"{folder.path} holds a sweep. Name one of its runs, such as {folder.path / first}."
        )
    if not (stored := folder.stored()):
        raise UserError(f"{folder.path} holds no finished run. Finish one with rdbench_jax.main.")
    return stored


def _check_registered(stored: Stored) -> None:
    base, *modifiers = stored.config.method.split("+")
    for kind, name, is_known in (
        ("method", base, base in METHODS),
        *(("modifier", modifier, modifier in MODIFIERS) for modifier in modifiers),
        ("data set", stored.config.data.name, stored.config.data.name in DATASETS),
        ("backbone", stored.config.model, stored.config.model in BACKBONES),
    ):
        if not is_known:
            raise UserError(
                f"{stored.path} used the {kind} {name!r}, which isn't built in. Add "
                "--config=FILE with the config that registers it; in Python, register it first."
            )


def open_run(
    path: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None
) -> tuple[Run, Selected]:
    """The finished run in a folder, and its selected weights.

    `overrides` set fields by dotted name. They are for those that training didn't depend on, such
    as `data.dir` and the stress test's.
    """
    folder, overrides, datasets = Folder(path), overrides or {}, DatasetCache()
    _check_registered(stored := single_finished_run(folder))
    places = [stored.config.data.dir, os.environ.get("RDBENCH_DATA_DIR", "")]
    places = [overrides["data.dir"]] if overrides.get("data.dir") else places
    config = find_data(stored.config, stored.digests, places, datasets)
    # A checkpoint lacks a frozen backbone, and a transformer's sizes and preprocessing.
    if (
        config.scale == "frozen"
        or BACKBONES[config.model].SIZED_BY_WEIGHTS
        or datasets.load(config).modality == "text"
    ):
        folder.check(config, Digests.of(config, None))
    override(config, {**overrides, "data.dir": config.data.dir})
    check_config(config)
    run = Run(config, datasets.load(config), folder)
    last, step = run.networks.last, stored.results["selection"]["step"]
    # A new head is only in the last checkpoint.
    selected = read_selected(
        folder.path, run.networks.shapes(last), run.steps, None if last.refit else step
    )
    return run, selected
