"""`c2jax enable`."""

import sys
import sysconfig
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Annotated

import typer

import c2jax


def command(undo: Annotated[bool, typer.Option("--undo", help="Take that back.")] = False) -> None:
    """Make `import caffe2` give c2jax in this Python environment from now on: in scripts, notebooks and tests."""
    entry, site = Path(sysconfig.get_path("purelib"), "c2jax-caffe2.pth"), str(c2jax.compat.SITE)
    if undo:
        entry.unlink(missing_ok=True)
        print(f"`import caffe2` no longer gives c2jax in {sys.prefix}.")
        return
    other = PathFinder.find_spec("caffe2", [str(entry.parent)])
    if other and other.origin:  # a bare folder that an uninstall left behind gives way
        raise c2jax.Error(f"{Path(other.origin).parent} would be found first. Uninstall it, or use `c2jax exec`.")
    entry.write_text(f"{site}\n", "locale")
    print(f"`import caffe2` now gives c2jax in {sys.prefix}. `c2jax enable --undo` deletes {entry}.")
