"""`ops`: operators and control flow, written as statements inside a `NetBuilder` or a `Task`."""

from __future__ import annotations

from typing import Any, Self

from c2jax.build.blobs import BlobReference, as_blob
from c2jax.build.control import inherit_attributes
from c2jax.build.errors import BuildError
from c2jax.build.execution.branches import add_if_op, add_while_op
from c2jax.build.execution.builders import NetBuilder
from c2jax.build.execution.plans import ExecutionStep
from c2jax.build.net import Net
from c2jax.build.task import Task, TaskGroup

__all__ = ["NetBuilder", "Operations", "ops"]


class _Block(NetBuilder):
    """A builder that has a place in another."""

    def __init__(self, name: str | None = None, **options: Any) -> None:
        self._outer: NetBuilder = NetBuilder.current()
        super().__init__(name, **options)

    def _deliver(self) -> None:
        self._outer.add(self)


class _Loop(_Block):
    def __init__(self, iters: Any, name: str | None) -> None:
        super().__init__(name, _stop_blob_required=True)
        self._iters = iters
        self._count: BlobReference | None = None

    def iter(self) -> BlobReference:
        """The number of the iteration, from 0."""
        if self._count is None:
            raise BuildError("Only a loop that was given a number of iterations counts them.")
        return self._count

    def __enter__(self) -> Self:
        if self._iters is None:
            return super().__enter__()
        limit = as_blob(self._iters) if isinstance(self._iters, BlobReference | str) else ops.Const(self._iters)
        self._count = ops.Const(0)
        super().__enter__()
        ops.stop_if(ops.GE([self._count, limit]))
        return self

    def _end(self) -> None:
        if self._count is not None:
            ops.Add([self._count, ops.Const(1)], self._count)
        super()._end()


class _Guard(_Block):
    _only_once = True

    def __init__(self, has_stopped_blob: Any, name: str | None) -> None:
        super().__init__(name)
        self._stopped = has_stopped_blob

    def has_stopped(self) -> Any:
        """A blob that tells, after the block, whether it was left early."""
        return self._stopped

    def _begin(self) -> None:
        self._stopped = ops.Const(True, self._stopped)

    def _end(self) -> None:
        ops.Const(False, self._stopped)


class _Branch(_Block):
    """One of a chain of If, Elif and Else. They share a blob that says whether one has run."""

    _only_once = True

    def __init__(self, condition: Any, name: str | None, taken: BlobReference | None = None) -> None:
        super().__init__(name)
        self._condition, self._taken = condition, taken

    def Elif(self, cond: Any, name: str | None = None) -> _Branch:
        if self._condition is None:
            raise BuildError("Nothing can follow an Else.")
        return _Branch(cond, name, self._taken)

    def Else(self, name: str | None = None) -> _Branch:
        return self.Elif(None, name)

    def __enter__(self) -> Self:
        self._taken = self._taken or ops.Const(False)
        super().__enter__()
        ops.stop_if(self._taken if self._condition is None else ops.Or([self._taken, ops.Not(self._condition)]))
        ops.Const(True, self._taken)
        return self


class _Subnet(_Block):
    """A block that becomes a net inside an operator."""

    def __init__(self, name: str | None) -> None:
        super().__init__(name, _use_control_ops=True)

    def _body(self) -> Net:
        """Its net, whose requests for setup pass to the net that holds the operator."""
        net = self.get()[0] if self.get() else Net("empty")
        inherit_attributes(self._outer.current_net(), net)
        return net


class _Then(_Subnet):
    def __init__(self, condition: Any, name: str | None) -> None:
        super().__init__(name)
        self._condition = as_blob(condition)

    def _deliver(self) -> None:
        net, arguments = self._outer.current_net(), (self._condition, self._outer._visible(), self._body())
        start = len(net.Proto().op)
        add_if_op(net, *arguments)
        self._outer._last_if = (net, start, len(net.Proto().op), arguments)


class _Otherwise(_Subnet):
    """It replaces the If before it with one that has both branches."""

    def _begin(self) -> None:
        net, _, end, _ = self._outer._last_if or (None,) * 4
        if net is not self._outer.current_net() or len(net.Proto().op) != end:
            raise BuildError("ops.Else must directly follow ops.IfNet. After `with ops.If(c) as b`, use b.Else().")

    def _deliver(self) -> None:
        (net, start, _, (condition, scope, then)), self._outer._last_if = self._outer._last_if, None
        del net.Proto().op[start:]
        add_if_op(net, condition, scope, then, self._body())


class _While(_Subnet):
    _test: Net | None = None

    def _deliver(self) -> None:
        if self._test is None:
            raise BuildError("ops.WhileNet must begin with a `with ops.Condition():` block.")
        condition = self._test.Proto().op[-1].output[-1]
        inherit_attributes(self._outer.current_net(), self._test)
        add_while_op(self._outer.current_net(), condition, self._outer._visible(), self._body(), self._test)


