"""If, While and Do.

On a traced condition, If is `lax.cond` and While is `lax.while_loop`. Where a net does not fit those, the
operator raises `NeedsValuesError`, and the runtime calls it again with actual values. Then Python decides,
and each subnet is compiled on its own.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from c2jax.control.subnets import Blobs, Control, Frame, Subnet
from c2jax.control.trips import TRIPS, bounded_while, require_trips
from c2jax.errors import NeedsValuesError, OperatorError
from c2jax.ir.graph import Node, Site
from c2jax.ir.link import Linker
from c2jax.ir.netdefs import all_operators
from c2jax.ir.table import register
from c2jax.ir.traits import Traits
from c2jax.ops.assertions import only_if
from c2jax.ops.checks import require
from c2jax.ops.control.scopes import Scope, as_scope, has_scope
from c2jax.proto import OperatorDef
from c2jax.values import Value, describe, is_float, on_host

GRADIENT = "gradient"  # the variant that Caffe2 writes into a backward net


class Block(Control):
    declared = Traits(block=True)

    def variant(self, op: OperatorDef) -> str | None:
        return GRADIENT if op.is_gradient_op else None


class If(Block):
    def link(self, linker: Linker, site: Site, op: OperatorDef) -> Node:
        condition = _condition(site)
        then = Subnet.link(linker, site, op, "then_net")
        otherwise = Subnet.link(linker, site, op, "else_net", required=False)
        return self.node(
            linker,
            site,
            {"then_net": then, "else_net": otherwise},
            needs=[condition, *then.needs, *otherwise.needs],
            reads=[*then.reads, *otherwise.reads],
            writes=[*then.writes, *otherwise.writes],
            always=set(then.writes) & set(otherwise.writes),
            static=[*then.static, *otherwise.static],
            constants=[condition],
        )

    def run(self, node: Node, frame: Frame) -> Blobs:
        then, otherwise = map(Subnet, node.subgraphs.values())
        flag = as_flag(frame.blobs, node.inputs[0].name)
        if isinstance(flag, bool):
            return (then if flag else otherwise)(frame)
        with as_one_computation():
            before = {name: frame.blobs[name] for name in sorted(set(then.writes) ^ set(otherwise.writes))}
            for branch in (then, otherwise):
                if new := [name for name in branch.writes if name in before and before[name] is None]:
                    made = jax.eval_shape(partial(branch, frame))
                    before |= {name: _zeros(made[name]) for name in new}

            def take(branch: Subnet, taken: Array) -> Blobs:
                with only_if(taken):
                    return before | branch(frame)

            chosen: Blobs = lax.cond(flag, partial(take, then, flag), partial(take, otherwise, ~flag))
            return chosen


class While(Block):
    def link(self, linker: Linker, site: Site, op: OperatorDef) -> Node:
        condition = _condition(site)
        body = Subnet.link(linker, site, op, "loop_net")
        test = Subnet.link(linker, site, op, "cond_net", required=False)
        writes = list(dict.fromkeys([*body.writes, *test.writes, TRIPS]))
        return self.node(
            linker,
            site,
            {"loop_net": body, "cond_net": test},
            needs=[*test.needs, *(name for name in [condition, *body.needs] if name not in test.writes)],
            reads=[*test.reads, *(name for name in body.reads if name not in test.writes)],
            writes=writes,
            always=test.writes,
            static=[name for name in [*body.static, *test.static] if name not in writes],
            constants=[condition],
        )

    def run(self, node: Node, frame: Frame) -> Blobs:
        (body, test), condition = map(Subnet, node.subgraphs.values()), node.inputs[0].name

        def trip(frame: Frame, number: Value, blobs: Blobs) -> tuple[Value, dict[str, Value]]:
            blobs = {**blobs, TRIPS: blobs[TRIPS] + np.uint32(1)}
            made = body(frame.fork(2 * number + 1) | blobs)
            return number + 1, {**blobs, **made, **test(frame.fork(2 * number + 2) | blobs | made)}

        blobs: dict[str, Value] = {name: frame.blobs.get(name) for name in [*body.writes, *test.writes, TRIPS]}
        number, blobs = 0, blobs | test(frame.fork(0))
        while (flag := as_flag((frame | blobs).blobs, condition)) is True:
            require_trips(blobs[TRIPS] + 1)
            number, blobs = trip(frame, number, blobs)
        if flag is False:
            return blobs
        with as_one_computation():
            frame, blobs = frame | undifferentiated(frame.blobs), undifferentiated(blobs)
            if new := [name for name, value in blobs.items() if value is None]:
                made = jax.eval_shape(lambda: trip(frame, number, blobs))[1]
                blobs |= {name: _zeros(made[name]) for name in new}
            return bounded_while(
                lambda carry: as_flag((frame | carry[1]).blobs, condition),
                lambda carry: trip(frame, *carry),
                (np.uint32(number), blobs),
                lambda carry: carry[1][TRIPS],
            )[1]


class Do(Block):
    def link(self, linker: Linker, site: Site, op: OperatorDef) -> Node:
        scoped = op.input and op.input[-1:] == op.output[-1:]
        require(scoped, "its last input and output must be one blob of CreateScope")
        net, outer, scope = Subnet.link(linker, site, op, "net"), bindings(op), op.input[-1]
        shared = outer | {TRIPS: TRIPS}

        def outside(names: list[str]) -> list[str]:
            return [shared[name] for name in names if name in shared]

        return self.node(
            linker,
            site,
            {"net": net},
            needs=[scope, *outside(net.needs)],
            reads=outside(net.reads),
            writes=outside(net.writes),
            always=[scope, *outside(net.writes)],
            static=outside(net.static),
            constants=[scope],
            bindings=outer,
            reuses=_reuses(op),
            keeps=_keeps_blobs(linker),
            # The scope that it leaves is keyed by these, so its program cannot serve a net with other names.
            local=[name.encode() for name in [*net.reads, *net.writes] if name not in shared],
        )

    def run(self, node: Node, frame: Frame) -> Blobs:
        scope, shared, own = node.site.inputs[-1], node.arguments["bindings"] | {TRIPS: TRIPS}, {}
        if node.arguments["reuses"]:
            own = as_scope(frame.blobs[scope]).blobs
            require(has_scope(frame.blobs[scope])[0], "no Do has left a workspace for it to reuse")
        inner = replace(frame, blobs=own | {name: frame.blobs.get(shared[name]) for name in shared})
        made = Subnet(node.subgraphs["net"])(inner)
        if node.arguments["keeps"]:
            own = own | {name: value for name, value in made.items() if name not in shared and not on_host(value)}
        return {shared[name]: made[name] for name in made if name in shared} | {scope: Scope(jnp.ones(1, bool), own)}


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


def _keeps_blobs(linker: Linker) -> bool:
    """Blobs in a scope would make branches differ in shape, so a nested Do keeps them only if they are wanted."""
    outermost = linker
    while outermost.parent:
        outermost = outermost.parent
    return outermost is linker or any(map(_reuses, all_operators(outermost.net)))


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


BLOCKS = If("If"), While("While"), Do("Do")
register(*BLOCKS)
