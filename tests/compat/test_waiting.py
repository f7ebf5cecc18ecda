"""A net that waits, on a queue or in a Python operator, while other threads use its workspace."""

import itertools
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import jax
import numpy as np
import pytest

import c2jax
from c2jax.compat import current, devices
from c2jax.compat.python import brew, core, optimizer, workspace
from c2jax.compat.python import data_parallel_model as dpm
from c2jax.compat.python.model_helper import ModelHelper
from c2jax.compat.store import Store
from c2jax.errors import OperatorError
from c2jax.runtime.blobs import donation
from tests.compat.shell import fresh_workspaces  # noqa: F401
from tests.nets import nested, net, normal, op

PUT, TAKE, CLOSE = op("EnqueueBlobs", "q x", "x"), op("DequeueBlobs", "q", "y"), op("CloseBlobsQueue", "q")
COUNT = op("Add", "count one", "count")
LARGE = donation.LEAST_IN_ALL // 4


@pytest.fixture(autouse=True)
def queue(fresh_workspaces):  # noqa: F811
    workspace.RunOperatorOnce(op("CreateBlobsQueue", "", "q", capacity=2))
    feed(count=0, one=1)
    workspace.FeedBlob("yes", np.array(True))


@pytest.fixture(autouse=True)
def answers_ctrl_c():
    """A process that a shell starts in the background ignores it."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def feed(**blobs):
    for name, value in blobs.items():
        workspace.FeedBlob(name, np.array(value, np.float32, ndmin=1))


def fetch(*names):
    return [workspace.FetchBlob(name)[0] for name in names]


def put(value):
    feed(x=value)
    workspace.RunOperatorOnce(PUT)


def python(function, inputs="", outputs="", **options):
    made = core.Net("python")
    made.Python(function, **options)(inputs.split(), outputs.split())
    return made.Proto().op[0]


def until_waiting(threads=1):
    end = time.monotonic() + 30
    while len(current.store().owned.paused) < threads:
        assert time.monotonic() < end
        time.sleep(0.001)


@contextmanager
def waiting(*nets):
    """The block runs while these nets wait, and must let them end."""
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(workspace.RunNetOnce, each) for each in nets]
        try:
            until_waiting(len(nets))
            yield
            for each in runs:
                each.result(30)
        finally:
            workspace.RunOperatorOnce(CLOSE)


@pytest.fixture(params=["queue", "subnet", "python", "python with the workspace"])
def wait(request):
    """An operator that waits for a record."""
    if request.param.startswith("python"):
        queue, whole = current.store().peek("q"), request.param != "python"

        def take(inputs, outputs, *blobs):
            for each in blobs:
                each.fetch_blob("count")
            outputs[0].feed(queue.get()[0][0])

        return python(take, "", "y", pass_workspace=whole)
    return TAKE if request.param == "queue" else nested(op("If", "yes", "y"), then_net=[TAKE])


def test_a_run_sees_what_others_wrote_while_it_waited(wait):
    with waiting(net(COUNT, wait, COUNT, op("Mul", "y one", "z"))):
        assert fetch("count") == [1]
        workspace.RunOperatorOnce(COUNT)
        feed(one=10)
        put(5)
    assert fetch("count", "z") == [12, 50]


def test_a_run_does_not_overwrite_what_others_wrote_while_it_waited(wait):
    with waiting(net(COUNT, op("Copy", "one", "copy"), wait)):
        feed(count=7, copy=8)
        put(5)
    assert fetch("count", "copy", "y") == [7, 8, 5]


def test_a_waiting_run_keeps_its_inputs_from_updates_in_place(wait, compiled):
    feed(count=np.zeros(LARGE))
    with waiting(net(op("Alias", "count", "before"), wait, op("Sub", "count before", "change"))):
        workspace.RunOperatorOnce(COUNT)
        put(5)
    assert fetch("before", "change") == [0, 1]


def test_runs_that_overlap_draw_different_numbers(wait):
    def draw(name):
        return op("UniformFill", "", name, shape=[1])

    with waiting(net(draw("a"), wait)):
        workspace.RunNetOnce(net(draw("b")))
        put(5)
    workspace.RunNetOnce(net(draw("c")))
    assert len(set(fetch("a", "b", "c"))) == 3


def test_a_record_outlives_an_update_in_place_of_its_blob(compiled):
    put(np.zeros(LARGE))
    workspace.RunOperatorOnce(op("Add", "x one", "x"))
    workspace.RunOperatorOnce(TAKE)
    assert fetch("x", "y") == [1, 0]


def test_a_failed_run_keeps_its_record_and_undoes_the_rest():
    put(5)
    with pytest.raises(OperatorError, match="on purpose"):
        workspace.RunNetOnce(net(TAKE, COUNT, op("Fail")))
    assert fetch("y", "count") == [5, 0]


def test_a_failure_after_a_python_operator_undoes_only_that_run():
    def meddle(inputs, outputs):
        assert fetch("count", "one") == [1, 2]
        feed(one=9)

    workspace.CreateBlob("unset")
    writes = [COUNT, op("Add", "one one", "one"), op("Copy", "one", "new"), op("Copy", "one", "unset")]
    with pytest.raises(OperatorError, match="on purpose"):
        workspace.RunNetOnce(net(*writes, python(meddle), op("Fail")))
    assert (fetch("count", "one"), workspace.HasBlob("new"), current.store().peek("unset")) == ([0, 9], False, None)


def test_python_operators_that_update_one_blob_take_turns():
    def add(inputs, outputs):
        time.sleep(0.002)
        outputs[0].feed(inputs[0].data + 1)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(workspace.RunOperatorOnce, [python(add, "count", "count")] * 20))
    assert fetch("count") == [20]


def test_consumers_of_one_net_take_each_record_once():
    workspace.CreateNet(net(TAKE, op("Relu", "y", "inner"), op("Add", "count inner", "count"), name="sum"))
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(workspace.RunNet, "sum", 15) for _ in range(2)]
        for value in range(30):
            put(value)
    assert all(run.result() for run in runs)
    assert fetch("count") == [sum(range(30))]


def test_reading_an_inner_blob_takes_no_record():
    workspace.CreateNet(net(TAKE, op("Sqr", "y", "inner"), op("Sqr", "inner", "z"), name="lazy"))
    put(2), put(3)
    assert [workspace.RunNet("lazy") and fetch("inner", "z") for _ in range(2)] == [[4, 16], [9, 81]]


def test_closing_wakes_every_waiter():
    workspace.RunOperatorOnce(op("CreateBlobsQueue", "", "full"))
    workspace.RunOperatorOnce(op("EnqueueBlobs", "full one", "one"))
    takes = [net(op("SafeDequeueBlobs", "q", f"count done{i}")) for i in range(2)]
    with waiting(*takes, net(op("SafeEnqueueBlobs", "full one", "one done2"))):
        feed(count=3, one=4)
        workspace.RunNetOnce(net(CLOSE, op("CloseBlobsQueue", "full")))
    assert (workspace.FetchBlobs(["done0", "done1", "done2"]), fetch("count", "one")) == ([True] * 3, [3, 4])


def test_a_net_that_begins_with_a_dequeue_updates_in_place(compiled):
    feed(count=np.zeros(LARGE))
    workspace.CreateNet(net(TAKE, op("Add", "count y", "count"), name="train"))
    addresses = set()
    for _ in range(3):
        put(2)
        workspace.RunNet("train")
        addresses.add(current.store().peek("count").unsafe_buffer_pointer())
    assert (len(addresses), fetch("count")) == (1, [6])


@pytest.mark.cpu
def test_replicas_with_a_dequeue_each_run_on_a_device_each():
    def forward(model, loss_scale):
        y = brew.fc(model, "data", "fc", 1, 1, weight_init=("ConstantFill", {}))
        return [model.Scale(model.AveragedLoss(y, "loss"), scale=loss_scale)]

    model = ModelHelper("model")
    dpm.Parallelize_CPU(
        model,
        lambda model: model.StopGradient(model.net.DequeueBlobs(core.BlobReference("q"), "data"), "data"),
        forward,
        optimizer_builder_fun=lambda model: optimizer.build_sgd(model, 1.0),
        devices=[0, 1],
    )
    workspace.RunNetOnce(model.param_init_net)
    put([[2]]), put([[4]])
    workspace.RunNetOnce(model.net)
    assert fetch("cpu_0/fc_w", "cpu_1/fc_w") == [-3, -3]
    assert [current.store().peek(f"cpu_{i}/fc_w").devices() for i in range(2)] == [{d} for d in jax.devices()[:2]]


def test_a_failed_step_of_a_plan_wakes_the_others():
    fails = net(python(lambda inputs, outputs: until_waiting(2)), op("Fail"), name="fails")
    steps = [core.execution_step(each.name, core.Net(each)) for each in (net(TAKE), fails)]
    with pytest.raises(OperatorError, match="on purpose"):
        workspace.RunPlan(core.execution_step("both", steps, concurrent_substeps=True))


def test_cancelling_a_net_ends_its_wait():
    made = workspace.C.Workspace.current.create_net(net(op("SafeDequeueBlobs", "q", "y done")))
    with ThreadPoolExecutor() as pool:
        run = pool.submit(made.run)
        until_waiting()
        made.cancel()
    assert "its net was cancelled" in str(run.exception())
    put(5)
    made.run()
    assert fetch("y") == [5]


def test_a_handler_of_ctrl_c_may_wait_for_a_thread_that_feeds(monkeypatch):
    def handler(*_):
        with ThreadPoolExecutor() as pool:
            pool.submit(feed, one=7).result(30)

    def absorb(store, changes):
        if "z" in changes.blobs:
            signal.raise_signal(signal.SIGINT)
        plain(store, changes)

    put(5)
    plain, previous = Store.absorb, signal.signal(signal.SIGINT, handler)
    monkeypatch.setattr(Store, "absorb", absorb)
    try:
        workspace.RunNetOnce(net(TAKE, op("Mul", "y one", "z")))
    finally:
        signal.signal(signal.SIGINT, previous)
    assert fetch("z", "one") == [5, 7]


def test_waits_within_a_training_step_change_no_result(each_mode):
    model = ModelHelper("model")
    hidden = model.Relu(brew.conv(model, "data", "conv", 2, 3, 3), "conv")
    model.net.Python(lambda inputs, outputs: outputs[0].feed(inputs[0].data.mean()), grad_input_indices=[])(hidden, "m")
    model.net.EnqueueBlobs(["q", "m"], "m")
    model.net.DequeueBlobs("q", "scale")
    hidden = model.Dropout(model.Mul([brew.conv(model, hidden, "next", 3, 2, 1), "scale"], broadcast=1), is_test=0)
    model.StopGradient("scale", "scale")
    model.AddGradientOperators([model.AveragedLoss(hidden, "loss")])
    optimizer.build_sgd(model, 0.1)
    feed(data=normal(1, 2, 5, 5))
    workspace.RunNetOnce(model.param_init_net)
    want = current.snapshot()
    workspace.CreateNet(model.net)
    for _ in range(3):
        want = c2jax.run(model.net, want)
        workspace.RunNet(model.net)
    for name in "conv", "scale", "loss", "conv_w", "next_w":
        np.testing.assert_allclose(workspace.FetchBlob(name), want.fetch(name), rtol=1e-5, atol=1e-6)


@pytest.mark.cpu
def test_a_net_for_a_device_waits_too(wait, monkeypatch):
    monkeypatch.setattr(devices, "gpu_of", lambda proto: jax.devices()[1])
    with waiting(net(wait, op("Mul", "y one", "z"))):
        feed(one=10)
        put(5)
    assert (fetch("z", "one"), current.store().peek("z").devices()) == ([50, 10], {jax.devices()[1]})


@pytest.mark.parametrize("in_plan", [False, True])
def test_ctrl_c_ends_a_wait(in_plan):
    def interrupt():
        until_waiting()
        time.sleep(0.02)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    step = core.execution_step("both", [core.execution_step("take", core.Net(net(TAKE)))], concurrent_substeps=True)
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        workspace.RunPlan(step) if in_plan else workspace.RunOperatorOnce(TAKE)
    with waiting(net(TAKE)):
        put(5)
    assert fetch("y") == [5]


def test_ctrl_c_while_a_plan_starts_its_threads_ends_those_that_wait(monkeypatch):
    def start(thread):
        if started:
            raise KeyboardInterrupt
        started.append(thread)
        plain(thread)
        until_waiting()

    started, plain = [], threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", start)
    queue, take = current.store().peek("q"), core.execution_step("take", core.Net(net(TAKE)))
    with closing(queue):
        with pytest.raises(KeyboardInterrupt):
            workspace.RunPlan(core.execution_step("both", [take, take], concurrent_substeps=True))
        assert not current.store().owned.paused


@contextmanager
def ctrl_c_at(place):
    """Python answers a signal as a function begins, or after a call. This counts those places in the workspace."""
    places = itertools.count()

    def profile(frame, event, _):
        is_ours = frame.f_globals["__name__"].startswith(("c2jax.compat", "c2jax.runtime.waiting"))
        if event in ("call", "c_return") and is_ours and frame.f_code.co_name[0] != "<" and next(places) == place:
            signal.raise_signal(signal.SIGINT)

    sys.setprofile(profile)
    try:
        yield
    finally:
        sys.setprofile(None)


@pytest.mark.parametrize("between", [[], [python(lambda inputs, outputs: None, "one", "one")], [PUT, TAKE]])
def test_ctrl_c_at_any_place_leaves_the_workspace_free(between):
    feed(x=0, other=0)
    workspace.RunOperatorOnce(op("CreateBlobsQueue", "", "q", capacity=9999))
    workspace.CreateNet(net(COUNT, *between, op("Add", "other one", "other"), name="step"))
    workspace.RunNet("step", 3)
    for place in itertools.count():
        with suppress(KeyboardInterrupt), ctrl_c_at(place):
            workspace.RunNet("step")
            break
        other = threading.Thread(target=workspace.HasBlob, args=["one"], daemon=True)
        other.start(), other.join(10)
        assert not other.is_alive(), place
        assert PUT in between or fetch("count") == fetch("other"), place
    assert place > 10


def test_a_child_workspace_sees_what_its_parent_was_fed_while_it_waited():
    child = workspace.C.Workspace(workspace.C.Workspace.current)
    child.run(net(python(lambda inputs, outputs: feed(one=10)), op("Negative", "one", "z")))
    assert child.fetch_blob("z") == [-10]


def test_a_fetched_queue_is_a_description():
    assert b"BlobsQueue" in workspace.FetchBlob("q")


@pytest.mark.slow
@pytest.mark.parametrize("load", ["workspace.FeedBlob('x', Slow())", "workspace.RunNetOnce(net)"])
def test_the_process_does_not_end_while_a_daemon_copies(load):
    script = f"""if True:
        import threading, time, numpy as np
        from c2jax.compat.python import core, workspace
        class Slow:
            def __array__(self, dtype=None, copy=None):
                began.set(), time.sleep(0.5), print("copied", flush=True)
                return np.ones(3)
        began, net = threading.Event(), core.Net("load")
        net.Python(lambda inputs, outputs: outputs[0].feed(Slow()))([], "x")
        threading.Thread(target=lambda: {load}, daemon=True).start()
        began.wait()
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"copied\n", b"")


@pytest.mark.slow
def test_daemon_loaders_let_the_process_end(monkeypatch):
    monkeypatch.setenv("C2JAX_MODE", "eager")  # Python's exit runs JAX's finalizers, which fails a trace under way
    script = """if True:
        import threading, numpy as np
        from c2jax.compat.python import core, workspace
        def load(name):
            while True:
                workspace.FeedBlob(name, np.ones(9999, np.float32))
                workspace.RunOperatorOnce(core.CreateOperator("Exp", name, name))
                workspace.RunOperatorOnce(core.CreateOperator("EnqueueBlobs", [name + "q", name], name))
        for name, capacity in ("full", 1), ("busy", 10**6):
            workspace.RunOperatorOnce(core.CreateOperator("CreateBlobsQueue", [], name + "q", capacity=capacity))
            threading.Thread(target=load, args=[name], daemon=True).start()
            workspace.RunOperatorOnce(core.CreateOperator("DequeueBlobs", name + "q", "y"))
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")
