"""Writing a file so that a full disk or a kill leaves the old one whole.

A writer holds a lock on its draft. So a draft without one is a killed writer's, and the next writer deletes it.
"""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from c2jax.errors import Error
from c2jax.io.locks import lock

_DRAFTS = f".c2jax-{'[0-9a-f]' * 16}.tmp"


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` once the block ends well. A symbolic link is followed."""
    if path.exists() and not path.is_file():
        raise Error(f"{path} is a folder or a device. Name a file to write.")
    target = path.resolve()
    with _blaming(path), _draft(target.parent) as draft:
        with draft.open("r+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A hidden folder that goes when the block ends. An empty draft beside it holds its lock."""
    with _blaming(parent), _draft(parent) as draft:
        _folder_of(draft).mkdir(mode=0o700)
        yield _folder_of(draft)


def sweep(folder: Path) -> None:
    """Delete the drafts that killed writers left in a folder."""
    for draft in folder.glob(_DRAFTS):
        with suppress(OSError):  # it has just moved into place, or is another user's
            if draft.is_file():
                with draft.open("rb") as file:
                    if lock(file, shared=True, wait=False):
                        _discard(draft)


@contextmanager
def _draft(folder: Path) -> Iterator[Path]:
    sweep(folder)
    while True:
        draft = folder / f".c2jax-{secrets.token_hex(8)}.tmp"
        try:
            with draft.open("xb") as holder:
                if not lock(holder):
                    holder.close()  # Windows cannot rename an open file
                if draft.exists():  # or another writer swept it before it was locked
                    yield draft
                    return
        finally:
            _discard(draft)


def _folder_of(draft: Path) -> Path:
    return draft.with_suffix(".d")


def _discard(draft: Path) -> None:
    shutil.rmtree(_folder_of(draft), ignore_errors=True)
    draft.unlink(missing_ok=True)


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    """An error names the path that the user knows, not the draft."""
    try:
        yield
    except OSError as error:
        if error.errno and (error.filename is None or Path(str(error.filename)).match(_DRAFTS)):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
