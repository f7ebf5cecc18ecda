"""`c2jax exec`."""

import builtins
import os
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType, TracebackType
from typing import Annotated

import typer

import c2jax

SETTINGS = {"allow_interspersed_args": False}  # all that follows the script is the script's, even --help


def command(
    script: Annotated[str, typer.Argument(metavar="SCRIPT", help="A Python file.")],
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[ARGS]...", help="Passed to the script.")] = None,
) -> None:
    """Run a Caffe2 script unchanged, with `import caffe2` giving c2jax."""
    path = Path(script).absolute()
    if not path.exists() or path.is_dir():
        raise typer.BadParameter(f"There is no file {script!r}.", param_hint="SCRIPT")
    source = path.read_bytes()
    sys.argv = [script, *(arguments or [])]
    sys.path[: 0 if sys.flags.safe_path else 1] = [str(path.resolve().parent)]  # in place of the command's own folder
    c2jax.compat.install()
    inherited = filter(None, [os.environ.get("PYTHONPATH")])
    os.environ["PYTHONPATH"] = os.pathsep.join([*inherited, str(c2jax.compat.SITE)])  # for a Python that it starts
    try:
        _run_as_main(source, str(path))
    except (Exception, KeyboardInterrupt) as error:  # reported as Python would, not as one of the command's own
        traceback = _from_script(error.__traceback__, str(path))
        sys.excepthook(type(error), error.with_traceback(traceback), traceback)
        raise SystemExit(130 if isinstance(error, KeyboardInterrupt) else 1) from None


def _run_as_main(source: bytes, path: str) -> None:
    """`runpy` would put `__main__` back after the last line, while threads and exit handlers still pickle from it."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    loader = SourceFileLoader("__main__", path)
    vars(main).update(__file__=path, __cached__=None, __loader__=loader, __builtins__=builtins)
    exec(loader.source_to_code(source, path), vars(main))


def _from_script(traceback: TracebackType | None, script: str) -> TracebackType | None:
    while traceback and traceback.tb_frame.f_code.co_filename != script:
        traceback = traceback.tb_next
    return traceback
