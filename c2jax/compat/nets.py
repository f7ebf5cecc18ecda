"""Nets and plans, run on a store."""

from concurrent.futures import Future
from threading import Thread
from typing import Any

from c2jax.compat.protos import message
from c2jax.compat.store import Store
from c2jax.errors import Error, MissingBlobError, near
from c2jax.proto import NetDef, OperatorDef
from c2jax.proto.caffe2_pb2 import PlanDef
from c2jax.runtime.api import run
from c2jax.workspace import DEFAULT_STREAM, State, unwrap, wrap


class Net:
    """A net that is bound to a workspace. It keeps the random streams that its `random_seed`s started."""

    def __init__(self, store: Store, proto: NetDef) -> None:
        self._store, self._proto = store, proto
        self._streams: dict[int, Any] = {}

    def run(self) -> None:
        self._store.update(self._step)

    def _step(self, state: State) -> State:
        after = unwrap(run(self._proto, wrap(state._replace(streams=self._streams | state.streams))))
        self._streams = {seed: stream for seed, stream in after.streams.items() if seed != DEFAULT_STREAM}
        return after


def create_net(store: Store, given: Any, overwrite: bool = False) -> Net:
    proto = NetDef()
    proto.CopyFrom(message(NetDef, given))  # later changes to the caller's net do not count
    with store.lock:
        if proto.name in store.nets and not overwrite:
            raise Error(f"The workspace already has a net {proto.name!r}. Pass overwrite=True to replace it.")
        made: set[str] = set()
        for op in proto.op:
            for name in op.input:
                if name not in made and name not in store:
                    raise MissingBlobError(f"The workspace has no blob {name!r}.")
            made.update(op.output)
        net = store.nets[proto.name] = Net(store, proto)
        for name in made:
            store.create(name)
    return net


def created_net(store: Store, name: str) -> Net:
    if name not in store.nets:
        raise Error(f"The workspace has no net {name!r}{near(name, store.nets)}. Call CreateNet first.")
    return store.nets[name]


def run_net_once(store: Store, given: Any) -> None:
    Net(store, message(NetDef, given)).run()


def run_operator_once(store: Store, given: Any) -> None:
    Net(store, NetDef(op=[message(OperatorDef, given)])).run()


def run_plan(store: Store, given: Any) -> None:
    from c2jax.build.plans import ExecutionStep, Plan
    from c2jax.runtime import plans

    plan = message(PlanDef, Plan(given) if isinstance(given, ExecutionStep) else given)
    nets = {proto.name: Net(store, proto) for proto in plan.network}
    store.nets.update(nets)
    plans.run_plan(plan, lambda proto: nets[proto.name].run(), store.fetch)


class BackgroundPlan:
    """A plan that runs on a thread of its own."""

    def __init__(self, store: Store, plan: Any) -> None:
        self._outcome: Future[None] = Future()
        Thread(target=self._run, args=(store, plan), daemon=True).start()

    def _run(self, store: Store, plan: Any) -> None:
        try:
            self._outcome.set_result(run_plan(store, plan))
        except Exception as error:
            self._outcome.set_exception(error)

    def is_done(self) -> bool:
        return self._outcome.done()

    def is_succeeded(self) -> bool:
        """Wait for the plan, and raise its error if it failed."""
        self._outcome.result()
        return True
