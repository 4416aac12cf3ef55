"""MultiNLI, with a negation word in the hypothesis as the attribute (Sagawa et al.)."""

import string
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from rdbench_jax._core.notes import note
from rdbench_jax.data import tfds
from rdbench_jax.data.dataset import Dataset, Source, data_root, missing_data
from rdbench_jax.data.splitting import TRAIN, draw_parts, named_parts
from rdbench_jax.data.tabular.labelling import Labels
from rdbench_jax.data.text.multinli_files import CLASSES, Pair, read_pairs
from rdbench_jax.data.text.texts import require_text_model, text_dataset, text_settings
from rdbench_jax.errors import UserError

_TFDS_NAME = "multi_nli"
_TFDS_SPLITS = ("train", "validation_matched", "validation_mismatched")
_LAYOUT = f"""\
  DIR/multinli/multinli_1.0_train.jsonl, multinli_1.0_dev_matched.jsonl and
    multinli_1.0_dev_mismatched.jsonl, from https://cims.nyu.edu/~sbowman/multinli/
    (or GLUE's train.tsv, dev_matched.tsv and dev_mismatched.tsv)
  DIR/multinli/metadata_random.csv, for the split of https://github.com/kohpangwei/group_DRO
{tfds.how_to_prepare(_TFDS_NAME)}"""
_FOLDERS = ("", "multinli_1.0", "data", "MNLI", "glue_data/MNLI")
_FILE_SETS = (
    *(
        [pattern.format(part) for part in ("train", "dev_matched", "dev_mismatched")]
        for pattern in ("multinli_1.0_{}.jsonl", "{}.tsv")
    ),
    ["mnli_dev.jsonl"],
)
_METADATA = "metadata_random.csv"
_LINES_PER_DEV_FILE = 10_000
_OFFICIAL_PAIRS = 412_349
_OFFICIAL_TRAIN_COUNTS = [[57498, 11158], [67376, 1521], [66630, 1992]]
_VALIDATION_SHARE, _TEST_SHARE = 0.2, 0.3  # as in the metadata

_NEGATIONS = frozenset({"nobody", "no", "never", "nothing"})
_DROP_PUNCTUATION = str.maketrans("", "", string.punctuation)


class _Metadata(NamedTuple):
    path: Path
    lines: np.ndarray  # of the three files joined, from 0, counting pairs without a label
    labels: np.ndarray
    negations: np.ndarray
    parts: np.ndarray


def _has_negation(hypothesis: str) -> bool:
    return not _NEGATIONS.isdisjoint(hypothesis.translate(_DROP_PUNCTUATION).lower().split(" "))


def _find(config: ConfigDict, names: list[str]) -> list[Path]:
    """The paths of `names`, in the first folder that has any of them."""
    for folder in _FOLDERS if config.data.dir else ():
        paths = [Path(config.data.dir, "multinli", folder, name).expanduser() for name in names]
        if any(path.is_file() for path in paths):
            return paths
    return []


def _read_metadata(path: Path) -> _Metadata:
    from rdbench_jax.tables import numbers, read_table

    frame = read_table(path, wanted=["gold_label", "sentence2_has_negation", "split"])
    columns = (frame.iloc[:, 0], frame["gold_label"], frame["sentence2_has_negation"])
    lines, labels, negations = map(numbers, columns)
    if not np.isin(negations, (0, 1)).all():
        raise UserError(f"{path}: sentence2_has_negation must be 0 or 1. Download it again.")
    return _Metadata(path, lines, labels, negations, named_parts(frame["split"]))


def _read_tfds(config: ConfigDict, metadata: _Metadata | None) -> list[Pair]:
    splits = [tfds.open_split(config, _TFDS_NAME, name) for name in _TFDS_SPLITS]
    if metadata and len(metadata.lines) == sum(map(len, splits)):
        # TFDS shuffled the pairs by their line numbers, which the metadata has kept.
        ends = np.cumsum([len(split) for split in splits])
        lines = np.split(np.nan_to_num(metadata.lines).astype(int), ends[:-1])
        starts = (0, ends[0], ends[0] + _LINES_PER_DEV_FILE)
        keys = [(own - start + 1).tolist() for own, start in zip(lines, starts, strict=True)]
        splits = list(map(tfds.Records.unshuffled, splits, keys))
    labels = [CLASSES.index(name) for name in splits[0].features["label"].names]
    return [Pair(e["premise"], e["hypothesis"], labels[e["label"]]) for s in splits for e in s]


def _read_files(config: ConfigDict, paths: list[Path]) -> list[Pair]:
    root = data_root(config, _LAYOUT)
    for path in paths or [root / "multinli" / _FILE_SETS[0][0]]:
        if not path.is_file():
            raise missing_data(
                f"MultiNLI is missing: there is no {path}.", _LAYOUT, [root / "multinli"]
            )
    return [pair for path in paths for pair in read_pairs(path)]


def _check_rows_match(metadata: _Metadata, labels: np.ndarray) -> None:
    if len(labels) != len(metadata.labels):
        cause = f"it has {len(metadata.labels):,} rows for {len(labels):,} pairs"
    elif len(wrong := np.flatnonzero(labels != metadata.labels)):
        cause = f"{len(wrong):,} labels differ, the first in row {wrong[0] + 1:,}"
    else:
        return
    raise UserError(
        f"{metadata.path} doesn't describe these sentence pairs: {cause}. Download both again, or "
        "move it away to split by premise."
    )


def load(config: ConfigDict) -> Dataset:
    require_text_model(config)
    paths = next(filter(None, (_find(config, names) for names in _FILE_SETS)), [])
    metadata = next(map(_read_metadata, _find(config, [_METADATA])), None)
    if tfds.use_tfds(config, _TFDS_NAME, files_exist=bool(paths)):
        pairs = _read_tfds(config, metadata)
    else:
        pairs = _read_files(config, paths)
    if metadata is None:
        pairs.sort()  # so that every route gives the same split
    texts = np.array([pair[:2] for pair in pairs], object)
    classes = np.array([pair.label for pair in pairs], np.int32)
    if metadata:
        _check_rows_match(metadata, classes)
        negations, parts, split = metadata.negations, metadata.parts, "GroupDRO's split"
    else:
        negations, split = (
            np.array([_has_negation(text) for text in texts[:, 1]]),
            "split by premise",
        )
        parts = draw_parts(0 * classes, _VALIDATION_SHARE, _TEST_SHARE, units=texts[:, 0])
    labels = Labels(classes, negations.astype(np.int32), CLASSES, ("no negation", "negation"))

    counts = np.bincount(labels.groups[parts == TRAIN], minlength=6).reshape(3, 2).tolist()
    if counts != _OFFICIAL_TRAIN_COUNTS:
        note(
            f"this copy of MultiNLI has the training counts {counts}; with all pairs and "
            f"{_METADATA} they are {_OFFICIAL_TRAIN_COUNTS}. Figures won't be comparable with "
            "published ones."
        )
    task = f"{len(pairs):,} of {_OFFICIAL_PAIRS:,} pairs, {split}"
    return text_dataset(config, texts, labels, parts, task=task)


SOURCE = Source(load, lambda bias: text_settings(max_tokens=128))
