"""Operators, nets, plans, tasks and jobs as indented pseudocode."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from os.path import commonprefix
from typing import Any

from c2jax.build.errors import BuildError
from c2jax.build.execution.jobs import Job
from c2jax.build.execution.plans import ExecutionStep, Plan
from c2jax.build.net import Net
from c2jax.build.task import Task, TaskGroup
from c2jax.proto import Argument, NetDef, OperatorDef

Lines = Iterator[str]


def to_string(obj: Any, factor_prefixes: bool = False, c2_syntax: bool = True) -> str:
    """A net reads as the calls that would build it, or without `c2_syntax` as `y = Relu(x)`.

    In that form, `factor_prefixes` writes the scope that several blobs share only once.
    """
    return "\n".join(_Printer(factor_prefixes, c2_syntax).lines(obj))


def debug_net(net: Net) -> Net:
    """A copy of the net that prints each operator before it runs it."""
    result = net.Clone(net.Name())
    del result.Proto().op[:]
    for op in net.Proto().op:
        result.LogInfo(to_string(op))
        result.extend_ops([op])
    return result


@dataclass(frozen=True)
class _Printer:
    factor_prefixes: bool
    c2_syntax: bool

    def lines(self, obj: Any) -> Lines:
        match obj:
            case OperatorDef():
                yield from self._operator(obj, None)
            case Net():
                yield from self.lines(obj.Proto())
            case NetDef():
                name = _name(obj.name)
                yield f"{name} = core.Net({obj.name!r})" if self.c2_syntax else f"# net: {name}"
                for op in obj.op:
                    yield from self._operator(op, name if self.c2_syntax else None)
            case ExecutionStep():
                yield from self._step(obj)
            case Plan():
                yield from self._each(obj.Steps())
            case Task():
                outputs = ", ".join(map(_name, obj.output_list().names()))
                header = f"Task(node={_name(obj.node)}, name={_name(obj.name)}, outputs=Output[{outputs}])"
                yield from _block(header, self.lines(obj.get_step()))
            case TaskGroup():
                yield from _block("TaskGroup()", self._each(obj.tasks_by_node().tasks()))
            case Job():
                yield from self._job(obj)
            case _:
                raise BuildError(f"Give an operator, a net, a step, a plan, a task or a job, not {obj!r:.80}.")

    def _each(self, parts: Iterable[Any]) -> Lines:
        return (line for part in parts for line in self.lines(part))

    def _operator(self, op: OperatorDef, net: str | None) -> Lines:
        arguments = [f"{_name(each.name)}={_value(each)!r}" for each in op.arg if not each.HasField("n")]
        if (device := op.device_option).device_type or device.device_id or device.node_name:
            arguments.append(f"device_option=DeviceOption{device.device_type, device.device_id, device.node_name}")
        if net is not None:
            yield f"{net}.{_name(op.type)}({', '.join([str(list(op.input)), str(list(op.output)), *arguments])})"
        else:
            call = f"{_name(op.type)}({', '.join(filter(None, [self._blobs(op.input), *arguments]))})"
            yield f"{self._blobs(op.output)} = {call}" if op.output else call
        for each in op.arg:
            if each.HasField("n"):
                yield from _block(f"arg: {_name(each.name)}", self.lines(each.n))

    def _blobs(self, names: Sequence[str]) -> str:
        shared = commonprefix(list(names)) if self.factor_prefixes and len(names) > 1 else ""  # noqa: RUF071
        rest = ", ".join(_name(name.removeprefix(shared)) for name in names)
        return f"{_name(shared)}[{rest}]" if shared else rest

    def _step(self, step: ExecutionStep) -> Lines:
        proto = step.Proto()
        if proto.report_net:
            yield from _block(f"report_net({proto.report_interval})", self.lines(step.get_net(proto.report_net)))
        parallel = proto.concurrent_substeps and len(step.Substeps()) > 1
        lines = self._parts(step, parallel)
        if proto.num_concurrent_instances > 1:
            lines = _block(f"parallel(num_instances={proto.num_concurrent_instances})", lines)
        elif parallel:
            lines = _block("parallel()", lines)
        if proto.should_stop_blob:
            lines = _block("once()" if proto.only_once else "loop()", lines)
        elif proto.num_iter > 1:
            lines = _block(f"loop({proto.num_iter})", lines)
        yield from lines

    def _parts(self, step: ExecutionStep, parallel: bool) -> Lines:
        for part in [*map(step.get_net, step.Proto().network), *step.Substeps()]:
            lines = self.lines(part)
            if isinstance(part, ExecutionStep) and (interval := part.Proto().run_every_ms):
                lines = _block(f"reporter({_name(part)}, interval_ms={interval})", lines)
            elif parallel:
                lines = _block(f"step({_name(part)})", lines)
            yield from lines
            if stop := step.Proto().should_stop_blob:
                yield f"yield stop_if({_name(stop)})"

    def _job(self, job: Job) -> Lines:
        for name in "init_group", "epoch_group", "stop_conditions", "download_group", "exit_group":
            part = getattr(job, name)
            if isinstance(part, TaskGroup):
                lines = self._each(part.tasks_by_node().tasks())
            else:
                lines = (self._blobs(list(map(str, output.names))) for output in part)
            yield from _block(f"Job.current().{name}", lines)


def _block(header: str, body: Iterable[str]) -> Lines:
    yield f"with {header}:"
    yield from [f"    {line}" for line in body] or ["    pass"]


def _name(named: Any) -> str:
    """In quotes if it could pass for code, or for another line."""
    name = str(named)
    return name if re.fullmatch(r"[\w/.: -]*", name) else repr(name)


def _value(argument: Argument) -> Any:
    def readable(value: Any) -> Any:
        return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value

    for field in "f", "i", "s":
        if argument.HasField(field):
            return readable(getattr(argument, field))
    return list(map(readable, [*argument.floats, *argument.ints, *argument.strings]))
