"""`caffe2.python.data_workers`: threads that fetch a net's input batches into the current workspace."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from c2jax.build.data import feeders
from c2jax.build.data.feeders import LOG_INT_SECS, DataWorker, GlobalCoordinator, enqueuer
from c2jax.build.data.workers import Metrics, WorkerCoordinator, run_worker
from c2jax.build.scopes import CurrentDeviceScope, CurrentNameScope
from c2jax.compat.workspaces import Workspace

__all__ = [
    "LOG_INT_SECS",
    "BatchFeeder",
    "DataWorker",
    "GlobalCoordinator",
    "enqueuer",
    "get_worker_ids",
    "global_coordinator",
    "init_data_input_workers",
]

global_coordinator = GlobalCoordinator()


class BatchFeeder(feeders.BatchFeeder):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options, workspace=Workspace.current)


def get_worker_ids(num_workers: int) -> list[int]:
    return list(range(num_workers))


def init_data_input_workers(
    net: Any,
    input_blob_names: Sequence[Any],
    fetch_fun: Callable[[int, int], feeders.Chunk | None],
    batch_size: int,
    num_worker_threads: int = 2,
    input_source_name: str = "train",
    max_buffered_batches: int = 800,
    init_fun: Callable[..., Any] | None = None,
    external_loggers: Iterable[Any] | None = None,
    dont_rebatch: bool = False,
    batch_columns: Sequence[int] | None = None,
    timeout: float = 600,
) -> GlobalCoordinator:
    """Add operators to `net` that dequeue its inputs. The result's `start()` starts the threads that fetch them.

    `fetch_fun(worker_id, batch_size)` gives an array for each input, with any number of examples.
    """
    metrics, queue = Metrics(external_loggers), global_coordinator.get_queue(input_source_name, max_buffered_batches)
    place = CurrentDeviceScope(), CurrentNameScope(), input_source_name
    feeder = BatchFeeder(
        net, input_blob_names, batch_size, *place, queue, metrics, dont_rebatch, batch_columns, timeout
    )
    ids = [global_coordinator.get_new_worker_id() for _ in range(num_worker_threads)]
    coordinator = WorkerCoordinator(input_source_name, ids, init_fun, feeder)
    for worker_id in ids:
        coordinator.add_thread(run_worker, DataWorker(coordinator, worker_id, fetch_fun, metrics, batch_size, feeder))
    coordinator.add_thread(enqueuer, feeder)
    global_coordinator.add(coordinator)
    return global_coordinator
