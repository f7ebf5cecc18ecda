"""ONNXWhile, which is ONNX's Loop. Its body goes by position:

(trip, condition, carried...) -> (condition, carried..., collected...)
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from c2jax.control.blocks import as_flag, as_one_computation, undifferentiated
from c2jax.control.subnets import Blobs, Control, Frame, Subnet
from c2jax.control.trips import TRIPS, bounded_while, require_trips, within_limit
from c2jax.errors import NeedsValuesError
from c2jax.ir.analysis import known_while_tracing
from c2jax.ir.graph import Node, Site, Var
from c2jax.ir.link import Linker
from c2jax.ir.table import register
from c2jax.ir.traits import Traits
from c2jax.ops.checks import require
from c2jax.ops.tensors import widest
from c2jax.proto import OperatorDef
from c2jax.values import Value, describe, is_traced


class ONNXWhile(Control):
    declared = Traits(mixes=True)

    def link(self, linker: Linker, site: Site, op: OperatorDef) -> Node:
        body, arguments = Subnet.link(linker, site, op, "body"), {argument.name: argument for argument in op.arg}
        counted, tested = (name in arguments and bool(arguments[name].i) for name in ("has_trip_count", "has_cond"))
        takes, gives = list(arguments["body"].n.external_input), list(arguments["body"].n.external_output)
        require(counted or tested, "it would never end; set has_trip_count or has_cond")
        fits = 2 <= len(takes) <= len(site.inputs)
        require(fits, "its body must list a trip number, a condition and each carried value")
        fits = len(gives) > max(len(takes) - 2, len(site.outputs))
        require(fits, "its body must list a condition and then each of its outputs")
        limit, condition, *carried = site.inputs[: len(takes)]
        outer = [name for name in dict.fromkeys([*body.reads, *gives]) if name not in (*takes, *body.writes)]
        shaping = known_while_tracing(body.graph.nodes)[1]
        used = [*([limit] if counted else []), *([condition] if tested else []), *carried]
        return self.node(
            linker,
            site,
            {"body": body},
            needs=[*used, *(name for name in outer if name in body.needs or name in gives)],
            reads=outer,
            writes=[*site.outputs, TRIPS],
            always=site.outputs,
            static=[*([] if tested else [limit]), *(name for name in body.static if name in outer)],
            constants=[limit, condition],
            host=any(node.host for node in body.graph.nodes) or not shaping.isdisjoint(map(Var, takes)),
            counted=counted,
            tested=tested,
            takes=takes,
            gives=gives,
        )

    def run(self, node: Node, frame: Frame) -> Blobs:
        options = (node.arguments[name] for name in ("counted", "tested", "takes", "gives"))
        loop = _Loop(node.site, Subnet(node.subgraphs["body"]), *options)
        state, trips = loop.start(frame), []
        scans = frame.traced and loop.runs_its_count and not node.traits.host
        if scans and not is_traced(more := loop.goes_on(frame, state)) and more:
            with suppress(NeedsValuesError), as_one_computation():  # a body whose shapes change is unrolled
                return loop.scanned(frame, state)
        while not is_traced(more := loop.goes_on(frame, state)) and more:
            state, collected = loop.trip(frame, state)
            trips.append(collected)
            require_trips(state.trips)
        if is_traced(more):
            with as_one_computation():
                return loop.looped(frame, state)
        stacked = [_rows(jnp.stack(each)) for each in zip(*trips, strict=True)]
        empty = [np.zeros(0, np.int32)] * len(loop.gives)  # Caffe2's dtype where there was no trip
        return loop.results(state, [*stacked, *empty])


class _State(NamedTuple):
    number: Value  # of the trip
    flag: Value
    carried: list[Value]
    trips: Value  # of this loop and of those around and inside it


@dataclass(frozen=True)
class _Loop:
    site: Site
    body: Subnet
    counted: bool
    tested: bool
    takes: Sequence[str]
    gives: Sequence[str]

    @property
    def runs_its_count(self) -> bool:
        keeps_flag = self.gives[0] == self.takes[1] and self.takes[1] not in self.body.writes
        return self.counted and (not self.tested or keeps_flag)

    def start(self, frame: Frame) -> _State:
        flag = frame.blobs[self.site.inputs[1]] if self.tested else np.array(True)
        carried = [frame.blobs[name] for name in self.site.inputs[2 : len(self.takes)]]
        return _State(np.zeros((), widest(np.int64)), flag, carried, frame.blobs[TRIPS])

    def trip(self, frame: Frame, state: _State) -> tuple[_State, list[Value]]:
        """The next state, and the values to collect."""
        values = [state.number, state.flag, *state.carried, state.trips + np.uint32(1)]
        inner = frame.fork(state.number) | dict(zip([*self.takes, TRIPS], values, strict=True))
        blobs, size = (inner | self.body(inner)).blobs, len(state.carried)
        again, *results = (blobs[name] for name in self.gives)
        flag = again.reshape(state.flag.shape) if self.tested else state.flag
        return _State(state.number + 1, flag, results[:size], blobs[TRIPS]), results[size:]

    def goes_on(self, frame: Frame, state: _State) -> Value:
        limit, condition = self.site.inputs[:2]
        within = state.number < _count(frame.blobs[limit]) if self.counted else True
        return as_flag({condition: state.flag}, condition) & within if self.tested else within

    def results(self, state: _State, collected: Sequence[Value] = ()) -> dict[str, Value]:
        return dict(zip(self.site.outputs, [*state.carried, *collected], strict=False)) | {TRIPS: state.trips}

    def scanned(self, frame: Frame, state: _State) -> dict[str, Value]:
        require_trips(length := int(_count(frame.blobs[self.site.inputs[0]])))

        def scan() -> dict[str, Value]:
            end, collected = lax.scan(lambda state, _: self.trip(frame, state), state, length=length)
            return self.results(end, list(map(_rows, collected)))

        if is_traced(fits := within_limit(state.trips)):  # a loop around this one cannot stop, but can skip it
            zeros = partial(jax.tree.map, jnp.zeros_like, jax.eval_shape(whole := jax.jit(scan)))
            made = lax.cond(fits, whole, lambda: zeros() | {TRIPS: state.trips})
        else:
            made = scan()
        if TRIPS in self.body.writes:
            require_trips(made[TRIPS])
        return made

    def looped(self, frame: Frame, state: _State) -> dict[str, Value]:
        if len(self.site.outputs) > len(state.carried):
            raise NeedsValuesError("the number of trips decides its outputs' shapes, so use c2jax.run outside jit")
        frame, state = frame | undifferentiated(frame.blobs), undifferentiated(state)
        end = bounded_while(partial(self.goes_on, frame), lambda s: self.trip(frame, s)[0], state, lambda s: s.trips)
        return self.results(end)


def _count(limit: Value) -> Value:
    fits = np.size(limit) == 1 and jnp.issubdtype(limit.dtype, jnp.integer)
    require(fits, "its trip count must be one integer, not {}", describe(limit))
    return limit.reshape(())


def _rows(stacked: Array) -> Array:
    """Caffe2 joins values of one row along that row. For any other shape, this follows ONNX."""
    return stacked[:, 0] if stacked.shape[1:2] == (1,) else stacked


register(ONNXWhile("ONNXWhile"))
