"""The commands that wrote the stored folders. Paths start from where the archive is unpacked."""

from pathlib import Path

HERE = Path(__file__).parent
SURFACE, ARCHIVE = HERE / "surface.json", HERE / "folders.tar.xz"

_SHORT = {
    "data.dir": "data",
    "data.path": "things.csv",
    "train.steps": 20,
    "train.batch_size": 32,
    "train.steps_per_dispatch": 5,
    "train.log_every": 5,
    "train.eval_every": 10,
    "train.checkpoint_every": 10,
    "optimizer.name": "sgd",
    "optimizer.learning_rate": 0.1,
    "stress.enabled": False,
}
_RELEASED_Q = {"lff.q": 0.7}  # the default when the folders were written


def _flags(options, fields=None):
    chosen = _SHORT | (fields or {})
    return [f"--config=custom:{options}", *(f"--config.{k}={v}" for k, v in chosen.items())]


COMMANDS = {
    "finished": _flags(
        "method=lff+did",
        {"stress.enabled": True, "optimizer.name": "adamw", "optimizer.learning_rate": 0.01}
        | _RELEASED_Q,
    ),
    "in_first_stage": _flags("method=jtt", {"jtt.steps": 20}),
    "in_last_stage": _flags("method=bel+did", {"bel.members": 1, "bel.votes": 1} | _RELEASED_Q),
    "photos": _flags(
        "method=erm,model=mlp",
        {
            "data.path": "photos",
            "data.image_size": 8,
            "did.patch_size": 4,
            "optimizer.learning_rate": 0.01,
        },
    ),
    "sweep": _flags("", {"sweep.method": "erm,group_dro+bfr", "sweep.seed": "0,1"}),
}
AUDIT = ["--table=data/things.csv", "--target=y", "--attribute=a"]
