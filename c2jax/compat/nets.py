"""Nets and plans, run on a store."""

import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import nullcontext
from copy import deepcopy
from itertools import groupby
from threading import Thread
from typing import Any, NamedTuple

import jax

from c2jax.build import reruns
from c2jax.build.execution.plans import ExecutionStep, Plan
from c2jax.compat import devices
from c2jax.compat.locking import has_own_handler, uninterrupted
from c2jax.compat.protos import message
from c2jax.compat.store import Store
from c2jax.devices import find_device
from c2jax.errors import Error, MissingBlobError, near
from c2jax.ir.graph import Site
from c2jax.kernels.target import TARGET, targeting
from c2jax.modes import choosing, steady
from c2jax.proto import NetDef, OperatorDef
from c2jax.proto.caffe2_pb2 import PlanDef
from c2jax.runtime import plan_defs
from c2jax.runtime.spans import Span, Step, steps_of
from c2jax.runtime.waiting import cancelled_if


class _Part(NamedTuple):
    """Steps that run atomically. What a queue operator does cannot be undone, so a net is cut around those."""

    steps: Sequence[Step]
    reads: frozenset[str] | None  # None if that cannot be told
    queues: bool

    @classmethod
    def of(cls, steps: Sequence[Step], queues: bool) -> "_Part":
        whole = steps[0].graph if isinstance(steps[0], Span) and not steps[1:] else None
        return cls(steps, frozenset(var.name for var in whole.inputs) if whole else None, queues)


class Net:
    """A net that is bound to a workspace. It keeps the random streams that its `random_seed`s started."""

    def __init__(self, store: Store, proto: NetDef, is_lazy: bool = False) -> None:
        """A net that `is_lazy` stores only the inner blobs that the script has read before."""
        self.store, self.proto = store, deepcopy(proto)  # later changes to the caller's net do not count
        runs = groupby(steps_of(self.proto, own_state=True), lambda step: isinstance(step, Span) and step.queues)
        self._parts = [_Part.of([*steps], queues) for queues, steps in runs]
        self._has_queues, self._cancels = any(part.queues for part in self._parts), 0
        self._seeded: dict[int, Any] = {}
        self._is_lazy = is_lazy
        self._gpu = devices.gpu_of(self.proto)
        self._copied_to_cpu = devices.copied_to_cpu(self.proto) if self._gpu else []

    def run(self) -> None:
        with self.store.lock as is_nested:
            if is_nested:  # a hook runs a net, while the outer net still holds its inputs
                self.store.owned.share_all()
            if not self._has_queues:
                self._run(self._parts[0])
                return
            cancels = self._cancels
            with cancelled_if(lambda: self._cancels > cancels):
                for part in self._parts:
                    # A script's own handler of Ctrl-C may wait for its loaders, which may be waiting for the lock.
                    with uninterrupted(self.store.lock) if not part.queues and has_own_handler() else nullcontext():
                        self._run(part)

    def cancel(self) -> None:
        """Make the runs that wait on a queue fail."""
        self._cancels += 1

    def _run(self, part: _Part) -> None:
        if self._gpu is None:
            self.store.run(part.steps, part.reads, self._seeded, self._is_lazy)
            return
        with targeting(TARGET.get()._replace(device=self._gpu, mesh=None)):
            self.store.move(part.reads or (), self._gpu)
            self.store.run(part.steps, part.reads, self._seeded, is_lazy=False)
            self.store.move(self._copied_to_cpu, find_device("cpu"))


def create_net(store: Store, given: Any, overwrite: bool = False) -> Net:
    """The net's inputs must exist, and from now on its outputs do, though they hold nothing until it runs."""
    proto = message(NetDef, given)
    with store.lock:
        if proto.name in store.nets and not overwrite and not reruns.interactive():
            raise Error(f"The workspace already has a net {proto.name!r}. Pass overwrite=True to replace it.")
        net = Net(store, proto, is_lazy=True)
        made: set[str] = set()
        for index, op in enumerate(proto.op):
            if missing := [name for name in op.input if name not in made and name not in store]:
                raise MissingBlobError(
                    f"{Site.of(proto, index).describe()}: "
                    f"the workspace has no blob {missing[0]!r}{near(missing[0], store.names())}. "
                    "Feed it, run the init net first, or list it in CreateNet's input_blobs."
                )
            made.update(op.output)
        for name in made:
            store.create(name)
        store.nets[proto.name] = net
    return net


def created_net(store: Store, name: str) -> Net:
    if name not in store.nets:
        raise Error(f"The workspace has no net {name!r}{near(name, store.nets)}. Call CreateNet first.")
    return store.nets[name]


def run_net_once(store: Store, given: Any) -> None:
    Net(store, message(NetDef, given)).run()


def operator_net(store: Store, given: Any) -> Net:
    return Net(store, NetDef(op=[message(OperatorDef, given)]))


def milliseconds(net: Net, warmup_runs: int, main_runs: int) -> float:
    """The mean time of a run. JAX works in the background, so the clock waits for the results."""
    if warmup_runs < 0 or main_runs < 0:
        raise Error(f"The numbers of runs cannot be negative, but are {warmup_runs} and {main_runs}.")

    def seconds(runs: int) -> float:
        start = time.perf_counter()
        for _ in range(runs):
            net.run()
        with net.store.lock:
            jax.block_until_ready(list(net.store.state(()).blobs.values()))
        return time.perf_counter() - start

    with choosing(steady() if warmup_runs else None):
        seconds(warmup_runs)
        return 1000 * seconds(main_runs) / max(main_runs, 1)


def operator_milliseconds(net: Net, runs: int) -> list[float]:
    """Each operator's time on its own, unfused. This runs on a copy of the workspace."""
    scratch = Store(net.store.root_folder)
    scratch.commit(net.store.snapshot())
    parts = [operator_net(scratch, op) for op in net.proto.op]
    with choosing(steady()):
        rounds = [[milliseconds(part, 0, 1) for part in parts] for _ in range(1 + runs)][1:]  # the first one compiles
    return [sum(times[i] for times in rounds) / max(runs, 1) for i in range(len(parts))]


def run_plan(store: Store, given: Any) -> None:
    plan_defs.run_plan(_plan(given), *_callbacks(store))


def _plan(given: Any) -> PlanDef:
    return deepcopy(message(PlanDef, Plan(given) if isinstance(given, ExecutionStep) else given))


def _callbacks(store: Store) -> tuple[Callable[[NetDef], None], Callable[[str], Any], Any]:
    """A plan's nets replace any of the same name, and stay in the workspace."""
    made: dict[str, Net] = {}

    def run_net(proto: NetDef) -> None:
        with store.lock:
            if proto.name not in made:
                made[proto.name] = store.nets[proto.name] = Net(store, proto)
        made[proto.name].run()

    return run_net, store.fetch, lambda: _callbacks(Store(store.root_folder, parent=store))


class BackgroundPlan:
    """A plan that runs on a thread of its own."""

    def __init__(self, store: Store, plan: Any) -> None:
        self._outcome: Future[None] = Future()
        Thread(target=self._run, args=(store, _plan(plan))).start()

    def _run(self, store: Store, plan: PlanDef) -> None:
        try:
            run_plan(store, plan)
            self._outcome.set_result(None)
        except BaseException as error:
            logging.getLogger("c2jax").error("Plan %r failed in the background: %s", plan.name, error)
            self._outcome.set_exception(error)

    def is_done(self) -> bool:
        return self._outcome.done()

    def is_succeeded(self) -> bool:
        """Wait for the plan, and raise its error if it failed."""
        self._outcome.result()
        return True
