"""ONNXWhile, which is ONNX's Loop. Its body goes by position:

(trip, condition, carried...) -> (condition, carried..., collected...)
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from c2jax.errors import NeedsValuesError
from c2jax.ops.checks import require
from c2jax.ops.tensors import widest
from c2jax.proto import OperatorDef
from c2jax.runtime.graph import Linker
from c2jax.runtime.interpret import known_while_tracing
from c2jax.runtime.nested.control import RULES, as_flag, as_one_computation, undifferentiated
from c2jax.runtime.nested.subnets import Frame, Subnet, control_node
from c2jax.runtime.nested.trips import TRIPS, bounded_while, require_trips, within_limit
from c2jax.runtime.node import Node, Site, Var
from c2jax.values import Value, describe, is_traced

State = tuple[Value, Value, list[Value], Value]  # the trip's number, the condition, the carried values, and all trips


def _link(linker: Linker, site: Site, op: OperatorDef) -> Node:
    body, arguments = Subnet.of(linker, site, op, "body"), {argument.name: argument for argument in op.arg}
    counted, tested = (name in arguments and bool(arguments[name].i) for name in ("has_trip_count", "has_cond"))
    takes, gives = list(arguments["body"].n.external_input), list(arguments["body"].n.external_output)
    require(counted or tested, "it would never end; set has_trip_count or has_cond")
    require(2 <= len(takes) <= len(site.inputs), "its body must list a trip number, a condition and each carried value")
    size = len(takes) - 2
    require(len(gives) > max(size, len(site.outputs)), "its body must list a condition and then each of its outputs")
    limit, condition, *carried = site.inputs[: len(takes)]
    outer = [name for name in dict.fromkeys([*body.reads, *gives]) if name not in takes and name not in body.writes]
    steady = counted and (not tested or (gives[0] == takes[1] and takes[1] not in body.writes))  # it runs its count
    shaping = known_while_tracing(body.graph.nodes)[1]
    host = any(node.host for node in body.graph.nodes) or not shaping.isdisjoint(map(Var, takes))

    def trip(frame: Frame, state: State) -> tuple[State, list[Value]]:
        number, flag, values, trips = state
        inner = frame.fork(number) | dict(
            zip([*takes, TRIPS], [number, flag, *values, trips + np.uint32(1)], strict=True)
        )
        blobs = (inner | body(inner)).blobs
        again, *results = (blobs[name] for name in gives)
        return (number + 1, again.reshape(flag.shape) if tested else flag, results[:size], blobs[TRIPS]), results[size:]

    def goes_on(frame: Frame, state: State) -> Value:
        within = state[0] < _count(frame.blobs[limit]) if counted else True
        return as_flag({condition: state[1]}, condition) & within if tested else within

    def results(state: State, collected: Sequence[Value] = ()) -> dict[str, Value]:
        return dict(zip(site.outputs, [*state[2], *collected], strict=False)) | {TRIPS: state[3]}

    def scanned(frame: Frame, state: State) -> dict[str, Value]:
        require_trips(length := int(_count(frame.blobs[limit])))

        def scan() -> dict[str, Value]:
            end, collected = lax.scan(lambda state, _: trip(frame, state), state, length=length)
            return results(end, list(map(_rows, collected)))

        if is_traced(fits := within_limit(state[3])):  # a loop around this one cannot stop, but can skip it
            zeros = partial(jax.tree.map, jnp.zeros_like, jax.eval_shape(whole := jax.jit(scan)))
            made = lax.cond(fits, whole, lambda: zeros() | {TRIPS: state[3]})
        else:
            made = scan()
        if TRIPS in body.writes:
            require_trips(made[TRIPS])
        return made

    def looped(frame: Frame, state: State) -> dict[str, Value]:
        if len(site.outputs) > size:
            raise NeedsValuesError("the number of trips decides its outputs' shapes, so use c2jax.run outside jit")
        frame, state = frame | undifferentiated(frame.blobs), undifferentiated(state)
        return results(bounded_while(partial(goes_on, frame), lambda s: trip(frame, s)[0], state, lambda s: s[3]))

    def function(frame: Frame) -> Mapping[str, Value]:
        flag = frame.blobs[condition] if tested else np.array(True)
        state = np.zeros((), widest(np.int64)), flag, [frame.blobs[name] for name in carried], frame.blobs[TRIPS]
        trips = []
        if frame.traced and steady and not host and not is_traced(more := goes_on(frame, state)) and more:
            with suppress(NeedsValuesError), as_one_computation():
                return scanned(frame, state)
        while not is_traced(more := goes_on(frame, state)) and more:
            state, collected = trip(frame, state)
            trips.append(collected)
            require_trips(state[3])
        if is_traced(more):
            with as_one_computation():
                return looped(frame, state)
        stacked = [_rows(jnp.stack(each)) for each in zip(*trips, strict=True)]
        empty = [np.zeros(0, np.int32)] * len(gives)  # Caffe2's dtype where there was no trip
        return results(state, [*stacked, *empty])

    used = [*([limit] if counted else []), *([condition] if tested else []), *carried]
    node = control_node(
        linker,
        site,
        [body],
        function,
        needs=[*used, *(name for name in outer if name in body.needs or name in gives)],
        reads=outer,
        writes=[*site.outputs, TRIPS],
        always=site.outputs,
        shapers=[*([] if tested else [limit]), *(name for name in body.shapers if name in outer)],
        constant=condition,
    )
    return replace(node, constant=(0, *node.constant), host=host)


def _count(limit: Value) -> Value:
    fits = np.size(limit) == 1 and jnp.issubdtype(limit.dtype, jnp.integer)
    require(fits, "its trip count must be one integer, not {}", describe(limit))
    return limit.reshape(())


def _rows(stacked: Array) -> Array:
    """Caffe2 joins values of one row along that row. For any other shape, this follows ONNX."""
    return stacked[:, 0] if stacked.shape[1:2] == (1,) else stacked


RULES["ONNXWhile"] = _link
