"""Names, in words, the photographs on which a model fails."""

import shlex
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rdbench_jax._core.notes import collect_notes, note
from rdbench_jax._platform.outputs import check_outputs
from rdbench_jax.auditing.images import embeddings, groups
from rdbench_jax.auditing.images.held_out import held_out_probabilities
from rdbench_jax.auditing.images.photographs import (
    decode,
    describe_copies,
    full_paths,
    list_photographs,
    without_copies,
)
from rdbench_jax.auditing.images.sections import image_report
from rdbench_jax.auditing.images.slices import (
    FEWEST,
    Outcomes,
    Slice,
    auditable_classes,
    find_slices,
)
from rdbench_jax.auditing.images.thumbnails import Album
from rdbench_jax.auditing.images.vocabulary import (
    DEFAULT_WORDS,
    Vocabulary,
    embed_vocabulary,
    read_words,
)
from rdbench_jax.auditing.report import OwnModel, Report, with_flags
from rdbench_jax.data.examples import Examples
from rdbench_jax.data.splitting import TEST, TRAIN, VALIDATION
from rdbench_jax.data.tabular.labelling import NO_PREDICTION
from rdbench_jax.errors import UserError
from rdbench_jax.report.names import without_folders
from rdbench_jax.report.page import Plot

FORMAT_VERSION = 1

_FLAGS = {
    "data.path": "--images",
    "data.target": "--target",
    "data.split": "--split",
    "data.images": "--image-dir",
}
_SIDES = range(16, 513)
_SEEDS = range(2**31)


class Request(NamedTuple):
    """What to audit. Each field is the flag of that name, which `--help` describes."""

    images: Path
    target: str | None = None
    predictions: str | None = None
    image_dir: Path | None = None
    words: Path = DEFAULT_WORDS
    weights: str = embeddings.SIGLIP
    backbone: str = embeddings.RESNET
    image_size: int = 128
    seed: int = 0
    groups: Path | None = None
    no_examples: bool = False
    split: str | None = None
    model: str | None = None


class Audit(NamedTuple):
    report: Report
    groups_table: str | None  # the CSV to write at `Request.groups`


def _next_command(request: Request, model: OwnModel | None) -> str:
    if request.groups:
        module = "rdbench_jax.main"
        flags = ["--config=custom:scale=frozen", f"--config.data.path={request.groups}"]
        if model and model.weights:
            flags.append(f"--config.backbone.weights={model.weights}")
    else:
        module = "rdbench_jax.audit"
        settings = request._replace(groups=Path("guessed-groups.csv"), no_examples=False)
        flags = [
            f"--{name.replace('_', '-')}={value}"
            for name, value in settings._asdict().items()
            if value != Request._field_defaults.get(name)
        ]
    return shlex.join(["python", "-m", module, *flags])


def _parts(request: Request, photographs: Examples) -> np.ndarray | None:
    """The splits, if the audit may lead to training. They are drawn as training would draw them."""
    is_all_held_out = photographs.given is not None and TRAIN not in photographs.given
    if request.groups or not (request.predictions or request.model or is_all_held_out):
        return photographs.split()
    return None


def _eligible(
    photographs: Examples, parts: np.ndarray | None, predicted: np.ndarray | None
) -> np.ndarray:
    """The rows that the audit may learn from."""
    is_eligible = np.ones(len(photographs), bool)
    if parts is not None:
        is_eligible = np.isin(parts, (TRAIN, VALIDATION))
        note(f"the {np.sum(parts == TEST):,} test photographs aren't audited, so they stay unseen.")
    if predicted is not None:
        is_eligible &= predicted != NO_PREDICTION
        if not is_eligible.any():
            raise UserError(
                "Only test photographs have predictions, and groups that are guessed from them "
                "would spoil the test. Predict the validation photographs, or leave --groups out."
            )
        if photographs.given is not None and TRAIN in photographs.given[is_eligible]:
            note(
                "some predictions are for training photographs. A model that has seen those hides "
                "its failures there, so leave their predictions empty."
            )
    return np.flatnonzero(is_eligible)


def _check_errors(outcomes: Outcomes) -> None:
    if len(np.unique(outcomes.predicted)) == 1 < len(np.unique(outcomes.labels)):
        raise UserError(
            "Every prediction is the same class, so the errors depend on the class alone, and no "
            "word can describe them. Check the predictions, or add photographs of the rare classes."
        )
    if not auditable_classes(outcomes):
        raise UserError(
            f"There are too few errors to say anything: {outcomes.wrong.sum():,} of "
            f"{len(outcomes.labels):,} predictions are wrong, and a class needs at least {FEWEST} "
            f"wrong and {FEWEST} right ones. Add photographs, above all unusual ones: a shortcut "
            "shows only where it misleads."
        )


