from tests.data.fakes._photos import write_photo

CONFIG = "bar_did"
ESSENTIAL = "bar/test/pole vaulting_5.jpg"
ACTIONS = ("climbing", "diving", "fishing", "pole vaulting", "racing", "throwing")


def _write_split(folder, numbers, seed=0):
    for action in ACTIONS:
        for number in numbers:
            write_photo(folder / f"{action}_{number}.jpg", seed)


def write(root):
    _write_split(root / "bar/train", range(4))
    _write_split(root / "bar/test", range(4, 6))
    return {"data.image_size": 8, "did.patch_size": 4}


def change_test(root):
    _write_split(root / "bar/test", range(4, 6), seed=1)