class _Condition(_Subnet):
    def _deliver(self) -> None:
        if not isinstance(self._outer, _While) or self._outer._children or self._outer._test:
            raise BuildError("ops.Condition must be the first thing in an ops.WhileNet block.")
        if not self.get() or not self.get()[0].Proto().op:
            raise BuildError("ops.Condition needs an operator: the output of its last one is the condition.")
        self._outer._test = self.get()[0]


class _Setup(_Block):
    """A block that runs before or after the whole of its task, wherever it was written."""

    def __init__(self, key: str, name: str | None = None, *, at_exit: bool = False) -> None:
        super().__init__(name)
        self._key, self._at_exit, self._use_control_ops = key, at_exit, False

    def _deliver(self) -> None:
        self._outer.current_net().add_attribute(self._key, self)
        self._outer._scope |= self._used()

    def setup(self, net: Net) -> ExecutionStep | None:
        return None if self._at_exit else self.as_step()

    def exit(self, net: Net) -> ExecutionStep | None:
        return self.as_step() if self._at_exit else None


class _Reporter(_Block):
    def __init__(self, interval_ms: int, name: str | None, *, local: bool = False) -> None:
        super().__init__(name)
        self._interval_ms, self._local = interval_ms, local

    def _deliver(self) -> None:
        step = self.as_step()
        step.RunEveryMillis(self._interval_ms)
        if self._local:
            TaskGroup.current().report_step(step, interval_ms=self._interval_ms)
        else:
            self._outer.current_net().add_attribute(Task.REPORT_STEP, step)


class Operations:
    """Any name that is not defined here is a method of the current net, such as an operator or `Const`."""

    def __getattr__(self, op_type: str) -> Any:
        if op_type.startswith("_") or NetBuilder.current(required=False) is None:
            raise AttributeError(f"ops.{op_type} works only inside `with NetBuilder():` or `with Task():`")
        return getattr(self.net(), op_type)

    def net(self, net: Net | None = None, name: str | None = None) -> Net:
        """The current net. Given a net, this appends it and makes it current; given a name, it starts one."""
        builder: NetBuilder = NetBuilder.current()
        return builder.current_net(name) if net is None else builder.add(net)

    def task_group(self) -> TaskGroup:
        """A group whose tasks run side by side at this point."""
        return _NestedGroup()

    def stop(self) -> None:
        """Leave the innermost block, be it a loop, an If or a guard."""
        self.stop_if(self.Const(True))

    def stop_if(self, blob: Any) -> None:
        NetBuilder.current().stop_if(blob)

    def loop(self, iters: Any = None, name: str | None = None) -> _Loop:
        """Repeat a block `iters` times, which may be a blob, or else until it stops."""
        return _Loop(iters, name)

    def stop_guard(self, has_stopped_blob: Any = None, name: str | None = None) -> _Guard:
        """A block that runs once, and that a stop inside it does not reach past."""
        return _Guard(has_stopped_blob, name)

    def If(self, cond: Any, name: str | None = None) -> Any:
        """A block that runs if `cond` holds. Its `Elif` and `Else` methods open the alternatives."""
        return self.IfNet(cond, name) if NetBuilder.current()._use_control_ops else _Branch(cond, name)

    def IfNet(self, cond: Any, name: str | None = None) -> NetBuilder:
        """A block that becomes an If operator. Blobs that first appear in it are its own."""
        return _Then(cond, name)

    def Else(self, name: str | None = None) -> NetBuilder:
        return _Otherwise(name)

    def WhileNet(self, name: str | None = None) -> NetBuilder:
        """A block that becomes a While operator. It begins with a `Condition`."""
        return _While(name)

    def Condition(self, name: str | None = None) -> NetBuilder:
        return _Condition(name)

    def task_init(self) -> NetBuilder:
        return _Setup(Task.TASK_SETUP)

    def task_exit(self) -> NetBuilder:
        return _Setup(Task.TASK_SETUP, at_exit=True)

    def task_instance_init(self) -> NetBuilder:
        return _Setup(Task.TASK_INSTANCE_SETUP)

    def task_instance_exit(self) -> NetBuilder:
        return _Setup(Task.TASK_INSTANCE_SETUP, at_exit=True)

    def local_init(self) -> NetBuilder:
        """A block that runs before all the tasks of the node."""
        return _Setup(TaskGroup.LOCAL_SETUP)

    def local_exit(self, name: str | None = None) -> NetBuilder:
        return _Setup(TaskGroup.LOCAL_SETUP, name, at_exit=True)

    def task_reporter(self, interval_ms: int = 1000, name: str | None = None) -> NetBuilder:
        """A block that runs on a timer for as long as the task does."""
        return _Reporter(interval_ms, name)

    def local_reporter(self, interval_ms: int = 1000, name: str | None = None) -> NetBuilder:
        return _Reporter(interval_ms, name, local=True)


class _NestedGroup(TaskGroup):
    def __exit__(self, *exception: Any) -> None:
        super().__exit__(*exception)
        if exception[0] is None:
            NetBuilder.current().add(self.to_task().get_step())


ops = Operations()
