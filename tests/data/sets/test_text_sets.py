"""MultiNLI and CivilComments."""

import itertools
import json

import numpy as np
import pytest

from rdbench_jax.data.text.multinli_files import read_pairs
from rdbench_jax.errors import UserError
from tests.data.fakes import civilcomments, multinli
from tests.data.fakes._texts import spell, write_model
from tests.data.loading import assert_same_examples, load
from tests.fake_tfds import write_tfds

NLI, CIVIL = "multinli_did:scale=small", "civilcomments_did:scale=small,bias=natural"
METADATA = "multinli/metadata_random.csv"


@pytest.fixture
def nli(tmp_path):
    return multinli.write(tmp_path) | {"data.dir": str(tmp_path)}


@pytest.fixture
def civil(tmp_path):
    return civilcomments.write(tmp_path) | {"data.dir": str(tmp_path)}


def write_glue(root):
    (root / "multinli/glue_data/MNLI").mkdir(parents=True)
    for name, lines in multinli.LINES.items():
        (root / f"multinli/multinli_1.0_{name}.jsonl").unlink()
        rows = [("index", "sentence1", "sentence2", "gold_label")]
        rows += [(str(line), *multinli.record(line).values()) for line in lines]
        text = "".join("\t".join(row) + "\n" for row in rows if row[-1] != "-")
        (root / f"multinli/glue_data/MNLI/{name}.tsv").write_text(text)


def write_nli_tfds(root):
    splits = {
        name.replace("dev", "validation"): [
            (key, dict(zip(("premise", "hypothesis", "label"), record.values(), strict=True)))
            for key, record in enumerate(map(multinli.record, lines), 1)
            if record["gold_label"] != "-"
        ]
        for name, lines in multinli.LINES.items()
    }
    write_tfds(root, "multi_nli", splits)


def test_multinli_follows_the_metadata(nli):
    dataset = load(NLI, nli)
    lines = [
        line
        for line in itertools.chain(*multinli.LINES.values())
        if multinli.part(line) == 2 and multinli.record(line)["gold_label"] != "-"
    ]
    records = list(map(multinli.record, lines))
    assert [dataset.class_names[y] for y in dataset.test.labels] == [
        record["gold_label"] for record in records
    ]
    assert dataset.test.attributes.tolist() == ["never" in r["sentence2"] for r in records]
    pairs = [(record["sentence1"], record["sentence2"]) for record in records]
    np.testing.assert_equal(dataset.encode(pairs), dataset.test.inputs)
    with pytest.raises(UserError, match="pairs of strings"):
        dataset.encode(["one", "two"])


def test_every_route_to_multinli_gives_the_same_examples(nli, tmp_path):
    def with_and_without_metadata(**fields):
        described = load(NLI, nli, **fields)
        (tmp_path / METADATA).rename(tmp_path / "away")
        bare = load(NLI, nli, **fields)
        (tmp_path / "away").rename(tmp_path / METADATA)
        return described, bare

    publishers = with_and_without_metadata()
    write_glue(tmp_path)
    write_nli_tfds(tmp_path)
    for source in ("files", "tfds"):
        for one, other in zip(publishers, with_and_without_metadata(source=source), strict=True):
            assert_same_examples(one, other)


def test_without_metadata_no_premise_is_in_two_splits(nli, tmp_path):
    (tmp_path / METADATA).unlink()
    dataset = load(NLI, nli)
    premises = [
        {tuple(row[(row[:, 1] == 0) & (row[:, 2] >= 0), 0]) for row in split.inputs["text"]}
        for split in dataset.splits().values()
    ]
    assert sum(map(len, premises)) == len(set.union(*premises))
    assert "split by premise" in dataset.task


def test_negation_is_one_of_four_whole_words_in_the_hypothesis(tmp_path):
    negated = ["No.", "It is NOTHING, really", '"Never"', "nobody came"]
    plain = ["not at all", "a nobleman knows", "no-one", "n/a"]
    rows = [
        {"premise": f"never {spell(row)}", "hypothesis": text, "label": label}
        for row in range(10)
        for label, texts in (("contradiction", negated), ("neutral", plain))
        for text in texts
    ]
    (tmp_path / "multinli").mkdir()
    (tmp_path / "multinli/mnli_dev.jsonl").write_text("\n".join(map(json.dumps, rows)))
    dataset = load(NLI, write_model(tmp_path), dir=tmp_path)
    counts = sum(map(dataset.counts, dataset.splits().values()))
    assert counts.tolist() == [[0, 40], [0, 0], [40, 0]]


@pytest.mark.parametrize(
    ("change", "cause"),
    [(lambda rows: rows[1:], "207 rows for 206 pairs"), (reversed, "labels differ")],
)
def test_metadata_of_other_pairs_is_refused(nli, tmp_path, change, cause):
    path = tmp_path / multinli.ESSENTIAL
    path.write_text("\n".join(change(path.read_text().splitlines())))
    with pytest.raises(UserError, match=cause):
        load(NLI, nli)


def test_a_missing_or_cut_file_of_multinli_is_named(nli, tmp_path):
    path = tmp_path / "multinli/multinli_1.0_dev_matched.jsonl"
    path.write_text(path.read_text()[:-20])
    with pytest.raises(UserError, match=r"dev_matched\.jsonl, line 30 "):
        load(NLI, nli)
    path.unlink()
    with pytest.raises(UserError, match=r"there is no .*dev_matched\.jsonl"):
        load(NLI, nli)