def _own_outcomes(labels: np.ndarray, predicted: np.ndarray, classes: int) -> Outcomes:
    return Outcomes(labels, predicted, np.equal.outer(predicted, range(classes)).astype(np.float32))


def _check_can_fit(labels: np.ndarray) -> None:
    second, largest = np.sort(np.bincount(labels, minlength=2))[-2:]
    if largest < 2 * FEWEST or second < 2:
        raise UserError(
            f"There are too few photographs, and so too few errors, to say anything: the two "
            f"largest classes have {largest:,} and {second:,}. An audit needs hundreds."
        )


def _held_out_outcomes(
    backbone: str, pixels: np.ndarray, labels: np.ndarray, classes: int
) -> Outcomes:
    _check_can_fit(labels)
    features = embeddings.resnet_features(backbone, pixels)
    probabilities = held_out_probabilities(features, labels, classes)
    return Outcomes(labels, probabilities.argmax(axis=1), probabilities)


def _describe(
    found: Slice, images: np.ndarray, labels: np.ndarray, vocabulary: Vocabulary
) -> dict[str, Any]:
    having, lacking = (found.inside, found.outside)[:: found.sign]
    is_inside = images @ (found.sign * vocabulary.directions[found.word]) > found.threshold
    is_own = labels == found.label
    return {
        "word": vocabulary.words[found.word],
        "significant": found.significant,
        "accuracy_with": having.correct / having.size,
        "accuracy_without": lacking.correct / lacking.size,
        "fails": "with" if found.sign > 0 else "without",
        "count_with": having.size,
        "count_without": lacking.size,
        "p_value": found.p_value,
        "strength": found.strength,
        "share_of_class": float(is_inside[is_own].mean()),
        "share_of_other_classes": float(is_inside[~is_own].sum() / max(np.sum(~is_own), 1)),
    }


def _describe_classes(outcomes: Outcomes, names: tuple[str, ...]) -> dict[str, dict[str, int]]:
    sizes, errors = (
        np.bincount(labels, minlength=len(names)).tolist()
        for labels in (outcomes.labels, outcomes.labels[outcomes.wrong])
    )
    if left := sorted({*range(len(names))} - {*auditable_classes(outcomes)}):
        listed = ", ".join(f"{names[k][:40]!r} ({errors[k]:,} of {sizes[k]:,})" for k in left[:5])
        note(
            f"{len(left):,} class(es) have too few errors, or too few right predictions, to say "
            f"anything. Each needs {FEWEST} of both. Errors: {listed}{', ...' * (len(left) > 5)}."
        )
    return {name: {"audited": sizes[k], "errors": errors[k]} for k, name in enumerate(names)}


def _describe_groups(
    path: Path, guess: groups.Guess, photographs: Examples, vocabulary: Vocabulary
) -> dict[str, Any]:
    labels, names = photographs.labels.labels, photographs.labels.class_names
    counts = np.bincount(2 * labels + guess.has_word, minlength=2 * len(names))
    return {
        "table": str(path),
        "words": [vocabulary.words[found.word] for found in guess.slices],
        "counts": {
            name: {"with": having, "without": lacking}
            for name, (lacking, having) in zip(names, counts.reshape(-1, 2).tolist(), strict=True)
        },
    }


def _check_request(request: Request) -> None:
    for flag, value, allowed in (
        ("image-size", request.image_size, _SIDES),
        ("seed", request.seed, _SEEDS),
    ):
        if value not in allowed:
            raise UserError(f"--{flag} must be from {allowed[0]} to {allowed[-1]:,}, not {value}.")
    if not (request.weights and request.backbone):
        raise UserError("--weights and --backbone each need a folder, or an id on the hub.")


