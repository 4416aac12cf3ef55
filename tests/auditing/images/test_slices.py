import numpy as np
import pytest
import scipy.stats

from rdbench_jax.auditing.images.embeddings import unit_length
from rdbench_jax.auditing.images.groups import guess_attribute
from rdbench_jax.auditing.images.held_out import held_out_probabilities
from rdbench_jax.auditing.images.slices import Outcomes, find_slices
from rdbench_jax.auditing.images.vocabulary import DEFAULT_WORDS, Vocabulary, read_words

WIDTH, WORDS = 48, 300


def world(seed, count=600, classes=2):
    """Noise, and words of which the first three lie along the first three axes."""
    rng = np.random.default_rng(seed)
    directions = unit_length(rng.normal(size=(WORDS, WIDTH)).astype(np.float32))
    directions[:3] = np.eye(3, WIDTH)
    names = np.zeros((classes, WIDTH), np.float32)
    vocabulary = Vocabulary([], directions, np.zeros(WORDS, bool), names)
    images = rng.normal(size=(count, WIDTH)).astype(np.float32)
    return rng, images, np.arange(count) % classes, vocabulary


def outcomes(labels, wrong):
    classes = labels.max() + 1
    predicted = (labels + wrong) % classes
    return Outcomes(labels, predicted, np.eye(classes)[predicted])


def of_class(slices, label):
    return [found for found in slices if found.label == label]


def test_a_shortcut_is_named_with_its_sign_in_each_class_and_measured_on_half():
    _, images, labels, vocabulary = world(0)
    wrong = np.arange(600) < 80
    images[:, 0] += 8 * (wrong == labels)
    slices = find_slices(images, outcomes(labels, wrong), vocabulary)
    for label, sign in ((0, -1), (1, 1)):
        first = of_class(slices, label)[0]
        assert (first.word, first.sign, first.significant) == (0, sign, True)
        assert first.inside.size + first.outside.size == 150
        assert first.inside.correct + first.outside.correct == 130
        assert first.inside.correct / first.inside.size < 0.4
    assert slices == find_slices(images, outcomes(labels, wrong), vocabulary)
    assert slices != find_slices(images, outcomes(labels, wrong), vocabulary, seed=1)


def test_a_slice_that_is_hard_in_every_class_is_found_and_one_without_errors_is_left():
    rng, images, labels, vocabulary = world(1, 900, classes=3)
    is_hard = rng.random(900) < 0.15
    images[:, 1] += 6 * is_hard
    slices = find_slices(images, outcomes(labels, is_hard & (labels < 2)), vocabulary)
    assert {(s.label, s.word, s.sign, s.significant) for s in slices[:2]} == {
        (0, 1, 1, True),
        (1, 1, 1, True),
    }
    assert not of_class(slices, 2)


def test_synonyms_and_names_of_classes_leave_room_for_a_second_finding():
    rng, images, labels, vocabulary = world(2, 1000)
    vocabulary.directions[10:30] = unit_length(vocabulary.directions[10:30] + 4 * np.eye(1, WIDTH))
    vocabulary.names_a_class[2] = True
    causes = rng.random((1000, 3)) < 0.08
    images[:, :3] += causes * [9, 7, 12]
    slices = find_slices(images, outcomes(labels, causes.any(axis=1)), vocabulary)
    words = [found.word for found in of_class(slices, 0)]
    assert sum(word in (0, *range(10, 30)) for word in words) == 1
    assert 1 in words[:5]
    assert 2 not in words


def test_doubt_about_a_class_that_is_hard_to_see_names_nothing_like_it():
    _, images, labels, vocabulary = world(3, 2000)
    vocabulary.classes[:] = np.eye(1, WIDTH, 47)
    vocabulary.directions[5] = unit_length(np.eye(WIDTH)[47] + np.eye(WIDTH)[46])
    wrong = images[:, 47] - 0.5 * images[:, 0] < -1
    assert find_slices(images, outcomes(labels, wrong), vocabulary)[0].word == 0


