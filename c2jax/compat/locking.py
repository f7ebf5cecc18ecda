"""What keeps a run atomic: against other threads, and against Ctrl-C."""

import atexit
import signal
import threading
import time
from _thread import RLock
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeVar
from weakref import WeakSet

from c2jax.runtime.waiting import COPYING

T = TypeVar("T")

_LONGEST_RUN, _LONGEST_QUEUE_OPERATOR = 10, 0.05  # seconds that are allowed at exit


class Lock(RLock):  # type: ignore[misc]
    """A re-entrant lock that threads get in turn, and that Ctrl-C cannot leave held.

    A thread that releases a plain `RLock` and asks again at once usually gets it back, so a training loop would
    starve the steps beside it. Here a thread must first hold `_next`, which the one that is waiting already does.

    Python raises `KeyboardInterrupt` as a function begins or after a call. So `__exit__` is the one written in C.
    """

    _is_owned: Callable[[], bool]

    def __init__(self) -> None:
        self._next = RLock()
        _locks.add(self)

    def __enter__(self) -> bool:  # type: ignore[override]
        """Whether this thread held it already."""
        is_nested = self._is_owned()
        try:
            if is_nested:
                self.acquire()
            else:
                with self._next:
                    self.acquire()
        except BaseException:
            if self._is_owned():
                self.release()
            raise
        return is_nested

    def keep(self, seconds: float) -> None:
        """Take it for good, if it comes free in time."""
        if self._next.acquire(timeout=seconds):
            self.acquire(timeout=seconds)
            self._next.release()

    def call_released(self, function: Callable[[], T]) -> T:
        """Its holder lets others have it during the call, and gets it back even after Ctrl-C."""
        depth, interrupt = 0, None
        try:
            while self._is_owned():
                depth += 1
                self.release()
            return function()
        finally:
            while depth:
                try:
                    self.__enter__()
                    depth -= 1
                except BaseException as error:
                    interrupt = error
            if interrupt:
                raise interrupt


_locks = WeakSet[Lock]()


@atexit.register
def _stop_daemons() -> None:
    """Python ends a daemon thread wherever it is, and inside JAX that crashes. So make loaders wait for a lock."""
    if any(thread.daemon for thread in threading.enumerate()):
        for lock in list(_locks):
            lock.keep(_LONGEST_RUN)
        COPYING.acquire(timeout=_LONGEST_RUN)
        time.sleep(_LONGEST_QUEUE_OPERATOR)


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
            interrupt = partial(signal.raise_signal, signal.SIGINT)
            lock.call_released(interrupt) if lock else interrupt()


def has_own_handler() -> bool:
    """Whether the script has set a function to answer Ctrl-C."""
    return callable(handler := signal.getsignal(signal.SIGINT)) and handler is not signal.default_int_handler
