"""The type that every data set is read into."""

import dataclasses
import functools
import hashlib
import json
import math
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from ml_collections import ConfigDict

from rdbench_jax import metrics
from rdbench_jax._core.notes import note
from rdbench_jax._platform.compilation import quick_jit, table_jit
from rdbench_jax.errors import MissingData, UserError

# Turns a batch of stored inputs into the model's input, on the device.
Prepare = Callable[[Mapping[str, jax.Array]], jax.Array]

# The `attribute_names` of a set without attribute labels, whose `attributes` are all 0.
NO_ATTRIBUTES = ("unlabelled",)
KINDS = {"aligned": metrics.ALIGNED, "conflicting": metrics.CONFLICTING, "neutral": metrics.NEUTRAL}

_bias_targets = table_jit(metrics.bias_targets)
_group_kinds = quick_jit(metrics.group_kinds, ("num_classes",))


class Rows(Protocol):
    """An array, or something that reads rows on demand."""

    def __getitem__(self, indices: np.ndarray, /) -> np.ndarray: ...


@dataclasses.dataclass(frozen=True)
class _SomeRows:
    rows: Rows
    chosen: np.ndarray

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        return self.rows[self.chosen[indices]]


@dataclasses.dataclass(frozen=True)
class Split:
    """The examples of one split: their stored inputs, classes and attribute values."""

    inputs: Mapping[str, Rows]
    labels: np.ndarray  # int32 [N]
    attributes: np.ndarray  # int32 [N]
    copies: int = 1  # how often each source example appears; intervals count it once
    identities: np.ndarray | None = None  # bool [N, M]; see `Dataset.identity_names`
    # Other targets [N] of the same examples, for the stress test's cross-task heads.
    other_labels: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    # int [N]. Examples made from one source share a number, and intervals allow for that.
    sources: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def streamed(self) -> bool:
        return not all(isinstance(rows, np.ndarray) for rows in self.inputs.values())

    def read(self, indices: np.ndarray) -> dict[str, np.ndarray]:
        """The stored inputs of `indices`, which may have any shape."""
        return {name: rows[indices] for name, rows in self.inputs.items()}

    def take(self, rows: np.ndarray, lazily: bool = False) -> "Split":
        """The examples at the integer positions `rows`. Lazily taken inputs count as streamed."""
        return Split(
            {
                name: _SomeRows(stored, rows) if lazily or self.streamed else stored[rows]
                for name, stored in self.inputs.items()
            },
            self.labels[rows],
            self.attributes[rows],
            self.copies,
            None if self.identities is None else self.identities[rows],
            {name: labels[rows] for name, labels in self.other_labels.items()},
            None if self.sources is None else self.sources[rows],
        )


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Three splits, the names of their classes and values, and how to prepare their inputs."""

    train: Split
    validation: Split
    test: Split
    class_names: tuple[str, ...]
    attribute_names: tuple[str, ...]
    prepare: Prepare
    fingerprint: str  # so that a run never resumes on other data
    task: str = ""  # what sets this data apart from others of its name, printed with every figure
    designed_targets: np.ndarray | None = None  # `metrics.bias_targets` of a generated bias
    designed_kinds: np.ndarray | None = None  # [K, A], where a value points to several classes
    # If `train` is a sample that was evened out, the counts [K, A] before. `bias=` leans their way.
    natural_counts: np.ndarray | None = None
    # What `prepare` gives. "image": float [N, H, W, 3]. "table": float [N, C]. "text": int32
    # [N, T, 3] of token, segment and word, the word being -1 if special and -2 if padding.
    modality: str = "image"
    suspect_columns: np.ndarray | None = None  # bool [C]: what DiD's column shuffle keeps
    column_names: tuple[str, ...] = ()  # of a table's C prepared columns
    # Several attributes, each with its values. `attributes` is then their row-major joint code.
    factors: Mapping[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)
    # If given, accuracy's groups are class x identity, and may overlap.
    identity_names: tuple[str, ...] = ()
    # Group weights [K, A], each scored as NAME_accuracy, and differences of two of them.
    mixtures: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    gaps: Mapping[str, tuple[str, str]] = dataclasses.field(default_factory=dict)
    # New raw inputs (image paths, texts, a DataFrame) -> inputs as the splits store them.
    encode: Callable[[Any], Mapping[str, Rows]] | None = None
    # A digest of whatever `fingerprint` knows only by its size, such as photographs' bytes.
    contents: str = ""
    notes: tuple[str, ...] = ()  # what to know before quoting a figure; shown, and kept in results
    # The validation split was made less biased than the training one, which took attribute labels.
    debiased_validation: bool = False
    guessed_groups: bool = False  # A model guessed the attribute, or one of several.
    has_pairs: bool = False  # Each example is two texts.
    trained_on: Mapping[str, Any] | None = None  # `Examples.recipe_of_split` of a user's data
    original_predictions: np.ndarray | None = None  # of the user's own model, on the test split

    def __post_init__(self) -> None:
        for name, split in self.splits().items():
            if not len(split):
                raise UserError(f"The {name} split is empty. Every split needs examples.")
        by_class = self.train_counts.sum(axis=1)
        if np.count_nonzero(by_class) < 2:
            raise UserError(
                f"Every training example has the class {self.class_names[by_class.argmax()]!r}, so "
                "there is no bias to study. Choose another column, or add examples."
            )
        if self.has_attributes and self.num_attributes < 2:
            raise UserError(
                f"Every training example has the attribute value {self.attribute_names[0]!r}, so "
                "there is no bias to study. Choose another column, or add examples."
            )

    @property
    def num_classes(self) -> int:
        return len(self.class_names)

    @property
    def num_attributes(self) -> int:
        return len(self.attribute_names)

    @property
    def has_attributes(self) -> bool:
        return self.attribute_names != NO_ATTRIBUTES

    @property
    def attribute_shape(self) -> tuple[int, ...]:
        """How many values each attribute has."""
        return tuple(map(len, self.factors.values())) or (self.num_attributes,)

    @property
    def sizes(self) -> dict[str, Any]:
        """The keywords that the metrics take."""
        return {"num_classes": self.num_classes, "num_attributes": self.num_attributes}

    def splits(self) -> dict[str, Split]:
        return {"train": self.train, "validation": self.validation, "test": self.test}

    def counts(self, split: Split) -> np.ndarray:
        """The size of each group: [K, A]."""
        groups, shape = (split.labels, split.attributes), (self.num_classes, self.num_attributes)
        try:
            cells = np.ravel_multi_index(tuple(np.stack(groups)), shape)
        except (TypeError, ValueError):
            return np.asarray(metrics.group_counts(*groups, **self.sizes))  # It says what is wrong.
        return np.bincount(cells, minlength=math.prod(shape)).reshape(shape).astype(np.int32)

    @functools.cached_property
    def train_counts(self) -> np.ndarray:
        return self.counts(self.train)

    def counts_by_attribute(self, counts: np.ndarray) -> list[np.ndarray]:
        """Group counts [K, A] as those of class against each attribute alone."""
        counts = counts.reshape(-1, *self.attribute_shape)
        axes = set(range(1, counts.ndim))
        return [counts.sum(axis=tuple(axes - {axis})) for axis in sorted(axes)]

    @functools.cached_property
    def bias_targets(self) -> np.ndarray:
        """The class that each value points to, or -1: by design, or else from training counts."""
        if self.designed_targets is not None:
            return self.designed_targets
        return np.asarray(_bias_targets(self.train_counts))

    @functools.cached_property
    def group_kinds(self) -> np.ndarray:
        if self.designed_kinds is not None:
            return self.designed_kinds
        return np.asarray(_group_kinds(self.bias_targets, self.num_classes))


class Source(NamedTuple):
    """How a config becomes a data set."""

    load: Callable[[ConfigDict], Dataset]
    # The bias's name -> its own fields of config.data: each a `Field`, or a bare default.
    settings: Callable[[str], dict[str, Any]] = lambda bias: {}
    depends_on_seed: bool = False
    generates_bias: bool = False  # if not, `bias=` is reached by subsampling what `load` gives


def note_single_value(dataset: Dataset) -> None:
    totals = dataset.train_counts.sum(axis=0)
    if dataset.has_attributes and np.count_nonzero(totals) < 2:
        note(
            "every training example has the attribute value "
            f"{dataset.attribute_names[totals.argmax()][:40]!r}, so no method can learn from the "
            "groups, and the bias's figures say nothing."
        )


def note_unofficial_counts(dataset: Dataset, title: str, official: Sequence[Any]) -> None:
    """`official` has an entry for train, validation and test: a size, counts [K, A], or None."""
    found = [
        known and (len(split) if isinstance(known, int) else dataset.counts(split).tolist())
        for split, known in zip(dataset.splits().values(), official, strict=True)
    ]
    if found != list(official):
        note(
            f"this copy of {title} has the train, validation and test counts {found}; the "
            f"official counts are {official}. Figures won't be comparable with published ones."
        )


def fingerprint(arrays: Iterable[np.ndarray]) -> str:
    """A checksum of the arrays' contents, for `Dataset.fingerprint`."""
    checksum = 0
    for array in arrays:
        checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
    return f"{checksum:08x}"


