"""CivilComments as WILDS poses it: toxicity, scored on overlapping groups of named identities."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from rdbench_jax._core import ranges
from rdbench_jax._core.fields import Field
from rdbench_jax._core.notes import note
from rdbench_jax.data import tfds
from rdbench_jax.data.dataset import Dataset, Source, data_root, missing_data
from rdbench_jax.data.splitting import SPLIT_NAMES, draw_parts, named_parts
from rdbench_jax.data.tabular.labelling import Labels
from rdbench_jax.data.text.texts import (
    CAPS,
    require_text_model,
    text_dataset,
    text_settings,
)
from rdbench_jax.errors import UserError

_TFDS_NAME = "civil_comments/CivilCommentsIdentities"
_LAYOUT = f"""\
  DIR/civilcomments/all_data_with_identities.csv   (or in DIR/civilcomments_v1.0)
It is WILDS' copy, from https://wilds.stanford.edu/get_started/.
{tfds.how_to_prepare(_TFDS_NAME)}"""
_WILDS_FILE, _GENDER_FILE = "all_data_with_identities.csv", "jigsaw_gender_subset.csv"
_PLACES = (
    f"civilcomments/{_WILDS_FILE}",
    f"civilcomments_v1.0/{_WILDS_FILE}",
    f"civilcomments/{_GENDER_FILE}",
)
# WILDS' identities, each with the scores of Jigsaw's that it joins.
_IDENTITIES = {
    "male": ("male",),
    "female": ("female",),
    "LGBTQ": (
        *("homosexual_gay_or_lesbian", "bisexual", "other_sexual_orientation"),
        *("transgender", "other_gender"),
    ),
    "christian": ("christian",),
    "muslim": ("muslim",),
    "other_religions": ("jewish", "hindu", "buddhist", "atheist", "other_religion"),
    "black": ("black",),
    "white": ("white",),
}
# Jigsaw's other scores. WILDS' column `identity_any` covers these too, 24 in all.
_OTHER_SCORES = (
    *("heterosexual", "asian", "latino", "other_race_or_ethnicity", "physical_disability"),
    *("intellectual_or_learning_disability", "psychiatric_or_mental_illness", "other_disability"),
)
_ANY_SCORED, _ANY_OF_24 = "any", "any_of_24"
_THRESHOLD = 0.5
_OFFICIAL_SIZES = [269_038, 45_180, 133_782]
_VALIDATION_SHARE, _TEST_SHARE = 0.15, 0.25  # of a file without a split
_RECORDS_PER_KEPT = 10  # enough for a capped split to have its pick of the rare groups


class _Comments(NamedTuple):
    texts: np.ndarray
    scores: np.ndarray  # toxicity, each identity, and then any of the 24 if that is asked for
    identity_names: tuple[str, ...]
    parts: np.ndarray | None
    origin: str


def _read_file(path: Path, with_all: bool) -> _Comments:
    from rdbench_jax.tables import numbers, read_table

    if is_wilds := path.name == _WILDS_FILE:
        text, scored, origin = "comment_text", ["toxicity", *_IDENTITIES], "WILDS' split"
    else:
        text, scored, origin = "comment", ["target", "male", "female"], "gender only, our split"
    names = tuple(scored[1:])
    scored += ["identity_any"] * (with_all and is_wilds)
    frame = read_table(path, wanted=[text, *scored, *["split"] * is_wilds])
    scores = np.stack([numbers(frame[name]) for name in scored], axis=1)
    faults = np.isnan(scores[:, 0]) | ((scores < 0) | (scores > 1)).any(axis=1)
    if faults.any():
        raise UserError(
            f"{path}, row {faults.argmax() + 1:,} lacks its {scored[0]}, or has a score outside "
            "0 to 1. Correct it, or download the file again."
        )
    if unscored := np.isnan(scores).any(axis=1).sum():
        note(f"{unscored:,} comment(s) lack an identity's score, which counts as 0.")
    parts = named_parts(frame["split"]) if is_wilds else None
    return _Comments(frame[text].to_numpy(object), scores, names, parts, origin)


def _read_tfds(config: ConfigDict) -> _Comments:
    rows = []
    for part, (name, cap) in enumerate(zip(SPLIT_NAMES, CAPS, strict=True)):
        records = tfds.open_split(config, _TFDS_NAME, name)
        # Reading is slow, and the records are shuffled, so a capped split needs only the first.
        first = np.arange(len(records))[: _RECORDS_PER_KEPT * config.data[cap] or None]
        for example in records.take(first):
            identities = [max(example[key] for key in keys) for keys in _IDENTITIES.values()]
            scores = [example["toxicity"], *identities]
            if config.data.identity == _ANY_OF_24:
                scores.append(max(*identities, *(example[key] for key in _OTHER_SCORES)))
            rows.append((part, example["id"].zfill(20), example["text"], scores))
    parts, _, texts, all_scores = zip(*sorted(rows), strict=True)
    return _Comments(
        np.array(texts, object),
        np.array(all_scores),
        tuple(_IDENTITIES),
        np.array(parts),
        "Jigsaw's split",
    )


def _read(config: ConfigDict) -> _Comments:
    paths = [Path(config.data.dir, place).expanduser() for place in _PLACES if config.data.dir]
    found = [path for path in paths if path.is_file()]
    if tfds.use_tfds(config, _TFDS_NAME, files_exist=bool(found)):
        return _read_tfds(config)
    root = data_root(config, _LAYOUT)
    if not found:
        cause = f"CivilComments is missing: there is no {root / _PLACES[0]}."
        raise missing_data(cause, _LAYOUT, [path.parent for path in paths])
    return _read_file(found[0], config.data.identity == _ANY_OF_24)


def _attribute(choice: str, named: np.ndarray, names: tuple[str, ...]) -> tuple[np.ndarray, str]:
    """Which comments have the attribute, and what it is called. `named` has a column a score."""
    columns = (*names, _ANY_OF_24)[: named.shape[1]]
    if choice == _ANY_SCORED:
        return np.asarray(named.any(axis=1)), "identity"
    if choice not in columns:
        raise UserError(
            f"This copy of CivilComments scores only {' and '.join(names)}, so it can't give "
            f"data.identity={choice}. Choose one of those or {_ANY_SCORED}, or get WILDS' copy."
        )
    return named[:, columns.index(choice)], "identity" if choice == _ANY_OF_24 else choice


def load(config: ConfigDict) -> Dataset:
    require_text_model(config)
    texts, scores, identity_names, parts, origin = _read(config)
    toxic, named = scores[:, 0] >= _THRESHOLD, scores[:, 1:] >= _THRESHOLD
    attribute, name = _attribute(config.data.identity, named, identity_names)
    labels = Labels(
        toxic.astype(np.int32),
        attribute.astype(np.int32),
        ("not toxic", "toxic"),
        ("no identity" if name == "identity" else f"not {name}", name),
    )
    if parts is None:
        strata = 2 * labels.labels + named.any(axis=1)  # One split serves every data.identity.
        parts = draw_parts(strata, _VALIDATION_SHARE, _TEST_SHARE, units=texts)
    if (sizes := np.bincount(parts, minlength=3).tolist()) != _OFFICIAL_SIZES:
        note(
            f"CivilComments was read with the split sizes {sizes}; WILDS' are "
            f"{_OFFICIAL_SIZES}. Figures won't be comparable with published ones."
        )
    return text_dataset(
        config,
        texts,
        labels,
        parts,
        task=f"{len(texts):,} of {sum(_OFFICIAL_SIZES):,} comments, {origin}",
        identities=named[:, : len(identity_names)],
        identity_names=identity_names,
    )


_IDENTITY = Field(
    _ANY_SCORED,
    "The attribute that training sees: whether a comment names any of the eight scored identities, "
    "a given one (WILDS takes black), or any of Jigsaw's 24 (as JTT does).",
    ranges.one_of(_ANY_SCORED, *_IDENTITIES, _ANY_OF_24),
)
SOURCE = Source(load, lambda bias: {**text_settings(max_tokens=300), "identity": _IDENTITY})
