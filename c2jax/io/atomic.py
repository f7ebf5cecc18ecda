"""Writing a file so that a full disk or a kill leaves the old one whole.

A writer locks its temporary file. So an unlocked one is a killed writer's, and the next writer deletes it.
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

_TEMPORARIES = f".c2jax-{'[0-9a-f]' * 16}.tmp"


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` once the block ends well. A symbolic link is followed."""
    if path.exists() and not path.is_file():
        raise Error(f"{path} is a folder or a device. Name a file to write.")
    target = path.resolve()
    with _reported_as(path), _temporary(target.parent) as temporary:
        with temporary.open("r+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A hidden folder that goes when the block ends. An empty file beside it holds its lock."""
    with _reported_as(parent), _temporary(parent) as temporary:
        _folder_of(temporary).mkdir(mode=0o700)
        yield _folder_of(temporary)


def remove_stale(folder: Path) -> None:
    """Delete the temporary files that killed writers left in a folder."""
    for temporary in folder.glob(_TEMPORARIES):
        with suppress(OSError):  # it has just moved into place, or is another user's
            if temporary.is_file():
                with temporary.open("rb") as file:
                    if lock(file, shared=True, wait=False):
                        _discard(temporary)


@contextmanager
def _temporary(folder: Path) -> Iterator[Path]:
    remove_stale(folder)
    while True:
        temporary = folder / f".c2jax-{secrets.token_hex(8)}.tmp"
        try:
            with temporary.open("xb") as holder:
                if not lock(holder):
                    holder.close()  # Windows cannot rename an open file
                if temporary.exists():  # or another writer removed it before it was locked
                    yield temporary
                    return
        finally:
            _discard(temporary)


def _folder_of(temporary: Path) -> Path:
    return temporary.with_suffix(".d")


def _discard(temporary: Path) -> None:
    shutil.rmtree(_folder_of(temporary), ignore_errors=True)
    temporary.unlink(missing_ok=True)


@contextmanager
def _reported_as(path: Path) -> Iterator[None]:
    """An error names the path that the user knows, not the temporary one."""
    try:
        yield
    except OSError as error:
        if error.errno and (error.filename is None or Path(str(error.filename)).match(_TEMPORARIES)):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
