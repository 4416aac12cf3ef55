"""Reads the small text files in which publishers list their examples."""

from pathlib import Path

from rdbench_jax.errors import UserError


def numbered_lines(path: Path) -> list[tuple[int, str]]:
    """Each line with its number, from 1."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(
            f"{path} is not UTF-8 text. Save it as UTF-8, or download it again."
        ) from error
    return list(enumerate(text.splitlines(), start=1))
