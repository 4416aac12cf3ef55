"""What a command finds out about its folder, and about its run under an earlier recipe."""

import contextlib
import glob
import logging
from collections.abc import Iterator
from typing import Any

from ml_collections import ConfigDict

from rdbench_jax._core import escape
from rdbench_jax._platform import hosts
from rdbench_jax.configuration.loading import ConfigRequest
from rdbench_jax.errors import UserError
from rdbench_jax.models import BACKBONES
from rdbench_jax.runs.folder import CONFIG, RESULTS, Folder
from rdbench_jax.runs.growth import check_growth
from rdbench_jax.runs.provenance import FIRST_RELEASE
from rdbench_jax.runs.resuming import differences

_log = logging.getLogger(__name__)


def _first_releases_values(config: ConfigDict) -> dict[str, Any]:
    """What the recipes of version 0.1.0 had, in the fields where today's may differ."""
    values = {
        "backbone.weights": BACKBONES[config.model].PRETRAINED,
        "backbone.dropout": 0.0,
        "bfr.weight": 1.0,
        "bfr.normalize": False,
        "bfr.corrected": False,
        "bfr.running_decay": 0.0,
        "jtt.steps": 0,
        "jtt.upweight": 20,
        "xrm.steps": 0,
    }
    if config.data.name == "celeba" and config.scale == "small":
        values["optimizer.learning_rate"] = 1e-2
    elif config.data.name == "celeba" and config.method.split("+")[0] == "jtt":
        values |= {"optimizer.learning_rate": 1e-4, "optimizer.weight_decay": 1e-4}
    return values


def _is_earlier_run(folder: Folder, request: ConfigRequest) -> bool:
    """Whether version 0.1.0 began it with the same command."""
    stored, record = folder.config(), folder.read(CONFIG)
    if not (stored and record) or record.get("versions", [FIRST_RELEASE])[0] != FIRST_RELEASE:
        return False
    config = request.build()
    if stored.recipe != config.recipe:
        return False
    config = request.with_fields({**folder.inherited(config), **request.leaves}).build()
    changed = differences(stored, config)
    is_recipes = bool(changed) and not changed.keys() & request.leaves.keys()
    return is_recipes and changed.items() <= _first_releases_values(config).items()


@hosts.on_primary
def _other_defaults(default: str) -> list[str]:
    """The folders beside it that were named after the same config file."""
    return sorted(glob.glob(f"{glob.escape(default.rpartition('-')[0])}-{'[0-9a-f]' * 8}"))


def _earlier_runs(request: ConfigRequest, default: str) -> Iterator[Folder]:
    for folder in map(Folder, _other_defaults(default)):
        with contextlib.suppress(UserError, OSError):  # A damaged folder is no run to go on with.
            if _is_earlier_run(folder, request):
                yield folder


def check_workdir(request: ConfigRequest, workdir: str, is_default: bool) -> None:
    """Refuses another run's folder, with the command that resumes that run.

    A default folder is named after the config's values, so a revised recipe has a new one. This
    also refuses to start there while the same command's run lies unfinished in the old one.
    """
    check_growth(Folder(workdir), request)
    if not is_default or Folder(workdir).read(CONFIG):
        return
    for folder in _earlier_runs(request, workdir):
        command = folder.resuming_command(request)
        cause = "This config's recipe has been corrected since version 0.1.0, which"
        if not folder.read(RESULTS):
            raise UserError(
                f"{cause} left this command's run unfinished in {folder.path}. To resume it with "
                f"the old recipe, run:\n  {command}\nTo start the new recipe, add "
                f"--workdir={workdir}."
            )
        note = f"{cause} finished this command in {folder.path}. This shows that run: {command}"
        _log.warning(f"Note: {escape.terminal(note)}")