def test_glues_sentences_stay_as_written(tmp_path):
    text = '\ufeffsentence1\tsentence2\tgold_label\r\n"Well, \u2028\tNA\tneutral\r\n\r\n'
    (tmp_path / "train.tsv").write_bytes(text.encode())
    assert read_pairs(tmp_path / "train.tsv") == [('"Well, \u2028', "NA", 2)]


def test_civilcomments_has_sixteen_overlapping_groups_and_four_for_training(civil):
    dataset = load(CIVIL, civil)
    assert dataset.identity_names == civilcomments.IDENTITIES
    assert dataset.train_counts.tolist() == [[48, 48], [48, 48]]
    test = dataset.test
    assert [test.identities[test.labels == y].sum(axis=0).tolist() for y in (0, 1)] == [[4] * 8] * 2
    np.testing.assert_equal(test.identities.sum(axis=1), 2 * test.attributes)


def test_training_may_see_one_identity_or_any_of_jigsaws_and_is_scored_alike(civil, tmp_path):
    frame = civilcomments.comments().assign(identity_any=lambda rows: rows.index % 4 > 0)
    frame.astype({"identity_any": int}).to_csv(tmp_path / civilcomments.ESSENTIAL)
    usual, black, every = (load(CIVIL, civil, identity=i) for i in ("any", "black", "any_of_24"))
    assert black.attribute_names == ("not black", "black")
    np.testing.assert_equal(black.train.attributes, 1 * (frame["black"][:192].to_numpy() == 0.5))
    np.testing.assert_equal(every.train.attributes, np.tile([0, 1, 1, 1], 48))
    for dataset in (black, every):
        np.testing.assert_equal(dataset.test.identities, usual.test.identities)


def test_the_gender_subset_keeps_its_split_and_refuses_an_identity_that_it_lacks(civil, tmp_path):
    (tmp_path / civilcomments.ESSENTIAL).unlink()
    frame = civilcomments.comments().rename(
        columns={"comment_text": "comment", "toxicity": "target"}
    )
    frame.to_csv(tmp_path / "civilcomments/jigsaw_gender_subset.csv")
    female = load(CIVIL, civil, identity="female")
    np.testing.assert_equal(female.test.inputs, load(CIVIL, civil).test.inputs)
    for identity in ("black", "any_of_24"):
        with pytest.raises(UserError, match="scores only male and female"):
            load(CIVIL, civil, identity=identity)


def test_a_comment_keeps_its_commas_quotes_and_line_breaks(civil, tmp_path):
    frame = civilcomments.comments()
    frame.loc[[300, 301, 302], "comment_text"] = ["NA", "null", ""]
    frame.to_csv(tmp_path / civilcomments.ESSENTIAL)
    dataset = load(CIVIL, civil)
    np.testing.assert_equal(dataset.encode(list(frame["comment_text"][256:])), dataset.test.inputs)


def test_both_routes_to_civilcomments_give_the_same_examples(civil, tmp_path):
    frame = civilcomments.comments().replace({"split": {"val": "validation"}})
    frame["latino"] = 1.0 * (frame.index % 4 == 1)
    jigsaws = {"comment_text": "text", "LGBTQ": "transgender", "other_religions": "hindu"}
    splits = {
        name: [(row["id"], row) for row in rows.drop(columns="split").to_dict("records")]
        for name, rows in frame.rename(columns=jigsaws).groupby("split")
    }
    write_tfds(tmp_path, "civil_comments/CivilCommentsIdentities", splits)
    from_tfds = load(CIVIL, civil, source="tfds")
    assert_same_examples(from_tfds, load(CIVIL, civil))
    assert "Jigsaw's split" in from_tfds.task
    every = load(CIVIL, civil, source="tfds", identity="any_of_24")
    np.testing.assert_equal(every.train.attributes, np.tile([0, 1, 1, 1], 48))


def test_a_comment_without_toxicity_is_refused(civil, tmp_path):
    frame = civilcomments.comments()
    frame.loc[4, "toxicity"] = None
    frame.to_csv(tmp_path / civilcomments.ESSENTIAL)
    with pytest.raises(UserError, match="row 5 lacks its toxicity"):
        load(CIVIL, civil)


def test_a_cap_samples_each_split_and_spares_the_groups_that_a_bias_needs(civil, tmp_path):
    frame = civilcomments.comments()
    frame.loc[20:191, "toxicity"] = 0  # leaves five training examples in each toxic group
    frame.to_csv(tmp_path / civilcomments.ESSENTIAL)
    dataset = load(CIVIL, civil, max_train=20, max_validation=10, max_test=0)
    assert [len(split) for split in dataset.splits().values()] == [20, 10, 64]
    assert "94 used" in dataset.task
    assert dataset.train_counts[1].sum() < 5
    unbiased = load("civilcomments_did:scale=small,bias=unbiased", civil, max_train=20)
    assert unbiased.train_counts.tolist() == [[5, 5], [5, 5]]


def test_a_model_for_images_is_refused():
    with pytest.raises(UserError, match=r"--config\.model to bert or distilbert"):
        load(f"{NLI},model=resnet18")


def test_the_real_parts_load_whole(real_data, tmp_path):
    whole = {"max_train": 0, "max_validation": 0, "max_test": 0}
    model = write_model(tmp_path)
    pairs = load(NLI, model, dir=real_data("multinli"), **whole)
    assert sum(map(len, pairs.splits().values())) == 10_232
    assert pairs.bias_targets.tolist() == [-1, pairs.class_names.index("contradiction")]
    comments = load(CIVIL, model, dir=real_data("civilcomments"), **whole)
    assert sum(map(len, comments.splits().values())) == 3000
    assert comments.identity_names == ("male", "female")
