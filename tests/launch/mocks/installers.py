"""A worker's `python3 -m pip` and `uv`. They fetch nothing: the new Python is the tests' own."""

import json
import os
import sys
from pathlib import Path

ROOT = Path(os.environ["MOCK_ROOT"])


def link(path, target):
    path.parent.mkdir(parents=True)
    path.symlink_to(ROOT / "hidden" / target)


def main(program, *argv):
    with (Path.home() / "installs").open("a") as installs:
        installs.write(json.dumps([program, *argv]) + "\n")
    if program == "python3":
        assert argv[:3] == ("-m", "pip", "install")
        link(Path(argv[argv.index("--target") + 1], "bin/uv"), "uv")
    elif argv[0] == "venv":
        link(Path(argv[-1], "bin/python"), "python")
    else:
        assert argv[:2] == ("pip", "install")
        assert Path(argv[argv.index("--python") + 1]).exists()
        assert Path(argv[argv.index("--editable") + 1], "setup.py").exists()


if __name__ == "__main__":
    main(*sys.argv[1:])
