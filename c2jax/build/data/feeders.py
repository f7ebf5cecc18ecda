"""From the arrays that loader threads fetch to the batches that a net dequeues."""

from __future__ import annotations

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from queue import Empty, Full, Queue
from typing import Any, TypeAlias

import numpy as np

from c2jax.build.blobs import BlobReference
from c2jax.build.core.operators import CreateOperator
from c2jax.build.data.workers import GlobalWorkerCoordinator, Metrics, State, Worker, WorkerCoordinator
from c2jax.build.errors import BuildError

Chunk: TypeAlias = Sequence[np.ndarray]
"""An array for each input blob, with equally many examples."""

LOG_INT_SECS = 60
_READY_BATCHES = 4
_POLL = 0.05  # seconds between looks at whether the workers have been stopped
_log = logging.getLogger("c2jax")


class BatchFeeder(State):
    """Makes a queue in `workspace` for each input blob, adds the operators that dequeue to `net`, and fills them.

    Chunks come from `queue`. They are cut and joined to `batch_size` examples along the axes `batch_columns`.
    """

    def __init__(
        self,
        net: Any,
        input_blob_names: Sequence[Any],
        batch_size: int,
        device_option: Any,
        namescope: str,
        input_source_name: str,
        queue: Queue[Chunk],
        metrics: Metrics,
        dont_rebatch: bool,
        batch_columns: Sequence[int] | None,
        timeout: float = 600,
        *,
        workspace: Any,
    ) -> None:
        self._names = [namescope + str(name) for name in input_blob_names]
        self._axes = list(batch_columns or [0] * len(self._names))
        if len(self._axes) != len(self._names):
            raise BuildError(f"There are {len(self._axes)} batch_columns for {len(self._names)} input blobs.")
        if batch_size < 1 and not dont_rebatch:
            raise BuildError(f"batch_size must be positive, not {batch_size}.")
        self._batch_size, self._dont_rebatch, self._timeout = batch_size, dont_rebatch, float(timeout)
        self._workspace, self._device_option, self._namescope = workspace, device_option, namescope
        self._source, self._chunks, self._metrics = input_source_name, queue, metrics
        self._left: Chunk | None = None  # of the chunks that went into the latest batch
        self._inputs, self._logged = 0, (time.monotonic(), 0)
        self._queues = [BlobReference(f"{name}_c2queue_{self._source}") for name in self._names]
        for each in self._queues:
            self._run("CreateBlobsQueue", [], [each], num_blobs=1, capacity=_READY_BATCHES)
        self.attach(net, batch_size)

    def attach(self, net: Any, batch_size: int) -> None:
        """Let this net take the batches, which have a new size once those that are ready have gone."""
        self._batch_size = batch_size
        for queue, name in zip(self._queues, self._names, strict=True):
            net.DequeueBlobs(queue, BlobReference(name), timeout_secs=self._timeout)

    def start(self) -> None:
        self._logged = time.monotonic(), self._inputs

    def stop(self) -> None:
        for queue in self._queues:
            self._run("CloseBlobsQueue", [queue], [])
        self._report()

    def put(self, chunk: Chunk | None, data_input_coordinator: WorkerCoordinator) -> None:
        """Wait until there is room for what a worker fetched. None stands for nothing."""
        if chunk is None:
            return
        if len(chunk) != len(self._names) or not all(isinstance(x, np.ndarray) for x in chunk):
            kinds = [type(x).__name__ for x in chunk]
            raise BuildError(f"A fetch must give a NumPy array for each of {self._names}, but gave {kinds}.")
        if not self._dont_rebatch and len({x.shape[axis] for x, axis in zip(chunk, self._axes, strict=True)}) > 1:
            _log.warning("A fetch is skipped, since its arrays differ in batch size: %s.", [x.shape for x in chunk])
            return
        while data_input_coordinator.is_active():
            with suppress(Full):
                self._chunks.put(chunk, timeout=_POLL)
                self._inputs += self._size(chunk)
                break
        if time.monotonic() > self._logged[0] + LOG_INT_SECS:
            self._report()

    def feed_batch(self, coordinator: WorkerCoordinator) -> None:
        """Wait for a batch and then for room in the workspace, unless the workers are stopped."""
        if (batch := self._get(coordinator) if self._dont_rebatch else self._rebatched(coordinator)) is None:
            return
        start = time.monotonic()
        for queue, name, array in zip(self._queues, self._names, batch, strict=True):
            scratch = BlobReference(f"{name}_scratch_{self._source}")
            self._workspace.feed_blob(scratch, array, self._device_option)
            self._run("SafeEnqueueBlobs", [queue, scratch], [scratch, scratch + "_status"])
        self._metrics.put_metric("enqueue_time", time.monotonic() - start)

    def _get(self, coordinator: WorkerCoordinator) -> Chunk | None:
        while coordinator.is_active():
            with suppress(Empty):
                return self._chunks.get(timeout=_POLL)
        return None

    def _rebatched(self, coordinator: WorkerCoordinator) -> Chunk | None:
        chunks, size = [self._left] if self._left else [], self._batch_size
        while sum(map(self._size, chunks)) < size:
            if (chunk := self._get(coordinator)) is None:
                return None
            chunks += [chunk] if self._size(chunk) else []
        fields = zip(zip(*chunks, strict=True), self._axes, strict=True)
        halves = [np.split(np.concatenate(x, axis) if x[1:] else x[0], [size], axis) for x, axis in fields]
        batch, left = zip(*halves, strict=True)
        self._left = left if self._size(left) else None
        return batch

    def _size(self, chunk: Chunk) -> int:
        return int(chunk[0].shape[self._axes[0]]) if chunk[0].ndim else 1

    def _run(self, op_type: str, inputs: list[Any], outputs: list[Any], **arguments: Any) -> None:
        self._workspace.run(CreateOperator(op_type, inputs, outputs, device_option=self._device_option, **arguments))

    def _report(self) -> None:
        (then, before), self._logged = self._logged, (time.monotonic(), self._inputs)
        seconds = max(self._logged[0] - then, 1e-9)
        rate, waiting = int((self._inputs - before) / seconds), self._chunks.qsize()
        _log.info("%s/%s: %d inputs a second, %d fetches waiting", self._source, self._namescope, rate, waiting)
        for name, value in ("inputs_per_sec", rate), ("queue_size", waiting), ("time_elapsed", seconds):
            self._metrics.put_metric(name, value, count=False)
        self._metrics.log_metrics()
        self._metrics.reset_metrics()


