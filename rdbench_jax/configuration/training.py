"""The fields that say how any method trains: the sections `train`, `optimizer` and `augment`."""

from rdbench_jax._core import search
from rdbench_jax._core.fields import Field
from rdbench_jax._core.ranges import BELOW_ONE, NOT_NEGATIVE, POSITIVE, between, one_of
from rdbench_jax.data.sampling import SAMPLERS

FIELDS = {
    "train.steps": Field(
        1000,
        "The length of the method's last stage, or 0 where train.epochs gives it.",
        between(0, 2**31 - 1),
        displaces={"train.epochs": 0},
    ),
    "train.epochs": Field(
        0,
        "That length in passes over the training split, or 0 where train.steps gives it.",
        between(0, 10**6),
        displaces={"train.steps": 0},
    ),
    "train.batch_size": Field(
        256, "Of all devices together, among which it must divide.", between(1, 2**16)
    ),
    "train.sampler": Field(
        "uniform",
        "Whether batches go through shuffled epochs, or hold all classes or groups equally.",
        one_of(*SAMPLERS),
    ),
    "train.steps_per_dispatch": Field(
        1,
        "Steps in one call to the devices. More help an MLP, and slow convolutions on a CPU.",
        between(1, 1000),
    ),
    "train.log_every": Field(100, "Steps between two lines of the log.", POSITIVE),
    "train.eval_every": Field(500, "Steps between two validations; 0 is an epoch.", NOT_NEGATIVE),
    "train.checkpoint_every": Field(500, "Steps between two checkpoints.", POSITIVE, free=True),
    "train.dtype": Field(
        "float32",
        "The backbone's arithmetic. Weights, statistics, the head and the loss stay float32.",
        one_of("float32", "bfloat16"),
    ),
    "train.rematerialize": Field(
        False,
        "Saves the devices' memory, by computing each layer's activations again for the gradient.",
        free=True,
    ),
    "augment.flip": Field(False, "Mirrors half of the training images."),
    "augment.shift": Field(0, "Moves training images by up to this many pixels.", between(0, 1024)),
    "augment.black_border": Field(False, "A shift uncovers black, and doesn't repeat the edge."),
    "optimizer.name": Field("adam", "The optimiser.", one_of("adam", "adamw", "sgd")),
    "optimizer.learning_rate": Field(
        1e-3, "The rate at the first step.", POSITIVE, search=search.Around(5)
    ),
    "optimizer.schedule": Field(
        "constant",
        "Whether the rate stays, or how it falls to 0.",
        one_of("constant", "cosine", "linear"),
    ),
    "optimizer.weight_decay": Field(
        0.0,
        "On all parameters. adamw decouples it, and the others add it to the gradient.",
        NOT_NEGATIVE,
        search=search.Around(10),
    ),
    "optimizer.momentum": Field(
        0.9, "That of sgd.", BELOW_ONE, read_if=lambda config: config.optimizer.name == "sgd"
    ),
}
