"""Invented pairs in the publisher's JSON Lines, with metadata in GroupDRO's form."""

import json

from tests.data.fakes._texts import spell, write_model

CONFIG = "multinli_did"
MODEL = "bert"
ESSENTIAL = "multinli/multinli_1.0_train.jsonl"

CLASSES = ("contradiction", "entailment", "neutral")
# Each file's pairs, by their line in the three files joined. The real dev files have 10,000.
LINES = {"train": range(150), "dev_matched": range(150, 180), "dev_mismatched": range(10150, 10180)}
_UNLABELLED = (151, 10150, 10160)


def part(line):
    return (0, 0, 0, 1, 2)[line // 6 % 5]


def record(line, changed=False):
    opening = "changed" if changed and part(line) == 2 else '"'
    return {
        "sentence1": f"{opening} {spell(line // 3)}",
        "sentence2": f"{spell(line)}{', never.' * (line % 2)}",
        "gold_label": "-" if line in _UNLABELLED else CLASSES[line % 3],
    }


def _write_pairs(root, changed):
    for name, lines in LINES.items():
        text = "".join(f"{json.dumps(record(line, changed))}\n" for line in lines)
        (root / f"multinli/multinli_1.0_{name}.jsonl").write_text(text)


def write(root):
    (root / "multinli").mkdir()
    _write_pairs(root, changed=False)
    labelled = [line for lines in LINES.values() for line in lines if line not in _UNLABELLED]
    rows = [f"{line},{line % 3},{line % 2},{part(line)}\n" for line in labelled]
    header = ",gold_label,sentence2_has_negation,split\n"
    (root / "multinli/metadata_random.csv").write_text("".join([header, *rows]))
    return write_model(root)


def change_test(root):
    _write_pairs(root, changed=True)
