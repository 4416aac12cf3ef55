"""Writing to a local folder or a bucket, so that a kill leaves nothing half done."""

import logging

from etils import epath

from rdbench_jax.errors import UserError


def is_remote(path: epath.Path) -> bool:
    return "://" in str(path)


def open_bucket(path: epath.Path) -> None:
    """Checks that `path` is in a bucket that can be read, and makes later reads of it fresh."""
    scheme, _, rest = str(path).partition("://")
    bucket = rest.partition("/")[0]
    if scheme != "gs" or not bucket:
        raise UserError(f"--workdir takes a local folder or gs://BUCKET/FOLDER, not {path}.")
    # gcsfs logs a traceback for each refusal that it raises.
    logger = logging.getLogger("gcsfs")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        # epath has no public way to its gcsfs. Where TensorFlow is installed, it uses that instead.
        if hasattr(backend := path._backend, "fs"):
            filesystem = backend.fs(path)
            # Listings are kept for ever, and would hide what other writers have done since.
            filesystem.dircache.use_listings_cache = False
            filesystem.invalidate_cache()
            # A listing needs no right to the bucket's settings. The prefix keeps it short.
            filesystem.ls(bucket, prefix="config.json")
    except ImportError as error:
        raise UserError(f"{path} needs the package gcsfs. Run: pip install gcsfs") from error
    except FileNotFoundError as error:
        raise UserError(
            f"The bucket gs://{bucket} doesn't exist. Create it, or choose another --workdir."
        ) from error
    except Exception as error:  # gcsfs, aiohttp and google-auth have no common error type.
        cause = " ".join(str(error).split())[:300]
        raise UserError(
            f"The bucket gs://{bucket} can't be read ({cause}). Check the network and your access "
            "to it. To sign in, run: gcloud auth application-default login"
        ) from error
    finally:
        logger.setLevel(level)


def copy_tree(source: epath.Path, target: epath.Path) -> None:
    """Copies a file or a folder, if it exists."""
    if source.is_dir():
        for child in source.iterdir():
            copy_tree(child, target / child.name)
    elif source.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        source.copy(target, overwrite=True)


def write_atomically(path: epath.Path, content: str | bytes) -> None:
    data = content.encode() if isinstance(content, str) else content
    if is_remote(path):
        # An object appears only when its upload is complete.
        path.write_bytes(data)
        return
    draft = path.with_name(f".{path.name}.tmp")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
