import json

from tests.data.fakes._photos import write_photo

CONFIG = "nico_did"
FOLDER = "nico/multi_classification"
ESSENTIAL = "nico/label_file/Context_name2label.json"
ANIMALS = {"sheep": 0, "dog": 7}
# Seven published training contexts, in the order of the tail, and one that training never sees.
CONTEXTS = {
    "sheep": "eating on_road walking on_snow on_grass lying in_forest at_sunset",
    "dog": "on_grass in_water in_cage eating on_beach lying running in_street",
}
NUMBERS = {name: n for n, name in enumerate(dict.fromkeys(" ".join(CONTEXTS.values()).split()))}


def write_split(root, split, size, seed=0):
    for animal, label in ANIMALS.items():
        for context in CONTEXTS[animal].split():
            for index in range(size):
                write_photo(root / FOLDER / split / f"{label}_{NUMBERS[context]}_{index}.jpg", seed)


def write(root):
    for split, size in (("train", 4), ("val", 1), ("test", 1)):
        write_split(root, split, size)
    (root / "nico/label_file").mkdir()
    (root / "nico/label_file/Animal_name2label.json").write_text(json.dumps(ANIMALS))
    (root / ESSENTIAL).write_text(json.dumps(NUMBERS))
    return {"data.image_size": 8, "did.patch_size": 4}


def change_test(root):
    write_split(root, "test", 1, seed=1)
