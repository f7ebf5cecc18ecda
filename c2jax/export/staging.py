"""Writing an export under another name, so that a failure leaves the old files whole."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from c2jax.errors import Error
from c2jax.io.atomic import remove_stale, replacing, scratch_folder


@contextmanager
def staged(path: Path, *, folder: bool = False) -> Iterator[Path]:
    """A stand-in for the file or folder `path`. What is written at or beside it moves in if the block ends well."""
    if folder and path.is_file():
        raise Error(f"{path} is a file. Name a folder to write to.")
    if not folder and path.is_dir():
        raise Error(f"{path} is a folder. Name a file to write.")
    near = path if path.is_dir() else path.parent
    remove_stale(path.parent)  # an export that was killed before it had made its folder left its files there
    with scratch_folder(near) as scratch:
        yield scratch if folder else scratch / path.name
        home = path if folder else path.parent
        home.mkdir(exist_ok=True)
        with ExitStack() as temporaries:  # every file is whole before any takes its place
            for file in scratch.iterdir():
                with file.open("rb") as source:
                    shutil.copyfileobj(source, temporaries.enter_context(replacing(home / file.name)))
