import itertools

from tests.data.fakes._photos import write_photo

CONFIG = "urbancars_bfr"
TRAIN = "urbancars/bg-0.95_co_occur_obj-0.95/train"
HELD_OUT = "urbancars/bg-0.5_co_occur_obj-0.5"
ESSENTIAL = f"{HELD_OUT}/val/obj-urban_bg-country_co_occur_obj-urban/000.jpg"


def _write_split(folder, size, seed=0):
    """`size` maps whether the background and the object agree with the car to a group's size."""
    for car, background, companion in itertools.product(("urban", "country"), repeat=3):
        group = folder / f"obj-{car}_bg-{background}_co_occur_obj-{companion}"
        for index in range(size(background == car, companion == car)):
            write_photo(group / f"{index:03}.jpg", seed)
        write_photo(group / "000_mask.png")


def write(root):
    _write_split(root / TRAIN, lambda background, companion: 1 + 4 * background + 2 * companion)
    _write_split(root / HELD_OUT / "val", lambda *agreements: 1)
    _write_split(root / HELD_OUT / "test", lambda *agreements: 2)
    return {"data.image_size": 8}


def change_test(root):
    _write_split(root / HELD_OUT / "test", lambda *agreements: 2, seed=1)