def test_a_mark_that_its_word_sees_faintly_comes_before_what_is_merely_hard():
    rng, images, labels, vocabulary = world(6, 2000)
    # Word 0 is the only one to see the mark, on axis 47. Twenty see the hard axis, 1.
    vocabulary.directions[:, 47] = 0
    vocabulary.directions[0, 47] = 0.08
    vocabulary.directions[10:30, 1] = 0.7
    vocabulary.directions[:] = unit_length(vocabulary.directions)
    is_marked = rng.random(2000) < 0.1
    images[:, 47] += 10 * is_marked
    wrong = (is_marked & (rng.random(2000) < 0.6)) | (images[:, 1] > 1.9)
    images[:, 1] *= 3
    first, *others = of_class(find_slices(images, outcomes(labels, wrong), vocabulary), 0)
    assert (first.word, first.sign, first.significant) == (0, 1, True)
    assert {found.word for found in others[:3]} & {1, *range(10, 30)}


def test_the_measuring_halfs_errors_choose_no_word_sign_or_threshold(monkeypatch):
    rng, images, labels, vocabulary = world(7)
    chooses, is_marked = np.arange(600) < 300, rng.random(600) < 0.15
    monkeypatch.setattr("rdbench_jax.auditing.images.slices.random_share", lambda *_: chooses)
    images[:, 0] += 6 * is_marked
    chosen = [
        {found[:4] for found in find_slices(images, outcomes(labels, wrong), vocabulary)}
        for wrong in (is_marked, np.where(chooses, is_marked, images[:, 1] > 0))
    ]
    assert chosen[0] == chosen[1]


def test_evidence_that_is_spread_over_related_words_and_both_classes_is_a_finding():
    found = 0
    for seed in range(10):
        rng, images, labels, vocabulary = world(seed, 800)
        vocabulary.directions[3:13] = unit_length(vocabulary.directions[3:13] + np.eye(1, WIDTH))
        is_rare = rng.random(800) < 0.05
        images[:, 0] += 2.5 * (is_rare == labels)
        wrong = rng.random(800) < np.where(is_rare, 0.3, 0.03)
        first = find_slices(images, outcomes(labels, wrong), vocabulary)[0]
        found += first.significant and first.word in (0, *range(3, 13))
    assert found >= 8


@pytest.mark.slow
@pytest.mark.parametrize("knows_doubt", [False, True])
def test_random_errors_give_a_finding_in_at_most_one_audit_in_twenty(knows_doubt):
    rng, images, labels, vocabulary = world(4, 400)
    audits, least = 60, []
    for _ in range(audits):
        second = scipy.stats.norm.cdf(rng.normal(2 * labels - 1))
        doubtful = Outcomes(labels, np.int64(second > 0.5), np.stack([1 - second, second], 1))
        given = doubtful if knows_doubt else outcomes(labels, doubtful.wrong)
        least.append(min(found.p_value for found in find_slices(images, given, vocabulary)))
    for level in (0.05, 0.2, 0.5):
        assert np.sum(np.array(least) <= level) <= scipy.stats.binom.ppf(0.9, audits, level)
    assert min(least) < 0.2


@pytest.mark.parametrize("rare", [0.05, 0.3])
def test_the_guessed_attribute_follows_the_data_whatever_the_rare_share(rare):
    rng, images, labels, vocabulary = world(5, 1000)
    is_rare = rng.random(1000) < rare
    has_it = is_rare == labels
    images[:, 0] += 8 * has_it
    slices = find_slices(images, outcomes(labels, is_rare), vocabulary)
    guess = guess_attribute(slices, images, labels, np.arange(800), vocabulary)
    assert guess.slices[0].word == 0
    assert np.mean(guess.has_word == has_it) > 0.99


def test_held_out_predictions_learn_a_signal_and_cannot_memorise():
    rng = np.random.default_rng(0)
    features, labels = np.float32(rng.normal(size=(200, 300))), np.arange(200) % 2
    assert np.mean(held_out_probabilities(features, labels, 2).argmax(axis=1) == labels) < 0.6
    features[:, :30] += labels[:, None]
    assert np.mean(held_out_probabilities(features, labels, 2).argmax(axis=1) == labels) > 0.9


def test_the_default_vocabulary_has_over_a_thousand_distinct_words():
    assert len(read_words(DEFAULT_WORDS)) == 1107
