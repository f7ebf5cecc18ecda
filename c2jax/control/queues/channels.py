"""A bounded queue of records that can be closed."""

import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from threading import Condition, RLock
from typing import TypeAlias

from c2jax.errors import OperatorError
from c2jax.runtime.waiting import Channel, is_cancelled
from c2jax.values import Value

Record: TypeAlias = Sequence[Value]

_POLL = 0.1  # seconds between looks at whether the run is cancelled


class Queue(Channel):
    """`queue.Queue` can be shut down only from Python 3.13, and cannot take records back."""

    def __init__(self, capacity: int, num_blobs: int) -> None:
        self.capacity, self.num_blobs, self.is_closed = capacity, num_blobs, False
        self._records: deque[Record] = deque()
        self._lock = RLock()  # Ctrl-C in the `with` of a Condition can leave it held
        self._changed = Condition(self._lock)

    def put(self, record: Record) -> bool:
        """Wait for room. As in Caffe2, a closed queue still takes records until it is full."""
        with self._lock:
            if fits := self._wait(lambda: len(self._records) < self.capacity):
                self._records.append(record)
                self._changed.notify_all()
            return fits

    def get(self, count: int = 1, timeout: float = 0) -> list[Record]:
        """Wait for `count` records, or fewer once it is closed. If the wait fails, none is taken."""
        taken: list[Record] = []
        with self._lock:
            try:
                while len(taken) < count and self._wait(lambda: bool(self._records), timeout):
                    taken.append(self._records.popleft())
                    self._changed.notify_all()
            except BaseException:
                self.put_back(taken)
                raise
        return taken

    def put_back(self, records: Sequence[Record]) -> None:
        with self._lock:
            self._records.extendleft(reversed(records))
            self._changed.notify_all()

    def close(self) -> None:
        with self._lock:
            self.is_closed = True
            self._changed.notify_all()

    def _wait(self, is_ready: Callable[[], bool], timeout: float = 0) -> bool:
        """Whether it became ready, and was not just closed. A `timeout` of 0 means none."""
        end = time.monotonic() + (timeout if timeout > 0 else math.inf)
        while not (is_ready() or self.is_closed):
            if is_cancelled():
                raise OperatorError(
                    "it stopped waiting, since its net was cancelled or another step of its plan failed"
                )
            if (left := end - time.monotonic()) <= 0:
                raise OperatorError(f"its queue stayed empty for {timeout:g} seconds")
            self._changed.wait(min(_POLL, left))
        return is_ready()


class BlobsQueue(Queue):
    """What CreateBlobsQueue makes."""


class RebatchingQueue(Queue):
    """What CreateRebatchingQueue makes. Its records are single examples."""
