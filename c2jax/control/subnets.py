"""Nets inside operators, as functions of the outer net's blobs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp

from c2jax.control.trips import NO_TRIPS, TRIPS
from c2jax.errors import OperatorError
from c2jax.ir.graph import STREAM, Graph, Node, Site, Var
from c2jax.ir.interpret import interpret
from c2jax.ir.link import Linker
from c2jax.ir.netdefs import nets_in
from c2jax.ir.table import Operator
from c2jax.ir.traits import Traits
from c2jax.kernels.prng import key_of
from c2jax.proto import NetDef, OperatorDef
from c2jax.runtime.prepare import prepare_subgraph
from c2jax.values import Value, as_broadcast, is_traced

Blobs = Mapping[str, Value]


@dataclass(frozen=True)
class Frame:
    """What a control operator sees of the net around it."""

    blobs: Blobs  # None stands for a blob that does not exist yet
    streams: Mapping[Var, Value]
    traced: bool

    def __or__(self, blobs: Blobs) -> "Frame":
        return replace(self, blobs={**self.blobs, **blobs})

    def fork(self, salt: Value) -> "Frame":
        """The same blobs, with random streams that differ for each `salt`."""
        streams = {var: jax.random.key_data(key_of(stream, salt)) for var, stream in self.streams.items()}
        return replace(self, streams=streams)


@dataclass(frozen=True)
class Subnet:
    """A subgraph, seen by the names of its blobs."""

    graph: Graph

    @classmethod
    def link(cls, linker: Linker, site: Site, op: OperatorDef, name: str, *, required: bool = True) -> "Subnet":
        """The net in the operator's argument `name`. A missing one that is not required does nothing."""
        found = [net for argument in op.arg if argument.name == name for net in nets_in(argument)]
        if required and not found:
            raise OperatorError(f"it needs a net in its argument {name!r}")
        net = NetDef(name=f"{site.net}/{site.index}/{name}", device_option=linker.net.device_option)
        for given in found[:1]:
            net.MergeFrom(given)
            net.name = given.name or f"{site.net}/{site.index}/{name}"
        return cls(Linker(net, parent=linker, argument=name, state=linker.state).link())

    @property
    def reads(self) -> list[str]:
        return [var.name for var in self.graph.inputs if var.version != STREAM]

    @property
    def needs(self) -> list[str]:
        """Those of `reads` that must exist."""
        return [name for name in self.reads if not self.graph.inputs[Var(name)].may_lack(Var(name))]

    @property
    def static(self) -> list[str]:
        """Those of `reads` that are the shape of something."""
        static = [node.inputs[i] for node in self.graph.nodes for i in node.traits.static]
        return [var.name for var in static if not var.version]

    @property
    def writes(self) -> list[str]:
        return [var.name for var in self.graph.outputs]

    def __call__(self, frame: Frame) -> dict[str, Value]:
        """The blobs that the net writes. It joins the trace that is open, or else runs compiled."""
        graph = self.graph
        for name in self.needs:
            if frame.blobs.get(name) is None:
                raise OperatorError(f"its net {graph.name!r} reads blob {name!r}, which does not exist there")
        given = {var: frame.streams[var] if var.version else frame.blobs.get(var.name) for var in graph.inputs}
        if frame.traced:
            env = interpret(graph.nodes, {**graph.constants, **given})
            return {var.name: as_broadcast(env[var]) for var in graph.outputs}
        results = prepare_subgraph(graph, given)(given)
        return {var.name: value for var, value in results.items()}


class Control(Operator):
    """An operator with subnets. The strings among its node's arguments are names of blobs."""

    def run(self, node: Node, frame: Frame) -> Blobs:
        """The blobs that it writes."""
        raise NotImplementedError

    def node(
        self,
        linker: Linker,
        site: Site,
        subnets: Mapping[str, Subnet],
        *,
        needs: Iterable[str],
        reads: Iterable[str],
        writes: Iterable[str],
        always: Iterable[str],
        static: Iterable[str],
        constants: Iterable[str],
        **arguments: Any,
    ) -> Node:
        """One node for the operator and its subnets. The blobs that it names come first, in their own order.

        Of `writes`, those that it does not `always` write are inputs too, since they may keep their values.
        `constants` have no gradient, as its condition and its scope do not.
        """
        subgraphs = {name: subnet.graph for name, subnet in subnets.items()}
        inner = [node for graph in subgraphs.values() for node in graph.nodes]
        streams = dict.fromkeys(var for graph in subgraphs.values() for var in graph.inputs if var.version == STREAM)
        scopes = [node.site.inputs[-1] for node in inner if node.site.type == "Do" and site.type != "Do"]
        # A step net runs once for each row of an input, and on several at once, so each of its loops counts alone.
        hands_trips_on = linker.parent and linker.argument != "step_net"
        outputs = _extend(site.outputs, (name for name in writes if name != TRIPS or hands_trips_on))
        kept = set(outputs).difference(name for name in always if name != TRIPS)
        inputs = _extend(site.inputs, [*(name for name in reads if name != TRIPS), *(n for n in outputs if n in kept)])

        def slots(names: Iterable[str]) -> tuple[int, ...]:
            names = set(names)
            return tuple(i for i, name in enumerate(inputs) if name in names)

        interface = {
            "static": slots(static),
            "constant": slots([*constants, *scopes]),
            "optional": slots(set(inputs).difference(needs)),
            "host": any(node.host for node in inner),
        }
        variables = (*linker.read(inputs), *streams), linker.write(outputs)
        return Node(self, site, *variables, interface | arguments, subgraphs, salt=site.index if streams else 0)

    def traits(self, node: Node) -> Traits:
        interface = {name: node.arguments[name] for name in ("static", "constant", "optional", "host")}
        inner = [each.traits for graph in node.subgraphs.values() for each in graph.nodes]
        unsafe, waits = any(each.unsafe for each in inner), any(each.waits for each in inner)
        return replace(self.declared, **interface, unsafe=unsafe, waits=waits)

    def call(self, node: Node, *inputs: Value, count: Any = None) -> Sequence[Value]:
        final = (frame := frame_of(node, inputs)) | self.run(node, frame)
        # Caffe2 leaves a blob that nothing wrote without contents.
        return [jnp.zeros(0, jnp.float32) if (y := final.blobs[var.name]) is None else y for var in node.outputs]


def frame_of(node: Node, inputs: Sequence[Value]) -> Frame:
    given = list(zip(node.inputs, inputs, strict=True))
    blobs = {var.name: x for var, x in reversed(given) if var.version != STREAM}  # a repeated name gets one gradient
    blobs[TRIPS] = NO_TRIPS if blobs.get(TRIPS) is None else blobs[TRIPS]
    streams = {Var(var.name, STREAM): x for var, x in given if var.version == STREAM}
    return Frame(blobs, streams, is_traced(inputs)).fork(node.salt)


def _extend(listed: Sequence[str], more: Iterable[str]) -> list[str]:
    return [*listed, *(name for name in dict.fromkeys(more) if name not in listed)]
