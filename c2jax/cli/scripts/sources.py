"""Python files and notebooks as text."""

import ast
import json
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.util import decode_source
from pathlib import Path
from typing import NamedTuple

from c2jax.errors import FormatError

SUFFIXES = (".py", ".ipynb")
_CELL_OF_OTHER_LANGUAGE = re.compile(r"\s*%%(?!time|capture|prun)")
_MAGIC = re.compile(r"^(\s*)(?:%time(?:it)? |[%!].*)")  # the rest of a line that is timed is Python


class Place(NamedTuple):
    file: str
    cell: int | None  # of a notebook, counting all its cells from 1
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.cell is None else f"{self.file}:cell {self.cell}:{self.line}"


@dataclass(frozen=True)
class Source:
    text: str
    places: Sequence[Place]  # one for each line
    syntax_error: tuple[Place, str] | None = None


def script_files(paths: Iterable[Path]) -> list[Path]:
    """The files that are named, and the scripts at any depth in the folders."""
    return list(dict.fromkeys(file for path in paths for file in (_scripts_in(path) if path.is_dir() else [path])))


def _scripts_in(folder: Path) -> Iterator[Path]:
    """Hidden folders and Python environments hold other people's code, and old copies of notebooks."""

    def is_own(path: Path) -> bool:
        is_environment = os.path.exists(path / "pyvenv.cfg") or os.path.exists(path / "conda-meta")
        return not (path.name.startswith(".") or path.name == "site-packages" or is_environment)

    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if is_own(Path(parent, name)))
        files = (Path(parent, name) for name in sorted(names) if not name.startswith("."))
        yield from (file for file in files if file.suffix.lower() in SUFFIXES and file.is_file())


def read(path: Path) -> Source:
    return _notebook(path) if path.suffix.lower() == ".ipynb" else _script(path)


def _script(path: Path) -> Source:
    try:
        text = decode_source(path.read_bytes())
    except (SyntaxError, UnicodeError, LookupError) as error:
        raise FormatError(f"Python cannot decode it ({error}). Save it as UTF-8.") from None
    places = [Place(str(path), None, line) for line in range(1, text.count("\n") + 2)]
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(text)
    except (MemoryError, RecursionError):  # how the parser reports that its stack is full
        raise FormatError("It is nested too deeply.") from None
    except (SyntaxError, ValueError) as error:
        line = min(getattr(error, "lineno", None) or 1, len(places))
        return Source(text, places, (places[line - 1], getattr(error, "msg", str(error))))
    return Source(text, places)


def _notebook(path: Path) -> Source:
    """The code cells as one text, since they share their names."""
    lines = {}
    try:
        for number, cell in enumerate(json.loads(path.read_bytes())["cells"], 1):
            code = "".join(cell["source"]) if cell["cell_type"] == "code" else ""
            for index, line in enumerate([] if _CELL_OF_OTHER_LANGUAGE.match(code) else code.splitlines(), 1):
                lines[Place(str(path), number, index)] = _MAGIC.sub(r"\1", line)
    except (ValueError, KeyError, TypeError):
        raise FormatError("It is no whole notebook of format 4. Open it in Jupyter, and save it again.") from None
    return Source("\n".join(lines.values()), list(lines))
