"""Threads that call a function over and over, such as one that loads a batch, and what starts and stops them."""

from __future__ import annotations

import atexit
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from threading import Lock, Thread, current_thread
from typing import Any

__all__ = [
    "GlobalWorkerCoordinator",
    "Metrics",
    "State",
    "Worker",
    "WorkerCoordinator",
    "global_coordinator",
    "init_workers",
    "run_worker",
]

_PATIENCE = 5  # seconds that a thread gets to end. It may be stuck in a read
_log = logging.getLogger("c2jax")


class Metrics:
    """Sums by name, for loggers that have a method `log(dict)`."""

    def __init__(self, external_loggers: Iterable[Any] | None) -> None:
        self._loggers, self._lock = list(external_loggers or ()), Lock()
        self.reset_metrics()

    def reset_metrics(self) -> None:
        self._metrics: defaultdict[str, float] = defaultdict(int)

    def put_metric(self, key: str, value: float, count: bool = True) -> None:
        with self._lock:
            self._metrics[key] += value
            if count:
                self._metrics[f"{key}_count"] += 1

    def log_metrics(self) -> None:
        for logger in self._loggers:
            try:
                logger.log(dict(self._metrics))
            except Exception:
                _log.exception("A logger of the workers' metrics failed.")


class State:
    """What the workers of one coordinator share. A subclass fills in the hooks."""

    def start(self) -> None:
        """Called before the threads start."""

    def stop(self) -> None:
        """Called when they are told to end. It should wake those that wait."""

    def cleanup(self) -> None:
        """Called once all have ended."""


class WorkerCoordinator:
    """Some threads that start and stop together."""

    def __init__(
        self,
        worker_name: str,
        worker_ids: list[int],
        init_fun: Callable[[WorkerCoordinator, GlobalWorkerCoordinator], Any] | None,
        state: State | None = None,
        shutdown_fun: Callable[[], Any] | None = None,
    ) -> None:
        self._worker_name, self._worker_ids, self._state = worker_name, worker_ids, state or State()
        self._init_fun, self._shutdown_fun = init_fun, shutdown_fun
        self._active, self._started, self._lock = True, False, Lock()
        self._workers: list[Thread] = []

    def is_active(self) -> bool:
        return self._active

    def get_worker_ids(self) -> list[int]:
        return self._worker_ids

    def init(self, global_coordinator: GlobalWorkerCoordinator) -> None:
        if self._init_fun and not self._started:
            self._init_fun(self, global_coordinator)

    def add_thread(self, function: Callable[..., Any], *arguments: Any) -> None:
        """It will call `function(self, *arguments)`."""
        name = f"c2jax-{self._worker_name}-{len(self._workers)}"
        self._workers.append(Thread(target=function, args=(self, *arguments), name=name, daemon=True))

    def _start(self) -> None:
        if not self._started:
            self._started = True
            self._state.start()
            for thread in self._workers:
                thread.daemon = True
                thread.start()

    def _stop(self, reason: str | None = None) -> None:
        if reason is not None:
            _log.error("The workers %r stop: %s", self._worker_name, reason)
        with self._lock:
            was_active, self._active = self._active, False
        if was_active:
            try:
                if self._shutdown_fun and self._started:
                    self._shutdown_fun()
            finally:
                self._state.stop()

    def _wait_finish(self) -> bool:
        """Whether all threads ended in time."""
        threads = [thread for thread in self._workers if thread.is_alive() and thread is not current_thread()]
        end = time.monotonic() + _PATIENCE
        for thread in threads:
            thread.join(max(end - time.monotonic(), 0))
        if stuck := [thread.name for thread in threads if thread.is_alive()]:
            _log.warning("These workers have not ended after %d seconds: %s.", _PATIENCE, ", ".join(stuck))
        else:
            self._state.cleanup()
        return not stuck


class GlobalWorkerCoordinator:
    """All coordinators of one kind. They are stopped when the process ends."""

    def __init__(self) -> None:
        self._coordinators: list[WorkerCoordinator] = []
        self._fetcher_id_seq = 0
        self.register_shutdown_handler()

    def add(self, coordinator: WorkerCoordinator) -> None:
        self._coordinators.append(coordinator)

    def get_new_worker_id(self) -> int:
        self._fetcher_id_seq += 1
        return self._fetcher_id_seq - 1

    def get_worker_ids(self) -> list[int]:
        return list(range(self._fetcher_id_seq))

    def start(self) -> None:
        """Call every `init_fun`, and then start the threads that are not running yet."""
        for coordinator in self._coordinators:
            coordinator.init(self)
        for coordinator in self._coordinators:
            coordinator._start()

    def stop(self) -> bool:
        """Whether all threads ended within a few seconds."""
        return self._stop(self._coordinators)

    def stop_coordinator(self, worker_name: str) -> bool:
        return self._stop([each for each in self._coordinators if each._worker_name == worker_name])

    def register_shutdown_handler(self) -> None:
        atexit.register(self.stop)

    def _stop(self, chosen: list[WorkerCoordinator]) -> bool:
        self._coordinators = [each for each in self._coordinators if each not in chosen]
        for coordinator in chosen:
            coordinator._stop()
        return all([coordinator._wait_finish() for coordinator in chosen])  # noqa: C419  (each must be waited for)


class Worker:
    """The work of one thread."""

    def __init__(
        self,
        coordinator: WorkerCoordinator,
        worker_id: int,
        worker_fun: Any = None,
        metrics: Metrics | None = None,
    ) -> None:
        self._coordinator, self._worker_id, self._worker_fun = coordinator, worker_id, worker_fun
        self._metrics = metrics or Metrics(None)

    def start(self) -> None:
        self._start_time = time.monotonic()

    def run(self) -> None:
        self._worker_fun(self._worker_id)

    def handle_exception(self, e: Exception) -> None:
        _log.error("Worker %d failed.", self._worker_id, exc_info=e)
        self._coordinator._stop(f"worker {self._worker_id} raised {e!r}")

    def finish(self) -> None:
        self._metrics.put_metric("worker_time", time.monotonic() - self._start_time)
        self._metrics.log_metrics()


def run_worker(coordinator: WorkerCoordinator, worker: Worker) -> None:
    while coordinator.is_active():
        worker.start()
        try:
            worker.run()
        except Exception as error:
            worker.handle_exception(error)
        finally:
            worker.finish()


global_coordinator = GlobalWorkerCoordinator()


def init_workers(
    worker_fun: Callable[[int], Any],
    num_worker_threads: int = 2,
    worker_name: str = "train",
    init_fun: Callable[[WorkerCoordinator, GlobalWorkerCoordinator], Any] | None = None,
    external_loggers: Iterable[Any] | None = None,
    shutdown_fun: Callable[[], Any] | None = None,
) -> GlobalWorkerCoordinator:
    """Threads that call `worker_fun(worker_id)` from the result's `start()` until its `stop()`, or an error."""
    ids, metrics = (
        [global_coordinator.get_new_worker_id() for _ in range(num_worker_threads)],
        Metrics(external_loggers),
    )
    coordinator = WorkerCoordinator(worker_name, ids, init_fun, shutdown_fun=shutdown_fun)
    for worker_id in ids:
        coordinator.add_thread(run_worker, Worker(coordinator, worker_id, worker_fun, metrics))
    global_coordinator.add(coordinator)
    return global_coordinator
