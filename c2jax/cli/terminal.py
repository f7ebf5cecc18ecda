"""All that the command prints. Names and labels come from untrusted files, so they never act as markup."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text

_JOINERS = "\u200c\u200d"  # invisible, but part of Persian words and of emoji


def say(text: str = "", style: str = "") -> None:
    _console().print(_plain(text, keep="\n"), style=style, soft_wrap=True)


def complain(text: str) -> None:
    """A message on standard error."""
    _console(stderr=True).print(_plain(text, keep="\n"), soft_wrap=True)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns. With empty headings there is no header."""
    columns = [Column(_plain(heading), overflow="fold") for heading in headings]
    grid = Table(*columns, box=None, pad_edge=False, show_header=any(headings))
    for row in rows:
        grid.add_row(*(_plain(str(cell)) for cell in row))
    console = _console()
    for line in console.render_lines(grid, pad=False):
        text = Text.assemble(*((part.text, part.style or "") for part in line))
        text.rstrip()
        console.print(text, soft_wrap=True)


@contextmanager
def progress(what: str) -> Iterator[Callable[..., None]]:
    """A bar on standard error, if that is a terminal. It pulses until it is told `(done, total, note)`."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    console, hidden = _console(stderr=True), not sys.stderr.isatty()
    with Progress(*columns, console=console, transient=True, redirect_stdout=False, disable=hidden) as bar:
        task = bar.add_task(what, total=None)

        def update(done: int, total: int, note: str = "") -> None:
            bar.update(task, completed=done, total=total, description=f"{what} {note}".strip())

        yield update


def _console(stderr: bool = False) -> Console:
    """Lines that go to a pipe are never folded, so that grep finds them whole."""
    return Console(stderr=stderr, width=None if (sys.stderr if stderr else sys.stdout).isatty() else 100_000)


def _plain(text: str, keep: str = "") -> Text:
    """Control characters are spelt out, and so is whatever the output's encoding lacks."""
    printable = "".join(c if c.isprintable() or c in keep + _JOINERS else ascii(c)[1:-1] for c in text)
    encoding = sys.stdout.encoding or "utf-8"
    return Text(printable.encode(encoding, "backslashreplace").decode(encoding))
