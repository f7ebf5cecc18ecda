"""Builders of plans: steps that run nets or other steps, a number of times or until a blob says stop."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from c2jax.build.blobs import ScopedName
from c2jax.build.errors import BuildError
from c2jax.build.net import Net
from c2jax.proto import NetDef, caffe2_pb2
from c2jax.proto.caffe2_pb2 import PlanDef


class ExecutionStep:
    """Runs either nets or substeps, in order unless they are concurrent."""

    def __init__(self, name: str, nets: Net | Iterable[Net] | None = None, num_iter: int | None = None) -> None:
        self._step = caffe2_pb2.ExecutionStep(name=name or "step", num_iter=num_iter)
        self._nets: dict[str, Net] = {}
        self._substeps: list[ExecutionStep] = []
        self._is_used = False
        self._served: set[str] = set()  # the kinds of setup that a task has already put into this step
        for net in as_list(nets):
            self.AddNet(net)

    def __str__(self) -> str:
        return self._step.name

    def Name(self) -> str:
        return self._step.name

    def Proto(self) -> caffe2_pb2.ExecutionStep:
        return self._step

    def HasNets(self) -> bool:
        return bool(self._step.network)

    def HasSubsteps(self) -> bool:
        return bool(self._step.substep)

    def Nets(self) -> list[Net]:
        """Every net that the step needs, those of its substeps included."""
        return list(self._nets.values())

    def Substeps(self) -> list[ExecutionStep]:
        return self._substeps

    def get_net(self, name: str) -> Net:
        return self._nets[name]

    def get_all_attributes(self, name: str) -> list[Any]:
        return [found for net in self.Nets() for found in net.get_attributes(name)]

    def SetIter(self, num_iter: int) -> None:
        self._open().num_iter = num_iter

    def SetCreateWorkspace(self, create_workspace: bool) -> None:
        self._open().create_workspace = create_workspace

    def SetNumConcurrentInstances(self, num_concurrent_instances: int) -> None:
        self._open().num_concurrent_instances = num_concurrent_instances

    def SetOnlyOnce(self, only_once: bool) -> None:
        self._open().only_once = only_once

    def SetShouldStopBlob(self, should_stop_blob: Any) -> None:
        self._open().should_stop_blob = str(should_stop_blob)

    def SetConcurrentSubsteps(self, concurrent_substeps: bool) -> None:
        self._open().concurrent_substeps = concurrent_substeps

    def RunEveryMillis(self, interval: int) -> None:
        """Run on a timer beside the other substeps of the parent step, and once more when they end."""
        self._step.run_every_ms = interval

    def SetReportNet(self, report_net: Net, report_interval: int) -> None:
        """Run a net every `report_interval` seconds while the step runs, and once more when it ends."""
        self._open().report_net = _enlist(self._nets, report_net)
        self._step.report_interval = report_interval

    def AddNet(self, net: Net) -> ExecutionStep:
        if self.HasSubsteps():
            raise BuildError(f"Step {self.Name()!r} has substeps, so it cannot have nets. Wrap the net in a step.")
        self._open().network.append(_enlist(self._nets, net))
        return self

    def AddSubstep(self, substep: ExecutionStep | caffe2_pb2.ExecutionStep) -> ExecutionStep:
        if self.HasNets():
            raise BuildError(f"Step {self.Name()!r} has nets, so it cannot have substeps. Wrap the nets in a step.")
        if not isinstance(substep, ExecutionStep):
            self._open().substep.append(substep)
        elif _take(substep, self._open().substep, self._nets):
            self._substeps.append(substep)
        return self

    def _open(self) -> caffe2_pb2.ExecutionStep:
        if self._is_used:
            raise BuildError(f"Step {self.Name()!r} was copied into a plan or another step. Change it before that.")
        return self._step

    @classmethod
    def create_from_proto(
        cls,
        step_proto: caffe2_pb2.ExecutionStep,
        net_obj_dict: dict[str, Net],
        net_proto_dict: Mapping[str, NetDef],
    ) -> ExecutionStep:
        """Nets that `net_obj_dict` lacks are built from `net_proto_dict`, and added to it."""

        def net(name: str) -> Net:
            if name not in net_obj_dict:
                net_obj_dict[name] = Net(net_proto_dict[name])
            return net_obj_dict[name]

        step = cls(step_proto.name)
        step._step.CopyFrom(step_proto)
        step._step.ClearField("network")
        step._step.ClearField("substep")
        for field in ("report_net", "criteria_network"):
            if name := getattr(step_proto, field):
                setattr(step._step, field, _enlist(step._nets, net(name)))
        for name in step_proto.network:
            step.AddNet(net(name))
        for substep in step_proto.substep:
            step.AddSubstep(cls.create_from_proto(substep, net_obj_dict, net_proto_dict))
        return step


class Plan:
    """Steps that run one after another, with a copy of each net as it was when it was added."""

    def __init__(self, name_or_step: str | ExecutionStep) -> None:
        if not isinstance(name_or_step, str | ExecutionStep):
            raise ValueError(f"A plan takes a name or an ExecutionStep, not a {type(name_or_step).__name__}.")
        self._plan = PlanDef(name=str(name_or_step))
        self._nets: dict[str, Net] = {}
        self._steps: list[ExecutionStep] = []
        if isinstance(name_or_step, ExecutionStep):
            self.AddStep(name_or_step)

    def __str__(self) -> str:
        return self._plan.name

    def Proto(self) -> PlanDef:
        return self._plan

    def Nets(self) -> list[Net]:
        return list(self._nets.values())

    def Steps(self) -> list[ExecutionStep]:
        return self._steps

    def get_all_attributes(self, name: str) -> list[Any]:
        return [found for net in self.Nets() for found in net.get_attributes(name)]

    def AddNets(self, nets: Iterable[Net]) -> None:
        for net in nets:
            known = len(self._nets)
            _enlist(self._nets, net)
            if len(self._nets) > known:
                self._plan.network.append(net.Proto())

    def AddStep(self, step: ExecutionStep | Net) -> None:
        step = to_execution_step(step)
        if _take(step, self._plan.execution_step, {}):
            self._steps.append(step)
            self.AddNets(step.Nets())

    @classmethod
    def create_from_proto(cls, plan_proto: PlanDef) -> Plan:
        plan, built = cls(plan_proto.name), dict[str, Net]()
        protos = {net.name: net for net in plan_proto.network}
        for step in plan_proto.execution_step:
            plan.AddStep(ExecutionStep.create_from_proto(step, built, protos))
        return plan


def _enlist(nets: dict[str, Net], net: Net) -> str:
    """A plan refers to its nets by name."""
    if not isinstance(net, Net):
        raise TypeError(f"A step runs Nets or other steps, not a {type(net).__name__}.")
    name: str = net.Proto().name
    if nets.setdefault(name, net) is not net and nets[name].Proto() != net.Proto():
        raise BuildError(f"Two different nets are named {name!r}. Rename one before it is added to a step.")
    return name


def _take(step: ExecutionStep, protos: Any, nets: dict[str, Net]) -> bool:
    """Copy a step into its parent, unless it runs nothing."""
    step._is_used = True
    if not step.HasNets() and not step.HasSubsteps():
        return False
    protos.append(step.Proto())
    for net in step.Nets():
        _enlist(nets, net)
    return True


def as_list(items: Any) -> list[Any]:
    return [] if items is None else list(items) if isinstance(items, list | tuple) else [items]


def execution_step(
    default_name: str,
    steps_or_nets: Any,
    num_iter: int | None = None,
    report_net: Net | None = None,
    report_interval: int | None = None,
    concurrent_substeps: bool | None = None,
    should_stop_blob: Any = None,
    only_once: bool | None = None,
    num_concurrent_instances: int | None = None,
    create_workspace: bool = False,
    run_every_ms: int | None = None,
) -> ExecutionStep:
    """A step that runs nets, steps or net builders: once, `num_iter` times, or until `should_stop_blob`."""
    if should_stop_blob is not None and num_iter is not None:
        raise BuildError(f"Step {default_name!r} has both should_stop_blob and num_iter. Keep one.")
    step = ExecutionStep(default_name, num_iter=1 if num_iter is None and should_stop_blob is None else num_iter)
    settings: dict[str, Any] = dict(  # noqa: C408
        should_stop_blob=None if should_stop_blob is None else str(should_stop_blob),
        only_once=only_once,
        concurrent_substeps=concurrent_substeps,
        num_concurrent_instances=num_concurrent_instances,
        create_workspace=create_workspace or None,
        run_every_ms=run_every_ms,
    )
    step.Proto().MergeFrom(caffe2_pb2.ExecutionStep(**settings))
    if report_net is not None:
        if report_interval is None:
            raise BuildError(f"Step {default_name!r} has a report_net, so it needs a report_interval, in seconds.")
        step.SetReportNet(report_net, report_interval)
    parts = as_list(steps_or_nets)
    only_nets = all(isinstance(part, Net) for part in parts)
    for part in parts:
        step.AddNet(part) if only_nets else step.AddSubstep(to_execution_step(part))
    return step


def to_execution_step(step_or_nets: Any, default_name: str | None = None) -> ExecutionStep:
    """A step as it is, or one that runs a net, a list, or what a `NetBuilder` holds."""
    if isinstance(step_or_nets, ExecutionStep):
        return step_or_nets
    if isinstance(step_or_nets, Net | list | tuple):
        return execution_step(default_name or "step", step_or_nets)
    if not hasattr(step_or_nets, "as_step"):
        raise TypeError(f"A step runs Nets or other steps, not a {type(step_or_nets).__name__}.")
    step: ExecutionStep = step_or_nets.as_step(default_name)
    return step


def scoped_execution_step(name: str, *args: Any, **kwargs: Any) -> ExecutionStep:
    """`execution_step`, with its name under the current name scope."""
    return execution_step(ScopedName(name) if name else name, *args, **kwargs)
