from tests.data.fakes._photos import write_photo

CONFIG = "waterbirds_did"
FOLDER = "waterbirds/waterbird_complete95_forest2water2"
ESSENTIAL = f"{FOLDER}/metadata.csv"
COUNTS = [[[9, 3], [2, 6]], [[2, 2], [1, 1]], [[3, 3], [2, 2]]]
ROWS = [
    (f"00{y}.Bird/Bird_{split}{place}_{index}.jpg", y, split, place)
    for y in (1, 0)
    for split in (2, 0, 1)
    for place in (0, 1)
    for index in range(COUNTS[split][y][place])
]


def write(root):
    lines = ["img_id,img_filename,y,split,place,place_filename"]
    for number, (name, y, split, place) in enumerate(ROWS, start=1):
        write_photo(root / FOLDER / name)
        lines.append(f"{number},{name},{y},{split},{place},/o/ocean/{number:08}.jpg")
    (root / ESSENTIAL).write_text("\n".join(lines) + "\n")
    return {"data.image_size": 8, "did.patch_size": 4}


def change_test(root):
    for name, _, split, _ in ROWS:
        if split == 2:
            write_photo(root / FOLDER / name, seed=1)
