"""Plans, net builders and tasks, built as scripts build them and run on a workspace."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from c2jax.build import control
from c2jax.build.blobs import BlobReference
from c2jax.build.errors import BuildError
from c2jax.build.execution.plans import Plan, execution_step, to_execution_step
from c2jax.build.net import Net
from c2jax.build.net_builder import NetBuilder, ops
from c2jax.build.scopes import NameScope
from c2jax.build.task import Node, Task, TaskGroup, final_output
from c2jax.compat.python.session import LocalSession
from c2jax.compat.workspaces import Workspace


def run(step, **blobs):
    workspace = Workspace()
    for name, value in blobs.items():
        workspace.feed_blob(name, np.asarray(value))
    workspace.run(to_execution_step(step))
    return workspace


def adder(name):
    net = Net("add")
    net.Add([name, "one"], name)
    return net


def condition(op_type):
    net = Net("condition")
    net.AddExternalOutput(getattr(net, op_type)(["x", "three"]))
    return net


@pytest.mark.parametrize(
    ("loop", "test", "from_0", "from_5"),
    [
        (control.While, "LT", 3, 5),
        (control.Until, "GE", 3, 5),
        (control.DoWhile, "LT", 3, 7),
        (control.DoUntil, "GE", 3, 7),
    ],
)
def test_loops_between_nets(loop, test, from_0, from_5):
    step = loop("loop", condition(test), [adder("x"), adder("y")])
    assert run(step, x=0, y=0, one=1, three=3).fetch_blob("y") == from_0
    assert run(control.For("twice", step, 2), x=5, y=5, one=1, three=3).fetch_blob("y") == from_5


@pytest.mark.parametrize("x", [0, 5])
def test_branches_between_nets(x):
    either = control.MergeConditionNets("either", [condition("LT"), condition("GE")], "Or")
    steps = [
        control.If("if", condition("LT"), adder("a"), adder("b")),
        control.SwitchNot("switch", (condition("LT"), adder("c")), (either, adder("d"))),
    ]
    workspace = run(steps, x=x, one=1, three=3, **dict.fromkeys("abcd", 0))
    assert [workspace.fetch_blob(name) for name in "abcd"] == ([1, 0, 0, 0] if x < 3 else [0, 1, 1, 0])


def test_a_plan_survives_its_proto():
    step = execution_step("outer", [adder("x"), execution_step("inner", adder("x"), 2)], num_iter=3)
    assert run(Plan.create_from_proto(Plan(step).Proto()).Steps(), x=0, one=1).fetch_blob("x") == 9
    with pytest.raises(BuildError, match="Change it before"):
        step.SetIter(1)


def test_blocks_nest_and_can_be_entered_again():
    with NetBuilder() as builder:
        low, middle, high, stops = (ops.Const(0) for _ in range(4))
        one = ops.Const(1)
        with ops.loop(6) as loop:
            with ops.If(ops.LT([loop.iter(), one])) as branch:
                ops.Add([low, one], low)
            with branch.Elif(ops.LT([loop.iter(), ops.Const(3)])) as branch:
                ops.Add([middle, one], middle)
            with branch.Else(), ops.loop(loop.iter()):
                ops.Add([high, one], high)
            with ops.stop_guard() as guard:
                with ops.loop(1):
                    pass
                ops.stop_if(ops.LT([loop.iter(), ops.Const(2)]))
                ops.Add([stops, one], stops)
    workspace = run(builder)
    assert [workspace.fetch_blob(blob) for blob in (low, middle, high, stops)] == [1, 2, 3 + 4 + 5, 4]
    assert not workspace.fetch_blob(guard.has_stopped())


@pytest.mark.parametrize(("c", "power"), [(True, 4), (False, 3)])
def test_control_operators_and_their_gradients(c, power):
    x = BlobReference("x")
    with NameScope("scope"), NetBuilder(_use_control_ops=True) as builder:
        y, i = ops.Copy(x, "y"), ops.Const(0)
        with ops.IfNet(BlobReference("c")):
            ops.Copy(ops.Mul([y, x], "own"), y)
        with ops.Else():
            pass
        with ops.WhileNet():
            with ops.Condition():
                ops.LT([i, ops.Const(2)])
            ops.Add([i, ops.Const(1)], i)
            ops.Mul([y, x], y)
    (net,) = builder.get()
    gradient = net.AddGradientOperators([y])[x]
    workspace = run(net, x=np.float32([1.5]), c=c)
    assert_allclose(workspace.fetch_blob(gradient), power * 1.5 ** (power - 1))
    assert not workspace.has_blob("scope/own")


@pytest.mark.parametrize(
    ("block", "message"),
    [(ops.loop, "never end"), (ops.Else, "directly follow"), (ops.WhileNet, "Condition"), (ops.Condition, "first")],
)
def test_a_misplaced_block_is_refused(block, message):
    with pytest.raises(BuildError, match=message), NetBuilder(), block():
        pass
    assert NetBuilder.current(required=False) is None


def test_instances_share_the_blobs_of_their_task_only():
    with TaskGroup() as group, Node("trainer"), Task(num_instances=3) as task:
        own = ops.CreateCounter([], "own")
        with ops.task_init():
            shared, total = ops.CreateCounter([], "shared"), ops.Const(0)
        with ops.loop(2):
            ops.CountUp(own)
            ops.CountUp(shared)
        with ops.task_instance_exit():
            ops.Add([total, ops.RetrieveCount(own)], total)
        with ops.task_reporter(10**6):
            reported = ops.RetrieveCount(own)
        with ops.task_exit():
            output = final_output([ops.RetrieveCount(shared), total, reported])
    assert task.name == "trainer/task"
    workspace = Workspace()
    with LocalSession(workspace) as session:
        session.run(group)
    assert output.fetch() == [6, 6, 2]
    assert not workspace.has_blob("shared")


def test_a_lone_task_leaves_its_blobs_and_runs_its_setup_once():
    with Task() as task:
        with ops.local_init():
            ops.Add(["x", "x"], "x")
        with ops.task_group(), Task(workspace_type="global"), ops.task_init():
            ops.Add(["x", "x"], "x")
        ops.Copy("x", "y")
    workspace = run([], x=1)
    LocalSession(workspace).run(task)
    assert workspace.fetch_blob("y") == 4
