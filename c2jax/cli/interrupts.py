"""Ctrl-C, also while XLA runs a loop. Python would see the signal only once the loop had ended."""

import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console

GRACE = 2  # seconds in which the command may still end in good order


@contextmanager
def interruptible() -> Iterator[None]:
    """After Ctrl-C in this block the process ends, whatever its main thread is doing."""
    if threading.current_thread() is not threading.main_thread():  # which alone gets signals
        yield
        return
    signals, wakeup = socket.socketpair()
    with wakeup:
        wakeup.setblocking(False)
        threading.Thread(target=_watch, args=[signals], daemon=True).start()
        before = signal.set_wakeup_fd(wakeup.fileno())
        try:
            yield
        finally:
            signal.set_wakeup_fd(before)


def _watch(signals: socket.socket) -> None:
    with signals:
        while number := signals.recv(1):
            if number[0] == signal.SIGINT:
                time.sleep(GRACE)
                Console(stderr=True).show_cursor()  # a progress bar hides it
                os._exit(128 + signal.SIGINT)
