"""Running a PlanDef: its steps say which nets run, how often, and which of them side by side."""

import contextvars
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from c2jax.errors import BlobError, Error, near
from c2jax.proto import NetDef
from c2jax.proto.caffe2_pb2 import ExecutionStep, PlanDef
from c2jax.runtime.waiting import cancelled_if
from c2jax.values import describe

RunNet: TypeAlias = Callable[[NetDef], Any]
Fetch: TypeAlias = Callable[[str], Any]
Nest: TypeAlias = Callable[[], tuple[RunNet, Fetch, "Nest"]]

_POLL = 0.1  # seconds. A Ctrl-C that comes just before a wait is answered only after it


def run_plan(plan: PlanDef, run_net: RunNet, fetch: Fetch, nest: Nest | None = None) -> None:
    """Run a plan through callbacks, which concurrent steps call from threads of their own.

    `fetch` raises KeyError for a missing blob. `nest` gives the callbacks of a new workspace that sees
    the blobs of this one, for steps with `create_workspace`; without it, such steps share this one.
    The first error in any thread stops all steps, before their next net or where they wait on a queue, and is raised.
    """
    nets: dict[str, NetDef] = {}
    for net in plan.network:
        if nets.setdefault(net.name, net) != net:
            raise Error(f"Plan {plan.name!r} has two different nets named {net.name!r}. Rename one.")
    for step in _within(plan.execution_step):
        if fault := _fault(step, nets):
            raise Error(f"Plan {plan.name!r}, step {step.name!r}: {fault}.")
    runner = _Runner(nets, run_net, fetch, nest)
    with cancelled_if(lambda: bool(runner.failures)):
        for step in plan.execution_step:
            runner.run(step)
            if runner.failures:
                raise runner.failures[0]


def _within(steps: Iterable[ExecutionStep]) -> Iterator[ExecutionStep]:
    for step in steps:
        yield step
        yield from _within(step.substep)


def _fault(step: ExecutionStep, nets: Mapping[str, NetDef]) -> str | None:
    for name in [*step.network, *filter(None, [step.report_net, step.criteria_network])]:
        if name not in nets:
            return f"the plan has no net {name!r}{near(name, nets)}"
    if step.network and step.substep:
        return "it has both nets and substeps; put the nets in a substep of their own"
    if step.should_stop_blob and step.HasField("num_iter"):
        return "it has both should_stop_blob and num_iter; keep one"
    if step.only_once and not step.should_stop_blob:
        return "only_once needs a should_stop_blob; use num_iter=1"
    if step.report_net and not step.HasField("report_interval"):
        return "its report_net needs a report_interval, in seconds"
    if step.criteria_network and len(nets[step.criteria_network].external_output) != 1:
        return "its criteria_network must have one external output, which says whether to go on"
    return None


@dataclass(frozen=True)
class _Runner:
    nets: Mapping[str, NetDef]
    run_net: RunNet
    fetch: Fetch
    nest: Nest | None
    failures: list[BaseException] = field(default_factory=list)  # shared by all threads

    def run(self, step: ExecutionStep) -> None:
        runner = self
        if step.create_workspace and self.nest:
            run_net, fetch, nest = self.nest()
            runner = replace(self, run_net=run_net, fetch=fetch, nest=nest)
        runner._report_around(step)

    def _report_around(self, step: ExecutionStep) -> None:
        reports = [(partial(self.run, s), s.run_every_ms / 1000) for s in step.substep if s.HasField("run_every_ms")]
        if step.report_net:
            reports.append((partial(self.run_net, self.nets[step.report_net]), step.report_interval))
        done = threading.Event()

        def repeat(report: Callable[[], Any], seconds: float) -> None:
            while not done.wait(seconds):
                report()
            report()  # the last report shows the final state

        with self._threads([partial(repeat, *each) for each in reports]):
            try:
                self._iterate(step)
            finally:
                done.set()

    def _iterate(self, step: ExecutionStep) -> None:
        """The stop blob is read after each part, so the first part runs even if the blob is true already."""
        parts = self._parts(step)
        endless = step.criteria_network or (step.should_stop_blob and not step.only_once)
        for _ in range(step.num_iter) if step.HasField("num_iter") else itertools.count() if endless else [0]:
            if step.criteria_network and not self._meets(step, self.nets[step.criteria_network]):
                return
            for part in parts or [lambda: None]:
                if self.failures:
                    return
                part()
                if step.should_stop_blob and self._stops(step):
                    return

    def _parts(self, step: ExecutionStep) -> list[Callable[[], Any]]:
        if step.network:
            return [partial(self.run_net, self.nets[name]) for name in step.network]
        parts: list[Callable[[], Any]] = [partial(self.run, s) for s in step.substep if not s.HasField("run_every_ms")]
        if step.concurrent_substeps or step.num_concurrent_instances > 1:
            return [partial(self._side_by_side, parts * max(step.num_concurrent_instances, 1))]
        return parts

    def _side_by_side(self, parts: list[Callable[[], Any]]) -> None:
        with self._threads(parts):
            pass

    @contextmanager
    def _threads(self, jobs: list[Callable[[], Any]]) -> Iterator[None]:
        """Start the jobs, and wait for them at the end of the block."""

        def guarded(job: Callable[[], Any], ended: threading.Event) -> None:
            try:
                job()
            except BaseException as error:
                self.failures.append(error)
            ended.set()

        def wait() -> None:
            for ended in ends:  # before Python 3.13, a `join` that Ctrl-C interrupts marks its thread as ended
                while not ended.wait(_POLL):
                    pass

        ends: list[threading.Event] = []
        try:
            for job in jobs:
                ended = threading.Event()
                threading.Thread(target=contextvars.copy_context().run, args=(guarded, job, ended)).start()
                ends.append(ended)
            yield
            wait()
        except BaseException as error:  # Ctrl-C among them
            self.failures.append(error)
            wait()
            raise

    def _meets(self, step: ExecutionStep, criteria: NetDef) -> bool:
        self.run_net(criteria)
        return self._flag(step, criteria.external_output[0])

    def _stops(self, step: ExecutionStep) -> bool:
        try:
            return self._flag(step, step.should_stop_blob)
        except KeyError:
            if any(step.should_stop_blob in op.output for net in self.nets.values() for op in net.op):
                return False  # a later net writes it
            raise BlobError(
                f"Step {step.name!r} stops on blob {step.should_stop_blob!r}, "
                "which is not in the workspace and which no net of the plan writes."
            ) from None

    def _flag(self, step: ExecutionStep, name: str) -> bool:
        value = self.fetch(name)
        if getattr(value, "dtype", None) != np.dtype(bool) or value.size != 1:
            raise BlobError(f"Step {step.name!r} needs one bool in blob {name!r}, which is {describe(value)}.")
        return bool(value.item())
