"""The plan runner alone. Its nets are stand-ins, which log their names and act on a dict."""

import threading

import numpy as np
import pytest

import c2jax
from c2jax.proto.caffe2_pb2 import ExecutionStep as Step
from c2jax.proto.caffe2_pb2 import PlanDef
from c2jax.runtime.plan_defs import run_plan
from tests.nets import net, op

NETS = [net(name=name) for name in "abc"] + [net(op("Not", "x", "stop"), name="test", outputs="stop")]


def run(*steps, blobs=None, **actions):
    log = []

    def run_net(proto):
        log.append(proto.name)
        actions.get(proto.name, list)()

    run_plan(PlanDef(network=NETS, execution_step=steps), run_net, ({} if blobs is None else blobs).__getitem__)
    return log


def answers(*values):
    """A workspace, and a net that puts the next of the values in its stop blob."""
    blobs, rest = {}, iter(values)
    return {"blobs": blobs, "test": lambda: blobs.update(stop=np.array(next(rest)))}


def test_steps_repeat_and_nest():
    inner = [Step(network="a", num_iter=2), Step(network="b"), Step(network="c", num_iter=0)]
    assert run(Step(substep=inner, num_iter=2), Step(network="c")) == list("aabaabc")


def test_a_stop_blob_is_read_after_each_net():
    step = Step(network=["a", "test", "b"], should_stop_blob="stop")
    assert run(step, **answers(False, True)) == ["a", "test", "b", "a", "test"]
    assert run(step, blobs={"stop": np.array([True])}) == ["a"]
    step.only_once = True
    assert run(step, **answers(False)) == ["a", "test", "b"]


def test_a_criteria_network_runs_before_each_iteration():
    assert run(Step(network="a", criteria_network="test"), **answers(True, False)) == ["test", "a", "test"]


def test_concurrent_substeps_and_instances_overlap():
    meeting = threading.Barrier(4, timeout=10)
    step = Step(substep=[Step(network="a"), Step(network="b")], concurrent_substeps=True, num_concurrent_instances=2)
    assert sorted(run(step, a=meeting.wait, b=meeting.wait)) == list("aabb")


def test_an_error_stops_the_other_substeps_and_is_raised():
    step = Step(substep=[Step(network="a", num_iter=2**62), Step(network="b")], concurrent_substeps=True)
    with pytest.raises(ZeroDivisionError):
        run(step, Step(network="c"), b=lambda: 1 / 0, c=pytest.fail)


def test_reports_run_on_a_timer_and_at_the_end():
    assert run(Step(network="a", report_net="b", report_interval=1000)) == ["a", "b"]
    reported = threading.Event()
    step = Step(substep=[Step(network="b", run_every_ms=1), Step(network="ac")])
    log = run(step, a=lambda: reported.wait(10), b=reported.set)
    assert log.index("b") < log.index("c")
    assert log[-1] == "b"


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (Step(network=["tset"]), "no net 'tset'"),
        (Step(network="a", substep=[Step()]), "both nets and substeps"),
        (Step(network="a", should_stop_blob="stop", num_iter=1), "keep one"),
        (Step(network="a", only_once=True), "only_once"),
        (Step(network="a", report_net="b"), "report_interval"),
        (Step(network="a", criteria_network="b"), "one external output"),
        (Step(network="a", should_stop_blob="typo"), "'typo'"),
        (Step(network="a", should_stop_blob="number"), "one bool"),
    ],
)
def test_a_bad_step_says_what_is_wrong(step, message):
    with pytest.raises(c2jax.Error, match=message):
        run(Step(substep=[step]), blobs={"number": np.array(1)})
