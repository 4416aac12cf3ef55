import numpy as np

from rdbench_jax.data.splitting import shuffled_ranks
from tests.data.fakes._photos import write_photo

CONFIG = "dogs_cats_bfr"
ESSENTIAL = "dogs_and_cats/list_dark.txt"
# As in the real set, cats lean to dark and dogs to bright.
NUMBERS = {
    ("cat", "bright"): range(8),
    ("cat", "dark"): range(8, 30),
    ("dog", "bright"): range(25),
    ("dog", "dark"): range(25, 34),
}
GROUPS = {
    f"{animal}.{number}.jpg": group
    for group, ((animal, _), numbers) in enumerate(NUMBERS.items())
    for number in numbers
}
UNLISTED = "cat.99.jpg"


def write(root):
    folder = root / "dogs_and_cats"
    for name in (*GROUPS, UNLISTED):
        write_photo(folder / "train" / name)
    for index, colour in enumerate(("bright", "dark")):
        lines = [f"{name}\n" for name, group in GROUPS.items() if group % 2 == index]
        (folder / f"list_{colour}.txt").write_text("".join(lines))
    return {"data.image_size": 8, "data.test_per_group": 2, "data.validation_per_group": 1}


def change_test(root):
    names = sorted(GROUPS)
    ranks = shuffled_ranks(np.array([GROUPS[name] for name in names]))
    for name in np.array(names)[ranks < 2]:
        write_photo(root / "dogs_and_cats/train" / name, seed=1)
