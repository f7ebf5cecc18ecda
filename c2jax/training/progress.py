"""The progress bar, in a terminal or a notebook."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

_PAUSE = 0.2  # seconds between two pictures

Show = Callable[[str, int, int | None], None]


@contextmanager
def progress_bar(wanted: bool) -> Iterator[Show]:
    """A function of a caption, the steps done and the steps in all. A pipe or a log file is shown nothing."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    columns = progress.BarColumn(20), progress.MofNCompleteColumn(), progress.TimeElapsedColumn()
    bar = progress.Progress(*columns, progress.TextColumn("{task.description}", markup=False), console=console)
    task, cell, due = bar.add_task("", total=None), None, 0.0
    if wanted and console.is_jupyter:  # rich would use a widget, which a saved notebook cannot show
        from IPython.display import display

        cell = display(bar, display_id=True)

    def show(caption: str, done: int, total: int | None) -> None:
        nonlocal due
        bar.update(task, description=caption, completed=done, total=total)
        if cell and time.monotonic() > due:
            cell.update(bar)
            due = time.monotonic() + _PAUSE

    with bar if wanted and console.is_terminal and not cell else nullcontext():
        yield show
    if cell:
        cell.update(bar)
