"""The commands that wrote f1a1ffc.tar.xz. Paths start from where the archive is unpacked."""

from pathlib import Path
from typing import NamedTuple

ARCHIVE = Path(__file__).parent / "f1a1ffc.tar.xz"

_SHORT = {
    "data.dir": "data",
    "train.steps": 20,
    "train.batch_size": 32,
    "train.steps_per_dispatch": 10,
    "train.log_every": 10,
    "train.eval_every": 20,
    "train.checkpoint_every": 20,
    "train.compare_with_erm": False,
    "optimizer.name": "sgd",
    "optimizer.learning_rate": 0.1,
    "stress.enabled": False,
}
_PHOTOS = {"backbone.weights": "vit", "data.image_size": 16, "did.patch_size": 4}
_TEXTS = {"backbone.weights": "bert", "data.max_tokens": 8}


class Command(NamedTuple):
    options: str
    inputs: str  # the training data, in the folder `data`
    fields: dict

    def flags(self):
        fields = _SHORT | {"data.path": self.inputs} | self.fields
        return [
            f"--config=custom:{self.options}",
            *(f"--config.{k}={v}" for k, v in fields.items()),
        ]


RUNS = {
    "table": Command("method=erm", "things.csv", {"stress.enabled": True}),
    "photos": Command("method=erm,model=vit", "photos", _PHOTOS),
    "texts": Command("method=erm,model=bert", "notes.csv", _TEXTS),
    "frozen_photos": Command(
        "method=group_dro+bfr,model=vit,scale=frozen",
        "photos",
        _PHOTOS | {"adapter.units": 4, "bfr.weight": 1.0, "optimizer.learning_rate": 0.01},
    ),
    "frozen_texts": Command(
        "method=erm,scale=frozen",
        "notes.csv",
        _TEXTS | {"adapter.units": 4, "optimizer.learning_rate": 0.01},
    ),
    "two_stages": Command(
        "method=jtt,model=linear",
        "things.csv",
        {"jtt.steps": 20, "train.compare_with_erm": True, "backbone.rank": 2},
    ),
    "erased": Command("method=erm+erase,model=linear", "features.npz", {"backbone.rank": 2}),
}
SWEEP = Command(
    "model=linear",
    "features.npz",
    {"backbone.rank": 2, "sweep.method": "erm,group_dro", "sweep.seed": "0,1"},
)
TORCH_FORMS = {"photos": "torch", "erased": "linear"}