def digest(arrays: Iterable[np.ndarray], *names: Any) -> str:
    """`Dataset.contents`, from arrays and from names that JSON can hold."""
    total = hashlib.sha256(json.dumps(names).encode())
    for array in arrays:
        total.update(ascii(array.shape).encode())
        total.update(np.ascontiguousarray(array).ravel().view(np.uint8).data)
    return total.hexdigest()[:32]


def data_root(config: ConfigDict, layout: str) -> Path:
    """The folder that holds the data sets' folders."""
    if not config.data.dir:
        raise missing_data("No data folder is set.", layout)
    if "://" in config.data.dir:
        raise UserError(f"data.dir must be a local folder. Copy or mount {config.data.dir}.")
    return Path(config.data.dir).expanduser()


def incomplete_data(cause: str, layout: str) -> UserError:
    return UserError(
        f"{cause}\nSet RDBENCH_DATA_DIR or --config.data.dir to a folder DIR that holds:\n{layout}"
    )


def missing_data(cause: str, layout: str, folders: Iterable[Path] = ()) -> UserError:
    """`MissingData`, unless one of the set's `folders` exists: then it is only incomplete."""
    error = incomplete_data(cause, layout)
    return error if any(folder.exists() for folder in folders) else MissingData(*error.args)


def numbered_lines(path: Path) -> list[tuple[int, str]]:
    """Each line with its number, from 1."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(
            f"{path} is not UTF-8 text. Save it as UTF-8, or download it again."
        ) from error
    return list(enumerate(text.splitlines(), start=1))