def enqueuer(coordinator: WorkerCoordinator, batch_feeder: BatchFeeder) -> None:
    """The thread that moves batches into the workspace. If it fails, the queues close, so that no net waits."""
    try:
        while coordinator.is_active():
            batch_feeder.feed_batch(coordinator)
    except Exception as error:
        coordinator._stop(f"a batch could not be fed: {error!r}")


class DataWorker(Worker):
    def __init__(
        self,
        coordinator: WorkerCoordinator,
        worker_id: int,
        worker_fun: Any,
        metrics: Metrics,
        batch_size: int,
        batch_feeder: BatchFeeder,
    ) -> None:
        super().__init__(coordinator, worker_id, worker_fun, metrics)
        self._batch_size, self._batch_feeder = batch_size, batch_feeder

    def run(self) -> None:
        self._batch_feeder.put(self._worker_fun(self._worker_id, self._batch_size), self._coordinator)

    def finish(self) -> None:
        self._metrics.put_metric("fetcher_time", time.monotonic() - self._start_time)


class GlobalCoordinator(GlobalWorkerCoordinator):
    """The feeders of one source share their chunks, as the replicas of a model do."""

    def __init__(self) -> None:
        super().__init__()
        self._queues: dict[str, Queue[Chunk]] = {}

    def get_queue(self, queue_name: str, max_buffered_batches: int) -> Queue[Chunk]:
        return self._queues.setdefault(queue_name, Queue(max_buffered_batches))

    def reset_data_input(self, namescope: str, name: str, net: Any, batch_size: int) -> None:
        """Let another net read from the source `name`, in batches of another size."""
        for coordinator in self._coordinators:
            feeder = coordinator._state
            if coordinator._worker_name == name and isinstance(feeder, BatchFeeder) and feeder._namescope == namescope:
                feeder.attach(net, batch_size)

    def _stop(self, chosen: list[WorkerCoordinator]) -> bool:
        for coordinator in chosen:  # a later source of that name must not get these chunks
            self._queues.pop(coordinator._worker_name, None)
        return super()._stop(chosen)
