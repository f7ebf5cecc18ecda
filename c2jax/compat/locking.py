"""What keeps a run atomic: against other threads, and against Ctrl-C."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Lock:
    """A re-entrant lock that threads get in turn.

    A thread that releases a plain `RLock` and asks again at once usually gets it back, so a training loop would
    starve the steps beside it. Here a thread must first hold `_next`, which the one that is waiting already does.
    """

    def __init__(self) -> None:
        self._held, self._next = threading.RLock(), threading.Lock()
        self._holder: int | None = None
        self.depth = 0

    def __enter__(self) -> None:
        if self._holder == threading.get_ident():
            self._held.acquire()
        else:
            with self._next:
                self._held.acquire()
        self._holder = threading.get_ident()
        self.depth += 1

    def __exit__(self, *exception: object) -> None:
        self.depth -= 1
        if not self.depth:
            self._holder = None
        self._held.release()


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C until the end of the block."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGINT) is None:
        yield
        return
    pending = []
    previous = signal.signal(signal.SIGINT, lambda number, frame: pending.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
        if pending:
            signal.raise_signal(signal.SIGINT)
