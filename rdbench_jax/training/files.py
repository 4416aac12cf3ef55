"""Writes that a kill cannot leave half done."""

from pathlib import Path


def write_atomically(path: Path, text: str) -> None:
    draft = path.with_name(f".{path.name}.tmp")
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)
