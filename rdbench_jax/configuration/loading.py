"""Turns `--config` and the fields that were given into a config, or into a sweep's recipes."""

import contextlib
import copy
import dataclasses
import inspect
import itertools
import runpy
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from rdbench_jax._core.config_files import STRUCTURE, locate
from rdbench_jax.configuration import sweeps
from rdbench_jax.configuration.base import parse_options
from rdbench_jax.configuration.schema import check_config, override
from rdbench_jax.configuration.values import flatten
from rdbench_jax.errors import UserError

_RECIPE_AXES = ("bias", "model", "method")
_NO_SWEEP = {name: f.default for name, f in sweeps.FIELDS.items() if name.startswith("sweep.")}


@contextlib.contextmanager
def _as_user_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # The user's own code can raise anything.
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        raise UserError(f"{path}{''.join(lines[-1:])}: {type(error).__name__}: {error}") from error


class _ConfigFile:
    """Runs a config's file once, and its `get_config` once for each recipe."""

    def __init__(self, path: Path) -> None:
        self.path, self._recipes = path, dict[str, ConfigDict]()
        with _as_user_errors(path):
            found = runpy.run_path(str(path)).get("get_config")
        if found is None:
            raise UserError(f"{path} defines no get_config(options). See docs/training.md.")
        self._get_config: Callable[..., ConfigDict] = found

    def recipe(self, structure: Mapping[str, str], offered: Mapping[str, Any]) -> ConfigDict:
        """`get_config` gets those of the `offered` keywords that it has parameters for."""
        options = ",".join(f"{key}={value}" for key, value in structure.items())
        parameters = inspect.signature(self._get_config).parameters
        keywords = {name: value for name, value in offered.items() if name in parameters}
        if (request := repr((options, keywords))) not in self._recipes:
            with _as_user_errors(self.path):
                config = self._get_config(options, **keywords) if parameters else self._get_config()
            self._check(config, structure)
            self._recipes[request] = config.lock()
        return copy.deepcopy(self._recipes[request])

    def _check(self, config: object, structure: Mapping[str, str]) -> None:
        path = self.path
        if not isinstance(config, ConfigDict) or "sweep" not in config:
            raise UserError(
                f"get_config in {path} must return a config that starts from base_config."
            )
        for key, value in structure.items():
            if set(config[key].split("+")) != {part.strip() for part in value.lower().split("+")}:
                raise UserError(f"{path} ignores {key}={value}. Pass its options to base_config.")


@dataclasses.dataclass(frozen=True)
class ConfigRequest:
    """What the user asked for. A sweep builds it again for each bias, model and method."""

    file: _ConfigFile
    structure: Mapping[str, str]
    leaves: Mapping[str, Any]
    stored: ConfigDict | None = None  # that of the run in --workdir

    @classmethod
    def parse(cls, spec: str, overrides: Mapping[str, Any]) -> "ConfigRequest":
        name, _, options = spec.partition(":")
        # --config.method must rebuild the recipe, or ERM would keep GroupDRO's sampler.
        flagged = [f"{key}={overrides[key]}" for key in STRUCTURE if key in overrides]
        leaves = {key: value for key, value in overrides.items() if key not in STRUCTURE}
        return cls(_ConfigFile(locate(name)), parse_options(",".join([options, *flagged])), leaves)

    @property
    def path(self) -> Path:
        return self.file.path

    @property
    def _offered(self) -> dict[str, Any]:
        return {"flags": dict(self.leaves), "stored": self.stored}

    def with_fields(self, leaves: Mapping[str, Any]) -> "ConfigRequest":
        return dataclasses.replace(self, leaves=leaves)

    def fields(self) -> dict[str, Any]:
        """Those that flags can set, with the recipe's values."""
        return flatten(self.file.recipe(self.structure, self._offered))

    def build(self) -> ConfigDict:
        """The config. A value that the user gave narrows the sweep's axis to it."""
        config = self.file.recipe(self.structure, self._offered)
        if config.sweep.benchmark:
            self._for_every_benchmark()  # to refuse what would reach no run
        override(config, self.leaves)
        check_config(config)
        for axis in sweeps.AXES:
            if config.sweep[axis] and axis in {*self.structure, *self.leaves}:
                if f"sweep.{axis}" in self.leaves:
                    raise UserError(f"Both {axis} and sweep.{axis} are given. Leave one out.")
                config.sweep[axis] = (config[axis],)
        sweeps.fill_in(config)
        sweeps.check_sweep(config.sweep)
        return config

    def recipes(self, sweep: ConfigDict) -> Iterator[tuple[str, ConfigDict]]:
        """A config for each benchmark, bias, model and method, with its folders' prefix."""
        leaves = {**self._for_every_benchmark(), **self.leaves}
        for benchmark in sweep.benchmark or ("",):
            source = self.parse(benchmark, {}) if benchmark else self
            pinned = source.structure if benchmark else {}
            # An option narrows the sweep, except for the scale, which a benchmark may lack.
            if any(self.structure.get(k, v) != v for k, v in pinned.items() if k != "scale"):
                continue
            axes = {key: sweep[key] for key in _RECIPE_AXES if sweep[key] and key not in pinned}
            for values in itertools.product(*axes.values()):
                structure = {**self.structure, **dict(zip(axes, values, strict=True)), **pinned}
                config = source.file.recipe(structure, self._offered)
                # A flag for one data set's field doesn't concern the other benchmarks.
                fields = flatten(config)
                override(config, {k: v for k, v in leaves.items() if k in fields} | _NO_SWEEP)
                check_config(config)
                yield f"{source.path.stem}-" if benchmark else "", config

    def _for_every_benchmark(self) -> dict[str, Any]:
        """The file's own changes to the stress test. It may change nothing else in a recipe."""
        config = self.file.recipe(self.structure, self._offered)
        if not config.sweep.benchmark:
            return {}
        first = self.parse(config.sweep.benchmark[0], {})
        structure = {key: config[key] for key in STRUCTURE}
        theirs = flatten(first.file.recipe(structure, self._offered))
        own = {k: v for k, v in flatten(config).items() if k not in _NO_SWEEP}
        changes = {name: value for name, value in own.items() if value != theirs.get(name)}
        if strays := [name for name in changes if not name.startswith("stress.")]:
            raise UserError(
                f"{self.path} sets {strays[0]}, but with sweep.benchmark each run has its "
                f"benchmark's recipe. Start from load_config('{first.path.stem}'), and put "
                "changes in sweep.settings."
            )
        return changes


def load_config(spec: str, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """The config that `--config=SPEC` gives.

    Args:
        spec: a shipped config's name or a file, then any options after a colon.
        overrides: values by dotted name. A string is read as a flag's text would be.

    Returns:
        The config, checked and locked.

    >>> load_config("cmnist_did:method=erm,scale=small", {"train.steps": 10}).train.steps
    10
    """
    return ConfigRequest.parse(spec, overrides or {}).build()
