"""One run of a net on a batch. Every call that training makes to the runtime is here."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils

from c2jax.backends.sharded import hosts
from c2jax.backends.sharded.meshes import Spreader
from c2jax.backends.sharded.placement import Placer
from c2jax.errors import BlobError, Error, MissingBlobError
from c2jax.ir.graph import Var
from c2jax.ir.netdefs import net_of
from c2jax.kernels.target import Target
from c2jax.modes import Way, choosing
from c2jax.ops.pullback import PULLBACK
from c2jax.proto import NetDef
from c2jax.runtime.run import run
from c2jax.runtime.spans import link_once
from c2jax.training.batches import Batch, Epoch
from c2jax.training.metrics import Metric
from c2jax.values import Value, describe, is_at_hand, on_host, outermost
from c2jax.workspace import Workspace, read, unwrap, with_blobs


class Step:
    """A net, and the blobs to measure after each run of it. The first is the loss."""

    def __init__(
        self,
        net: NetDef,
        names: Sequence[str],
        target: Target,
        blobs: Mapping[str, str],
        metrics: Sequence[Metric] = (),
    ) -> None:
        """`blobs` has the blob of each name that is none itself."""
        self.net, self.target, self.names = net_of(net), target, names
        self.measured = [blobs.get(name, name) for name in names]
        self.metrics = {metric: [blobs.get(name, name) for name in metric.blobs] for metric in metrics}
        self.collected = list(dict.fromkeys(blob for each in self.metrics.values() for blob in each))
        self.graph = link_once(self.net)
        self.way: Way | None = None
        for name in self.measured:
            if name.lower() == "auc" and name not in self.graph.final:
                raise MissingBlobError(
                    f"The net has no blob {name!r}. Pass c2jax.training.AUC(scores, labels) instead."
                )
            self.graph.var(name)  # raises if the net has no such blob
        self.updated = [var.name for var in self.graph.inputs if self.graph.final.get(var.name, var).version > 0]
        """What the net both reads and writes: parameters, statistics and the optimizer's state."""
        self.reads = {var.name for var in self.graph.inputs if not var.version}

    @cached_property
    def trained(self) -> set[str]:
        """The updated blobs, less those that no gradient reaches, as a batch that is scaled in place."""
        moved: set[Var] = set()
        for node in self.graph.nodes:
            if node.op is PULLBACK or not moved.isdisjoint(node.inputs):
                moved.update(node.outputs)
        return {name for name in self.updated if not moved or self.graph.final[name] in moved}

    def place(self, state: Workspace) -> Workspace:
        """Tables are sharded before anything copies them."""
        blobs, names = unwrap(state).blobs, sorted({*self.updated, *self.target.split})
        given = {Var(name): read(blobs, name) for name in names if name in blobs}
        placed = Placer(self.graph.nodes)(given, self.target)
        return with_blobs(state, {var.name: x for var, x in placed.items()})

    def target_for(self, batch: Batch) -> Target:
        """The batch is sharded, less blobs such as a learning rate that have one number at most."""
        if not self.target.mesh:
            return self.target
        rows = {str(name) for name, x in batch.items() if np.ndim(x) and np.asarray(x[:0]).dtype.kind not in "OSUT"}
        sizes = {str(name): len(x) for name, x in batch.items() if str(name) in rows - self.lists}
        whole = {name for name, size in sizes.items() if size == 1 < max(sizes.values())}
        return self.target._replace(split=self.target.split | (rows - whole))

    @cached_property
    def lists(self) -> set[str]:
        """The blobs that hold lists of ids, whose lengths have nothing to do with the batch size."""
        return {var.name for var in Spreader(self.graph.nodes).lists}

    def own(self, state: Workspace) -> Workspace:
        """A workspace that may be donated at no cost to this one."""
        shared = {name: read(unwrap(state).blobs, name) for name in self.updated if name in state}
        arrays = {name: x for name, x in shared.items() if not on_host(x)}
        _, processes = hosts.own_share(self.target.mesh)
        with outermost():
            return with_blobs(state, _copy(arrays) if processes > 1 else jax.device_put(arrays, may_alias=False))

    def train(self, state: Workspace, batch: Batch) -> tuple[Workspace, dict[str, float]]:
        """The next state and the measures. `state` is donated."""
        after = self._run(state | dict(batch), self.target_for(batch), donate=True)
        return after.without(*batch), self._measures(after)

    def evaluate(self, state: Workspace, epoch: Epoch) -> dict[str, float]:
        """The mean of each measure over the batches, and the metrics of all of them together."""
        means, weights, parts = [], [], []
        for batch, weight in epoch.batches:
            after = self._forward(state, batch)
            means.append(self._measures(after))
            weights.append(weight)
            parts.append({name: _whole(after, name) for name in self.collected})
        if not means:
            raise Error("eval_data has no batch. A function must give them anew at each call.")
        found = {name: float(np.average([each[name] for each in means], weights=weights)) for name in self.names}
        joined = {name: np.concatenate([np.atleast_1d(each[name]) for each in parts]) for name in self.collected}
        return found | {each.name: float(each.function(*map(joined.get, of))) for each, of in self.metrics.items()}

    def _forward(self, state: Workspace, batch: Batch) -> Workspace:
        """A batch that does not divide is run whole on every device."""
        fed, target = state | dict(batch), self.target_for(batch)
        if mesh := target.mesh:
            parts = {Var(name): unwrap(fed).blobs[name] for name in sorted(target.split - self.target.split)}
            sizes = hosts.told(mesh, max((len(x) for var, x in parts.items() if var.name not in self.lists), default=0))
            if sizes.min() != sizes.max() or sizes.max() % len(mesh.local_devices):
                whole = hosts.assemble(mesh, parts, parts.keys(), set()) if mesh.is_multi_process else parts
                fed, target = with_blobs(fed, {var.name: x for var, x in whole.items()}), self.target
        return self._run(fed, target, donate=False)

    def _run(self, fed: Workspace, target: Target, donate: bool) -> Workspace:
        keep, split = [*self.measured, *self.updated, *self.collected], tuple(target.split)
        place = {"device": target.device, "mesh": target.mesh, "split": split}
        with choosing(self.way):
            return run(self.net, fed, keep=keep, donate=donate, precision=target.precision, **place)

    def _measures(self, after: Workspace) -> dict[str, float]:
        found = {name: read(unwrap(after).blobs, name) for name in self.measured}
        with outermost():
            means = {name: float(jnp.mean(x, dtype=np.float64)) for name, x in found.items() if not is_at_hand(x)}
        means |= {name: _mean(name, after.fetch(name)) for name in found if name not in means}
        return {name: means[blob] for name, blob in zip(self.names, self.measured, strict=True)}


@jax.jit
def _copy(arrays: dict[str, Value]) -> dict[str, Value]:
    """`device_put` cannot copy an array of which other processes hold a part."""
    return jax.tree.map(jnp.copy, arrays)


def _whole(workspace: Workspace, name: str) -> np.ndarray:
    value = read(unwrap(workspace).blobs, name)
    with outermost():
        return np.asarray(value if is_at_hand(value) else multihost_utils.process_allgather(value, tiled=True))


def _mean(name: str, value: Value) -> float:
    if not isinstance(value, np.ndarray) or on_host(value) or not value.size:
        raise BlobError(f"Blob {name!r} is {describe(value)}, which has no mean. A loss or metric must hold numbers.")
    with np.errstate(invalid="ignore"):
        return float(value.mean(dtype=np.float64))
