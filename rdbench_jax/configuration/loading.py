"""Turns `--config` and `--config.field` into a config, or into the members of a sweep."""

import dataclasses
import inspect
import itertools
import runpy
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from rdbench_jax.configuration.checks import check_config
from rdbench_jax.configuration.defaults import STRUCTURE, parse_options
from rdbench_jax.configuration.fields import override
from rdbench_jax.errors import UserError

# Seeds vary fastest, so that runs which share compiled programs follow each other.
SWEEP_AXES = ("bias", "model", "method", "seed")


def shipped_configs() -> dict[str, Path]:
    package = Path(__file__).resolve().parents[1]
    # An installed package holds the folder; a checkout has it at the top level.
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("[!_]*.py"))}


def _locate(name: str) -> Path:
    shipped = shipped_configs()
    path = shipped.get(name.lower(), Path(name).expanduser())
    if not path.is_file():
        raise UserError(
            f"There is no config {name!r}. Give a Python file, or one of: {', '.join(shipped)}."
        )
    return path


def _run_file(path: Path, options: str) -> ConfigDict:
    try:
        get_config = runpy.run_path(str(path)).get("get_config")
        if get_config is None:
            raise UserError(f"{path} defines no get_config(options). See docs/configs.md.")
        config = get_config(options) if inspect.signature(get_config).parameters else get_config()
    except UserError:
        raise
    except Exception as error:  # The user's own code can raise anything.
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        raise UserError(f"{path}{''.join(lines[-1:])}: {type(error).__name__}: {error}") from error
    if not isinstance(config, ConfigDict) or "sweep" not in config:
        raise UserError(f"get_config in {path} must return a config that starts from base_config.")
    return config.lock()


@dataclasses.dataclass(frozen=True)
class ConfigRequest:
    """What the user asked for. A sweep builds it once for each member."""

    path: Path
    structure: Mapping[str, str]
    leaves: Mapping[str, Any]

    @classmethod
    def parse(cls, spec: str, overrides: Mapping[str, Any]) -> "ConfigRequest":
        name, _, options = spec.partition(":")
        # --config.method must rebuild the recipe, or ERM would keep GroupDRO's sampler.
        flagged = [f"{key}={overrides[key]}" for key in STRUCTURE if key in overrides]
        leaves = {key: value for key, value in overrides.items() if key not in STRUCTURE}
        return cls(_locate(name), parse_options(",".join([options, *flagged])), leaves)

    def build(self) -> ConfigDict:
        """The config. A value that the user gave narrows the sweep's axis to it."""
        config = self._build(self.structure, self.leaves)
        for axis in SWEEP_AXES:
            if config.sweep[axis] and axis in {*self.structure, *self.leaves}:
                if f"sweep.{axis}" in self.leaves:
                    raise UserError(f"Both {axis} and sweep.{axis} are given. Leave one out.")
                config.sweep[axis] = (config[axis],)
        return config

    def members(self) -> list[ConfigDict]:
        """One config for each run of the sweep; none if the config declares no sweep."""
        sweep = self.build().sweep
        axes = {axis: sweep[axis] for axis in SWEEP_AXES if sweep[axis]}
        members: list[ConfigDict] = []
        for values in itertools.product(*axes.values()) if axes else ():
            chosen = dict(zip(axes, values, strict=True))
            seed = {"seed": chosen.pop("seed")} if "seed" in chosen else {}
            no_sweep = {f"sweep.{axis}": () for axis in SWEEP_AXES}
            member = self._build({**self.structure, **chosen}, {**self.leaves, **seed, **no_sweep})
            if member in members:
                raise UserError(f"The sweep has the run {values} twice. List each value once.")
            members.append(member)
        return members

    def _build(self, structure: Mapping[str, str], leaves: Mapping[str, Any]) -> ConfigDict:
        options = ",".join(f"{key}={value}" for key, value in structure.items())
        config = _run_file(self.path, options)
        for key, value in structure.items():
            if set(config[key].split("+")) != {part.strip() for part in value.lower().split("+")}:
                raise UserError(
                    f"{self.path} ignores {key}={value}. Pass its options to base_config."
                )
        override(config, leaves)
        check_config(config)
        return config


def load_config(spec: str, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """The config that `--config=SPEC` gives, with fields overridden by dotted name.

    >>> load_config("cmnist_did:method=erm,scale=small", {"train.steps": 10}).train.steps
    10
    """
    return ConfigRequest.parse(spec, overrides or {}).build()
