"""Nets inside operators, as functions of the outer net's blobs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property

import jax
import jax.numpy as jnp

from c2jax.errors import OperatorError
from c2jax.proto import NetDef, OperatorDef
from c2jax.runtime.graph import Graph, Linker, link, nets_in
from c2jax.runtime.interpret import interpret
from c2jax.runtime.nested.trips import NO_TRIPS, TRIPS
from c2jax.runtime.node import STREAM, Node, Site, Var
from c2jax.runtime.program import Program
from c2jax.values import Value, as_broadcast, is_traced

enclosing: ContextVar[tuple[NetDef, ...]] = ContextVar("enclosing", default=())
"""The nets around the subnet that is being linked, outermost first."""
counts_trips: ContextVar[bool] = ContextVar("counts_trips", default=False)
"""Whether the operator that holds that subnet takes the count of trips from it."""


@dataclass(frozen=True)
class Frame:
    """What a control operator sees of the net around it."""

    blobs: Mapping[str, Value]  # None stands for a blob that does not exist yet
    streams: Mapping[Var, Value]
    traced: bool

    def __or__(self, blobs: Mapping[str, Value]) -> "Frame":
        return replace(self, blobs={**self.blobs, **blobs})

    def fork(self, salt: Value) -> "Frame":
        """The same blobs, with random streams that differ for each `salt`."""

        def fold(stream: Value) -> Value:
            key = jax.random.wrap_key_data(jnp.asarray(stream), impl="threefry2x32")
            return jax.random.key_data(jax.random.fold_in(key, salt))

        return replace(self, streams={var: fold(stream) for var, stream in self.streams.items()})


@dataclass(frozen=True, eq=False)
class Subnet:
    graph: Graph

    @classmethod
    def of(cls, linker: Linker, site: Site, op: OperatorDef, name: str, *, required: bool = True) -> "Subnet":
        """The net in the operator's argument `name`. A missing one that is not required does nothing."""
        found = [net for argument in op.arg if argument.name == name for net in nets_in(argument)]
        if required and not found:
            raise OperatorError(f"it needs a net in its argument {name!r}")
        net = NetDef(name=f"{site.net}/{site.index}/{name}", device_option=linker.net.device_option)
        for given in found[:1]:
            net.MergeFrom(given)
            net.name = given.name or f"{site.net}/{site.index}/{name}"
        # A step net runs once for each row of an input, and on several at once, so each of its loops counts alone.
        token, counting = enclosing.set((*enclosing.get(), linker.net)), counts_trips.set(name != "step_net")
        try:
            return cls(link(net))
        finally:
            enclosing.reset(token)
            counts_trips.reset(counting)

    @cached_property
    def reads(self) -> list[str]:
        return [var.name for var in self.graph.inputs if var.version != STREAM]

    @cached_property
    def needs(self) -> list[str]:
        """Those of `reads` that must exist."""
        return [name for name in self.reads if not self.graph.inputs[Var(name)].may_lack(Var(name))]

    @cached_property
    def shapers(self) -> list[str]:
        """Those of `reads` that are the shape of something."""
        static = [node.inputs[i] for node in self.graph.nodes for i in node.static]
        return [var.name for var in static if not var.version]

    @cached_property
    def writes(self) -> list[str]:
        return [name for name, var in self.graph.final.items() if var.version]

    @cached_property
    def _program(self) -> Program:
        return Program(self.graph.nodes, [self.graph.final[name] for name in self.writes])

    def __call__(self, frame: Frame) -> dict[str, Value]:
        """The blobs that the net writes. It joins the trace that is open, or else runs compiled."""
        for name in self.needs:
            if frame.blobs.get(name) is None:
                raise OperatorError(f"its net {self.graph.name!r} reads blob {name!r}, which does not exist there")
        given = {v: frame.streams[v] if v.version else frame.blobs.get(v.name) for v in self.graph.inputs}
        if frame.traced:
            env = interpret(self.graph.nodes, given)
            return {name: as_broadcast(env[self.graph.final[name]]) for name in self.writes}
        return {var.name: value for var, value in self._program(given).items()}


def control_node(
    linker: Linker,
    site: Site,
    subnets: Sequence[Subnet],
    function: Callable[[Frame], Mapping[str, Value]],
    *,
    needs: Iterable[str],
    reads: Iterable[str],
    writes: Iterable[str],
    always: Iterable[str],
    shapers: Iterable[str],
    constant: str,
) -> Node:
    """One node for an operator and its subnets. The blobs that it names come first, in their own order.

    Of `writes`, those that it does not `always` write are inputs too, since they may keep their values.
    `constant` is its condition or its scope, which have no gradient.
    """
    nested = tuple(node for subnet in subnets for node in subnet.graph.nodes)
    streams = list(dict.fromkeys(var for subnet in subnets for var in subnet.graph.inputs if var.version == STREAM))
    needs, always, shapers = set(needs), set(always), set(shapers)
    scopes = [node.site.inputs[-1] for node in nested if node.site.type == "Do" and site.type != "Do"]
    constants = {constant, *scopes}
    writes, reads = list(writes), [name for name in reads if name != TRIPS]
    if not counts_trips.get():
        writes = [name for name in writes if name != TRIPS]
    always.discard(TRIPS)
    outputs = _extend(site.outputs, writes)
    inputs = _extend(site.inputs, [*reads, *(name for name in outputs if name not in always)])

    def call(*values: Value, count: Value = None) -> list[Value]:
        blobs = dict(reversed(list(zip(inputs, values, strict=False))))  # a name listed twice gets one gradient
        blobs[TRIPS] = NO_TRIPS if blobs.get(TRIPS) is None else blobs[TRIPS]
        frame = Frame(blobs, dict(zip(streams, values[len(inputs) :], strict=True)), is_traced(values))
        final = (frame | function(frame.fork(site.index))).blobs
        # Caffe2 leaves a blob that nothing wrote without contents.
        return [jnp.zeros(0, jnp.float32) if final[name] is None else final[name] for name in outputs]

    return Node(
        site,
        call,
        inputs=(*map(linker.read, inputs), *streams),
        outputs=tuple(map(linker.write, outputs)),
        static=tuple(i for i, name in enumerate(inputs) if name in shapers),
        constant=tuple(i for i, name in enumerate(inputs) if name in constants),
        host=any(node.host for node in nested),
        differentiable=True,
        unsafe=any(node.unsafe for node in nested),
        optional=tuple(i for i, name in enumerate(inputs) if name not in needs),
        nested=nested,
    )


def _extend(listed: Sequence[str], more: Iterable[str]) -> list[str]:
    return [*listed, *(name for name in dict.fromkeys(more) if name not in listed)]
