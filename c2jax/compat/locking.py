"""What keeps a run atomic: against other threads, and against Ctrl-C."""

import atexit
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from weakref import WeakSet

_LONGEST_RUN, _LONGEST_FEED = 10, 0.05  # seconds that are allowed at exit. FeedBlob copies before it takes the lock


class Lock:
    """A re-entrant lock that threads get in turn.

    A thread that releases a plain `RLock` and asks again at once usually gets it back, so a training loop would
    starve the steps beside it. Here a thread must first hold `_next`, which the one that is waiting already does.
    """

    def __init__(self) -> None:
        self._held, self._next = threading.RLock(), threading.Lock()
        self._holder: int | None = None
        self.depth = 0
        _locks.add(self)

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

    def keep(self, seconds: float) -> None:
        """Take it for good, if it comes free in time."""
        if self._held.acquire(timeout=seconds):
            self._holder, self.depth = threading.get_ident(), self.depth + 1

    @contextmanager
    def released(self) -> Iterator[None]:
        """Its holder lets others have it for the block, and gets it back even after Ctrl-C."""
        depth = self.depth
        try:
            for _ in range(depth):
                self.__exit__()
            yield
        finally:
            with uninterrupted():
                while self._holder != threading.get_ident() or self.depth < depth:
                    self.__enter__()


_locks = WeakSet[Lock]()


@atexit.register
def _stop_daemons() -> None:
    """Python ends a daemon thread wherever it is, and inside JAX that crashes. So make loaders wait for a lock."""
    if any(thread.daemon for thread in threading.enumerate()):
        for lock in list(_locks):
            lock.keep(_LONGEST_RUN)
        time.sleep(_LONGEST_FEED)


@contextmanager
def uninterrupted(lock: Lock | None = None) -> Iterator[None]:
    """Put off Ctrl-C until the end of the block. Others may then have the `lock` while it is handled."""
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
            with lock.released() if lock else nullcontext():
                signal.raise_signal(signal.SIGINT)


def has_own_handler() -> bool:
    """Whether the script has set a function to answer Ctrl-C."""
    return callable(handler := signal.getsignal(signal.SIGINT)) and handler is not signal.default_int_handler
