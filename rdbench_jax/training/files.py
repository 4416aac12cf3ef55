"""Writing to a local folder or a bucket, so that a kill leaves nothing half done."""

from etils import epath


def is_remote(path: epath.Path) -> bool:
    return "://" in str(path)


def write_atomically(path: epath.Path, text: str) -> None:
    if is_remote(path):
        # An object appears only when its upload is complete.
        path.write_text(text)
        return
    draft = path.with_name(f".{path.name}.tmp")
    draft.write_text(text)
    draft.replace(path)
