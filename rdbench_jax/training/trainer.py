"""One stage's step, compiled for all devices, for several steps a call and several seeds."""

import operator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from ml_collections import ConfigDict

from rdbench_jax._platform import devices
from rdbench_jax.data.dataset import Dataset
from rdbench_jax.methods.length import in_steps
from rdbench_jax.methods.networks import Networks, Variables
from rdbench_jax.methods.stage import Examples, Guide, Stage
from rdbench_jax.training.optimizers import build_optimizer, changed_settings
from rdbench_jax.training.step import Batch, TrainState, build_step


class Lesson(NamedTuple):
    """What one seed trains on in a stage."""

    dataset: Dataset
    seed: int
    guide: Guide | None = None


class Trainer:
    """Its programs don't depend on the config's seed, so seeds can share them."""

    def __init__(self, config: ConfigDict, networks: Networks, stage: Stage) -> None:
        config = in_steps(config, networks.train_size)
        self.networks, self.stage, self.settings = networks, stage, stage.train_settings(config)
        settings = changed_settings(config.optimizer, stage.optimizer)
        optimizer = build_optimizer(settings, self.settings.steps)
        if stage.rate_factor:
            optimizer = optax.chain(optimizer, optax.scale_by_schedule(stage.rate_factor))
        if config.backbone.frozen or stage.heads_only:
            optimizer = optax.selective_transform(optimizer, freeze_mask=networks.frozen(stage))
        self._step = build_step(config, networks, stage, optimizer)
        self._init = jax.jit(self._step.init)
        self._on_devices = devices.data_parallel(self.dispatch, donate=True)

    def read_batch(self, lesson: Lesson, indices: np.ndarray) -> Batch:
        train = lesson.dataset.train
        kinds = lesson.dataset.group_kinds[train.labels[indices], train.attributes[indices]]
        return Batch(train.read(indices), self._examples(lesson, indices), kinds)

    def init(self, lesson: Lesson, previous: Variables | None = None) -> TrainState:
        """`previous` are the networks of the stage before, if this one starts from them."""
        key = jax.random.key(lesson.seed)
        # The last stage starts from the weights that every other method has at this seed.
        if depth := len(self.networks.last.earlier()) - len(self.stage.earlier()):
            key = jax.random.fold_in(key, 2**16 + depth)
        model_key, step_key = jax.random.split(key)
        variables = self.networks.first_variables(self.stage, model_key, previous or {})
        everyone = self._examples(lesson, np.arange(len(lesson.dataset.train)))
        everyone = everyone._replace(key=jax.random.fold_in(model_key, len(self.stage.views)))
        sample = self.read_batch(lesson, np.zeros(self.stage.batches_per_step, int))
        return self._init(step_key, variables, everyone, sample)._replace(variables=variables)

    def advance(
        self, states: list[TrainState], batches: list[Batch], count: int, wants_stop: bool
    ) -> tuple[list[TrainState], jax.Array]:
        """Takes `count` steps of each run, and tells whether any host wants to stop.

        A batch's arrays are [local devices, steps per dispatch, examples, ...]. The states that
        are passed in cannot be used again.
        """
        orders = np.tile(np.array([count, wants_stop], np.int32), (len(batches[0].kinds), 1))
        return self._on_devices(states, (batches, orders))

    def _examples(self, lesson: Lesson, indices: np.ndarray) -> Examples:
        train, marks = lesson.dataset.train, lesson.guide.marks[indices] if lesson.guide else None
        attributes = train.attributes[indices] if self.stage.reads_attributes else None
        return Examples(indices.astype(np.int32), train.labels[indices], attributes, marks)  # type: ignore[arg-type]

    def dispatch(
        self, states: list[TrainState], shard: tuple[list[Batch], jax.Array]
    ) -> tuple[list[TrainState], jax.Array]:
        """What each device runs for `advance`."""
        batches, (count, wants_stop) = shard

        def run(state: TrainState, batch: Batch) -> TrainState:
            def step(index: int, state: TrainState) -> TrainState:
                return self._step.update(state, jax.tree.map(lambda array: array[index], batch))

            # With a traced count one program serves every length, so results don't depend on
            # where a run was interrupted.
            is_single = len(batch.kinds) == 1
            return step(0, state) if is_single else jax.lax.fori_loop(0, count, step, state)

        if len(states) == 1:
            states = [run(states[0], batches[0])]
        else:
            runs = zip(states, batches, strict=True)
            stacked = jax.vmap(run)(*jax.tree.map(lambda *arrays: jnp.stack(arrays), *runs))
            states = [jax.tree.map(operator.itemgetter(i), stacked) for i in range(len(states))]
        return states, jax.lax.psum(wants_stop, devices.AXIS)


def make_trainers(config: ConfigDict, networks: Networks) -> list[Trainer]:
    """One for each stage, in the order of training."""
    devices.check_batch_size(config.train.batch_size)
    return [Trainer(config, networks, stage) for stage in networks.last.stages()]
