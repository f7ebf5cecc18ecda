"""Loader threads, and the guard against hanging."""

import itertools
import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from c2jax.build.net import Net
from c2jax.build.scopes import NameScope
from c2jax.compat.python import data_workers, parallel_workers, timeout_guard, workspace
from c2jax.errors import OperatorError
from tests.compat.shell import fresh_workspaces  # noqa: F401


@pytest.fixture(autouse=True)
def stopped():
    yield
    assert data_workers.global_coordinator.stop()
    assert parallel_workers.global_coordinator.stop()


def counting(sizes):
    """A fetch of the next few numbers, as a vector and as a row."""
    numbers, sizes = itertools.count(), itertools.cycle(sizes)

    def fetch(worker_id, batch_size):
        size = next(sizes)
        return None if size is None else [x := np.fromiter(numbers, np.int64, size), x[None]]

    return fetch


def start(net, fetch, **options):
    options = {"num_worker_threads": 1, "max_buffered_batches": 2, "batch_columns": [0, 1]} | options
    data_workers.init_data_input_workers(net, ["vector", "row"], fetch, 3, **options).start()


def batches(net, count, name="vector"):
    return [workspace.RunNetOnce(net) and workspace.FetchBlob(name).tolist() for _ in range(count)]


def test_fetches_are_cut_and_joined_in_order():
    start(net := Net("net"), counting([2, 0, None, 7]))
    assert batches(net, 3) == [[0, 1, 2], [3, 4, 5], [6, 7, 8]]
    assert batches(net, 1, "row") == [[[9, 10, 11]]]


def test_fetches_as_they_are():
    start(net := Net("net"), counting([2, 1]), dont_rebatch=True)
    assert batches(net, 2) == [[0, 1], [2]]


def test_another_net_with_another_batch_size():
    with NameScope("gpu_0"):
        start(Net("first"), counting([1]))
    data_workers.global_coordinator.reset_data_input("gpu_0/", "train", net := Net("second"), 2)
    found = batches(net, 8, "gpu_0/vector")
    assert (np.concatenate(found).tolist(), len(found[-1])) == (list(range(sum(map(len, found)))), 2)


@pytest.mark.parametrize(
    ("fetch", "cause"),
    [
        (lambda *_: 1 / 0, "ZeroDivisionError"),
        (lambda *_: [np.zeros(1)], "a NumPy array for each"),
        (lambda *_: [np.zeros(3, complex), np.zeros((1, 3))], "dtype complex128"),
    ],
)
def test_a_failed_fetch_fails_the_net(fetch, cause, caplog):
    start(net := Net("net"), fetch)
    with pytest.raises(OperatorError, match="closed and empty"):
        workspace.RunNetOnce(net)
    assert cause in caplog.text


def test_a_stopped_source_leaves_no_batches_to_the_next():
    start(net := Net("first"), counting([3]))
    assert batches(net, 1) == [[0, 1, 2]]
    assert data_workers.global_coordinator.stop_coordinator("train")
    start(net := Net("second"), counting([3]))
    assert batches(net, 1) == [[0, 1, 2]]


def test_workers_run_between_their_init_and_their_shutdown():
    events, logs, met = [], [], threading.Barrier(3)

    def work(worker_id):
        if worker_id not in events:
            events.append(worker_id)
            met.wait(30)

    coordinator = parallel_workers.init_workers(
        work,
        init_fun=lambda *_: events.append("init"),
        shutdown_fun=lambda: events.append("shutdown"),
        external_loggers=[SimpleNamespace(log=logs.append)],
    )
    coordinator.start()
    met.wait(30)
    assert coordinator.stop()
    assert (events[0], sorted(events[1:3]), events[3:]) == ("init", coordinator.get_worker_ids()[-2:], ["shutdown"])
    assert max(log["worker_time_count"] for log in logs) >= 2


def test_a_guard_ends_with_its_block_even_on_an_error():
    with pytest.raises(ZeroDivisionError), timeout_guard.CompleteInTimeOrDie(600):
        _ = 1 / 0
    for watcher in (each for each in threading.enumerate() if isinstance(each, timeout_guard.WatcherThread)):
        watcher.join(30)
        assert not watcher.is_alive()


@pytest.mark.slow
def test_a_guard_interrupts_and_then_ends_the_process():
    script = """if True:
        import signal, time
        from c2jax.build.execution import timeouts
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN
        timeouts._GRACE = 2
        try:
            with timeouts.CompleteInTimeOrDie(0.01):
                while True:  # a signal that comes just before a sleep does not end it
                    time.sleep(0.01)
        except KeyboardInterrupt:
            print("interrupted", flush=True)
            time.sleep(60)
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=50)
    assert (done.returncode, done.stdout) == (1, "interrupted\n")
    assert "has not ended after 0.01 seconds" in done.stderr
