"""What is known of `--config=NAME:OPTIONS` before any config is loaded."""

from pathlib import Path

from rdbench_jax.errors import UserError

# The options. A recipe depends on them, so they are settled before it is built.
STRUCTURE = ("method", "bias", "model", "scale")


def shipped_configs() -> dict[str, Path]:
    package = Path(__file__).resolve().parents[1]
    # An installed package holds the folder; a checkout has it at the top level.
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("[!_]*.py"))}


def locate(name: str) -> Path:
    shipped = shipped_configs()
    path = shipped.get(name.lower(), Path(name).expanduser())
    if not path.is_file():
        raise UserError(
            f"There is no config {name!r}. Give a Python file, or one of: {', '.join(shipped)}."
        )
    return path
