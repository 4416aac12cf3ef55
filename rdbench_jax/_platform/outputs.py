"""A command's files: checked before the work, then written whole or not at all."""

import os
import re
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from rdbench_jax._platform.locks import LOCK_NAME
from rdbench_jax.errors import UserError

_FILES_OF_A_RUN = (
    "config.json",
    "results.json",
    "members.json",
    "stress.json",
    "failure.json",
    "selected.safetensors",
)


def _is_stream(path: Path) -> bool:
    """Such as /dev/stdout or a pipe, which must be written to and not replaced."""
    return path == Path("/dev/stdout") or (path.exists() and not path.is_file())


def _is_same(first: Path, second: Path) -> bool:
    both_exist = first.exists() and second.exists()
    return first.samefile(second) if both_exist else first.resolve() == second.resolve()


def check_outputs(outputs: Sequence[Path], inputs: Sequence[Path]) -> None:
    for index, path in enumerate(outputs):
        if re.match(r"\w\w+:/", str(path)):
            raise UserError(f"Outputs are written to local files, and {path} is none.")
        # An input that is a folder stands for the files in it.
        places = [path, *path.resolve().parents] if path.is_file() else [path]
        if any(_is_same(place, source) for source in inputs for place in places):
            raise UserError(f"{path} is an input, and would be overwritten. Choose another name.")
        if any(_is_same(path, other) for other in outputs[:index]):
            raise UserError(f"Two outputs are both {path}. Give each its own name.")
        if path.name in _FILES_OF_A_RUN and path.with_name(LOCK_NAME).exists():
            raise UserError(f"{path} is a run's own file. Choose another name.")
        if path.is_dir():
            raise UserError(f"{path} is a folder. Give the name of a file to write.")
        if path.exists() and not os.access(path, os.W_OK):
            raise UserError(f"{path} is read-only. Choose another name.")
        if _is_stream(path):
            continue
        folder = next(parent for parent in path.resolve().parents if parent.exists())
        try:
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise UserError(
                f"{path} can't be written ({folder}: {error.strerror}). Choose another place."
            ) from error


def write_outputs(contents: Mapping[Path, bytes | Iterable[bytes]]) -> None:
    """No file is replaced until all have been written in full. A content may come in pieces."""
    drafts: dict[Path, Path] = {}
    try:
        for index, (path, content) in enumerate(contents.items()):
            pieces = [content] if isinstance(content, bytes) else content
            if _is_stream(path):
                with path.open("ab") as stream:
                    stream.writelines(pieces)
                continue
            final = path.resolve()
            final.parent.mkdir(parents=True, exist_ok=True)
            drafts[final] = final.with_name(f".draft-{os.getpid()}-{index}.tmp")
            with drafts[final].open("wb") as file:
                file.writelines(pieces)
            if final.exists():
                drafts[final].chmod(final.stat().st_mode)
        for final, draft in drafts.items():
            draft.replace(final)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise UserError(
            f"{path} couldn't be written ({error.strerror}), and no file was changed. Check the "
            "disk, or choose another place."
        ) from error
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)
