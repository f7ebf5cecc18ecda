"""Ending a process that hangs."""

import faulthandler
import logging
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Thread

_GRACE = 10  # seconds from the interrupt to the forced exit
_STDERR = 2  # `sys.stderr` may have no descriptor, as in a notebook


class WatcherThread(Thread):
    """Unless it is completed in time, it shows where each thread is, interrupts the process, and soon ends it."""

    def __init__(self, timeout_secs: float) -> None:
        super().__init__(name="c2jax-timeout", daemon=True)
        self.timeout_secs, self.completed = timeout_secs, Event()

    def run(self) -> None:
        if not self.completed.wait(self.timeout_secs):
            message = "A call has not ended after %g seconds. The process is interrupted, and ends in %d more."
            logging.getLogger("c2jax").error(message, self.timeout_secs, _GRACE)
            faulthandler.dump_traceback(_STDERR)
            faulthandler.dump_traceback_later(_GRACE, file=_STDERR, exit=True)
            os.kill(os.getpid(), signal.SIGINT)


@contextmanager
def CompleteInTimeOrDie(timeout_secs: float) -> Iterator[None]:
    """End the process if the block takes longer."""
    watcher = WatcherThread(timeout_secs)
    watcher.start()
    try:
        yield
    finally:
        watcher.completed.set()


def EuthanizeIfNecessary(timeout_secs: float = 120) -> None:
    """End the process if it is still there after this long. Call it when a script is done."""
    WatcherThread(timeout_secs).start()
