"""`c2jax exec`."""

import os
import runpy
import sys
from pathlib import Path
from types import TracebackType
from typing import Annotated

import typer

import c2jax

SETTINGS = {"allow_interspersed_args": False}  # all that follows the script is the script's, even --help


def command(
    script: Annotated[Path, typer.Argument(metavar="SCRIPT", exists=True, dir_okay=False, help="A Python file.")],
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[ARGS]...", help="Passed to the script.")] = None,
) -> None:
    """Run a Caffe2 script unchanged, with `import caffe2` giving c2jax."""
    sys.argv = [str(script), *(arguments or [])]
    sys.path.insert(0, str(script.resolve().parent))
    c2jax.compat.install()
    inherited = filter(None, [os.environ.get("PYTHONPATH")])
    os.environ["PYTHONPATH"] = os.pathsep.join([*inherited, str(c2jax.compat.SITE)])  # for a Python that it starts
    try:
        runpy.run_path(str(script), run_name="__main__")
    except (Exception, KeyboardInterrupt) as error:  # reported as Python would, not as one of the command's own
        traceback = _from_script(error.__traceback__, str(script))
        sys.excepthook(type(error), error.with_traceback(traceback), traceback)
        raise SystemExit(130 if isinstance(error, KeyboardInterrupt) else 1) from None


def _from_script(traceback: TracebackType | None, script: str) -> TracebackType | None:
    while traceback and traceback.tb_frame.f_code.co_filename != script:
        traceback = traceback.tb_next
    return traceback