def _predict(
    request: Request, photographs: Examples, model: OwnModel | None
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray, Outcomes]:
    """All pixels and parts, the rows to audit, and how those were predicted."""
    labels, classes = photographs.labels.labels, len(photographs.labels.class_names)
    predicted = photographs.predictions(request.predictions) if request.predictions else None
    if predicted is None:  # Cheap refusals come first.
        _check_can_fit(labels)
    else:
        given = predicted != NO_PREDICTION
        _check_errors(_own_outcomes(labels[given], predicted[given], classes))
    backbone = request.backbone if predicted is None and not model else None
    embeddings.check_weights(request.weights, backbone, request.image_size)
    pixels, parts = decode(photographs, request.image_size), _parts(request, photographs)
    rows = without_copies(photographs, _eligible(photographs, parts, predicted))
    try:
        if model:
            note("a model hides its failures on photographs that it was trained on. Audit others.")
            outcomes = _own_outcomes(labels[rows], model.classify(photographs, rows), classes)
        elif predicted is None:
            outcomes = _held_out_outcomes(
                request.backbone, _take(pixels, rows), labels[rows], classes
            )
        else:
            outcomes = _own_outcomes(labels[rows], predicted[rows], classes)
        _check_errors(outcomes)
    except UserError as error:
        if photographs.in_several_classes:  # They may be all that is wrong with the data.
            raise UserError(f"{error} {describe_copies(photographs)}") from error
        raise
    return pixels, parts, rows, outcomes


def _take(pixels: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return pixels if len(rows) == len(pixels) else pixels[rows]  # A copy may take gigabytes.


def audit_images(
    request: Request, outputs: tuple[Path, ...] = (), model: OwnModel | None = None
) -> Audit:
    """Finds words for where a model fails. It writes nothing but the cache.

    Args:
        request: the photographs and the settings.
        outputs: files that the caller will write, which are refused if they are photographs.
        model: the one whose errors are studied, if `request` names one.

    Returns:
        The report, and the table of guessed groups if one is asked for and a word is significant.
    """
    _check_request(request)
    folder = request.image_dir and request.image_dir.absolute()
    flags = {"target": request.target, "split": request.split, "images": folder}
    columns = {role: str(name) for role, name in flags.items() if name is not None}
    with collect_notes() as notes, with_flags(_FLAGS):
        words = read_words(request.words)
        photographs = list_photographs(
            request.images, columns, request.predictions, request.image_size
        )
        if existing := [path for path in outputs if path.is_file()]:
            check_outputs(existing, [Path(path) for path in full_paths(photographs)])
        if request.groups:
            groups.check_names(full_paths(photographs))
        pixels, parts, rows, outcomes = _predict(request, photographs, model)
        names = photographs.labels.class_names
        classes = _describe_classes(outcomes, names)
        target = "" if request.images.is_dir() else photographs.roles.target
        vocabulary = embed_vocabulary(request.weights, words, names, target)
    if vocabulary.names_a_class.all():
        raise UserError(f"Every word in {request.words} merely names a class. Add other words.")
    # Groups are guessed for the photographs that aren't audited too.
    embedded = embeddings.embed_images(
        request.weights, pixels if request.groups else _take(pixels, rows)
    )
    images = embedded[rows] if request.groups else embedded
    if not (slices := find_slices(images, outcomes, vocabulary, request.seed)):
        raise UserError("No word tells these photographs apart. Add photographs, or other --words.")

    shortcuts: dict[str, list[dict[str, Any]]] = {name: [] for name in names}
    for rank, found in enumerate(slices):
        entry = _describe(found, images, outcomes.labels, vocabulary)
        shortcuts[names[found.label]].append(entry | {"rank": rank})
    guessed, table = None, None
    if request.groups and parts is not None and slices[0].significant:
        guess = groups.guess_attribute(
            slices, embedded, photographs.labels.labels, rows, vocabulary
        )
        guessed = _describe_groups(request.groups, guess, photographs, vocabulary)
        table = groups.groups_table(photographs, parts, guessed["words"][0], guess.has_word)
    figures = {
        "format_version": FORMAT_VERSION,
        "images": request.images.resolve().name,
        "predictions": request.predictions,
        "weights": request.weights,
        "model": request.model and without_folders(request.model),
        "backbone": None if request.predictions or request.model else request.backbone,
        "image_size": request.image_size,
        "seed": request.seed,
        "words": len(words),
        "class_words": [words[word] for word in np.flatnonzero(vocabulary.names_a_class)],
        "photographs": len(pixels),
        "audited": len(rows),
        "accuracy": float(np.mean(~outcomes.wrong)),
        "classes": classes,
        "in_several_classes": [
            photographs.inputs[own].tolist() for own in photographs.in_several_classes
        ],
        "notes": notes,
        "shortcuts": shortcuts,
        "groups": guessed,
    }
    album = Album(pixels, rows, images, outcomes, vocabulary.directions)
    by_name = {(names[found.label], words[found.word]): found for found in slices}

    def sheet(name: str, word: str, caption: str) -> Plot:
        return album.sheet(by_name[name, word], caption)

    pictures = None if request.no_examples else sheet
    return Audit(image_report(figures, _next_command(request, model), pictures), table)
