"""If, While and Do.

On a traced condition, If is `lax.cond` and While is `lax.while_loop`. Where a net does not fit those, the
operator raises `NeedsValuesError`, and the runtime calls it again with actual values. Then Python decides,
and each subnet is compiled on its own.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from c2jax.errors import NeedsValuesError, OperatorError
from c2jax.ops.assertions import only_if
from c2jax.ops.checks import require
from c2jax.ops.control.scopes import Scope, as_scope, has_scope
from c2jax.proto import NetDef, OperatorDef
from c2jax.runtime.graph import RULE_FINDERS, Linker, Rule, all_operators
from c2jax.runtime.nested.subnets import Frame, Subnet, control_node, enclosing
from c2jax.runtime.nested.trips import TRIPS, bounded_while, require_trips
from c2jax.runtime.node import Node, Site
from c2jax.values import Value, describe, is_float, on_host

Blobs = Mapping[str, Value]


def _if(linker: Linker, site: Site, op: OperatorDef) -> Node:
    condition = _condition(site)
    then, otherwise = Subnet.of(linker, site, op, "then_net"), Subnet.of(linker, site, op, "else_net", required=False)
    writes = [*then.writes, *otherwise.writes]
    always = set(then.writes) & set(otherwise.writes)

    def function(frame: Frame) -> Blobs:
        flag = as_flag(frame.blobs, condition)
        if isinstance(flag, bool):
            return (then if flag else otherwise)(frame)
        with as_one_computation():
            before = {name: frame.blobs[name] for name in writes if name not in always}
            for branch in (then, otherwise):
                if new := [name for name in branch.writes if name in before and before[name] is None]:
                    made = jax.eval_shape(partial(branch, frame))
                    before |= {name: _zeros(made[name]) for name in new}

            def take(branch: Subnet, taken: Array) -> Blobs:
                with only_if(taken):
                    return before | branch(frame)

            chosen: Blobs = lax.cond(flag, partial(take, then, flag), partial(take, otherwise, ~flag))
            return chosen

    return control_node(
        linker,
        site,
        [then, otherwise],
        function,
        needs=[condition, *then.needs, *otherwise.needs],
        reads=[*then.reads, *otherwise.reads],
        writes=writes,
        always=always,
        shapers=[*then.shapers, *otherwise.shapers],
        constant=condition,
    )


def _while(linker: Linker, site: Site, op: OperatorDef) -> Node:
    condition = _condition(site)
    body, test = Subnet.of(linker, site, op, "loop_net"), Subnet.of(linker, site, op, "cond_net", required=False)
    writes = list(dict.fromkeys([*body.writes, *test.writes, TRIPS]))

    def trip(frame: Frame, number: Value, blobs: Blobs) -> tuple[Value, dict[str, Value]]:
        blobs = {**blobs, TRIPS: blobs[TRIPS] + np.uint32(1)}
        made = body(frame.fork(2 * number + 1) | blobs)
        return number + 1, {**blobs, **made, **test(frame.fork(2 * number + 2) | blobs | made)}

    def function(frame: Frame) -> Blobs:
        blobs: dict[str, Value] = {name: frame.blobs.get(name) for name in writes} | test(frame.fork(0))
        number = 0
        while (flag := as_flag((frame | blobs).blobs, condition)) is True:
            require_trips(blobs[TRIPS] + 1)
            number, blobs = trip(frame, number, blobs)
        if flag is False:
            return blobs
        with as_one_computation():
            frame, blobs = frame | undifferentiated(frame.blobs), undifferentiated(blobs)
            if new := [name for name in writes if blobs[name] is None]:
                made = jax.eval_shape(lambda: trip(frame, number, blobs))[1]
                blobs |= {name: _zeros(made[name]) for name in new}
            return bounded_while(
                lambda carry: as_flag((frame | carry[1]).blobs, condition),
                lambda carry: trip(frame, *carry),
                (np.uint32(number), blobs),
                lambda carry: carry[1][TRIPS],
            )[1]

    return control_node(
        linker,
        site,
        [body, test],
        function,
        needs=[*test.needs, *(name for name in [condition, *body.needs] if name not in test.writes)],
        reads=[*test.reads, *(name for name in body.reads if name not in test.writes)],
        writes=writes,
        always=test.writes,
        shapers=[name for name in [*body.shapers, *test.shapers] if name not in writes],
        constant=condition,
    )


def _condition(site: Site) -> str:
    require(site.inputs, "it needs a condition for its first input")
    return site.inputs[0]


def as_flag(blobs: Blobs, name: str) -> bool | Array:
    """The condition as a Python bool if its value is known, or else as a traced scalar."""
    value = blobs[name]
    is_flag = getattr(value, "dtype", None) == np.dtype(bool) and value.size == 1
    require(is_flag, "its condition {!r} must be one bool, not {}", name, describe(value))
    try:
        return bool(value)
    except jax.errors.ConcretizationTypeError:
        return jnp.reshape(value, ())


@contextmanager
def as_one_computation() -> Iterator[None]:
    """An error while tracing may lie in a branch that is never taken. If not, it comes again on actual values."""
    try:
        yield
    except NeedsValuesError:
        raise
    except (OperatorError, TypeError) as error:  # JAX raises TypeError where shapes differ
        raise NeedsValuesError(f"it cannot be traced, so use c2jax.run outside jit. The cause: {error}") from error


def _zeros(shapes: Value) -> Value:
    return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)


def undifferentiated(values: Value) -> Value:
    """The same pytree, through which a gradient is refused."""
    return jax.tree.map(lambda value: _guard(value) if is_float(value) else value, values)


@jax.custom_jvp
def _guard(x: Array) -> Array:
    return x


@_guard.defjvp
def _refuse(primals: Value, tangents: Value) -> Value:
    raise NeedsValuesError("the gradient of a While needs its number of trips; differentiate it outside jit")


def bindings(op: OperatorDef) -> dict[str, str]:
    """The outer name of each blob that a Do shares with its net."""
    arguments, outer = {argument.name: argument for argument in op.arg}, [*op.input[:-1], *op.output[:-1]]
    inner = [name.decode() for name in arguments["inner_blobs"].strings] if "inner_blobs" in arguments else []
    places = arguments["outer_blobs_idx"].ints if "outer_blobs_idx" in arguments else []
    require(len(inner) == len(places), "its inner_blobs and outer_blobs_idx must be equally long")
    require(all(0 <= i < len(outer) for i in places), "its outer_blobs_idx must be below {}", len(outer))
    require(len(set(inner)) == len(inner) == len({outer[i] for i in places}), "it must bind each blob only once")
    return {name: outer[i] for name, i in zip(inner, places, strict=True)}


def _reuses(op: OperatorDef) -> bool:
    return any(argument.name == "reuse_workspace" and argument.i for argument in op.arg)


def _keeps_blobs(around: tuple[NetDef, ...]) -> bool:
    """Blobs in a scope would make branches differ in shape, so a nested Do keeps them only if they are wanted."""
    return not around or any(map(_reuses, all_operators(around[0])))


def _do(linker: Linker, site: Site, op: OperatorDef) -> Node:
    require(op.input and op.input[-1:] == op.output[-1:], "its last input and output must be one blob of CreateScope")
    net, outer, place = Subnet.of(linker, site, op, "net"), bindings(op), op.input[-1]
    shared = outer | {TRIPS: TRIPS}
    reuses, keeps = _reuses(op), _keeps_blobs(enclosing.get())

    def function(frame: Frame) -> Blobs:
        own = as_scope(frame.blobs[place]).blobs if reuses else {}
        require(has_scope(frame.blobs[place])[0] if reuses else True, "no Do has left a workspace for it to reuse")
        made = net(replace(frame, blobs=own | {name: frame.blobs.get(shared[name]) for name in shared}))
        own = own | {name: value for name, value in made.items() if keeps and name not in shared and not on_host(value)}
        return {shared[name]: made[name] for name in made if name in shared} | {place: Scope(jnp.ones(1, bool), own)}

    def outside(names: list[str]) -> list[str]:
        return [shared[name] for name in names if name in shared]

    node = control_node(
        linker,
        site,
        [net],
        function,
        needs=[place, *outside(net.needs)],
        reads=outside(net.reads),
        writes=outside(net.writes),
        always=[place, *outside(net.writes)],
        shapers=outside(net.shapers),
        constant=place,
    )
    return replace(node, arguments={"bindings": outer})


RULES: dict[str, Rule] = {"If": _if, "While": _while, "Do": _do}
RULE_FINDERS.append(RULES.get)
