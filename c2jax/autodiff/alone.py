"""Gradient operators that are fed by hand, with no forward operator in their net or in an earlier run.

Most hold enough of the forward inputs for `jax.vjp`, as their `layouts` tell. The others get only the forward output,
so their derivative is written out here in terms of that.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from c2jax.autodiff.layouts import LAYOUTS
from c2jax.ir.graph import Node, Site
from c2jax.ir.link import Linker
from c2jax.ir.table import Operator, Primitive
from c2jax.ir.traits import Traits
from c2jax.ops.checks import require, require_same_dtype
from c2jax.ops.pullback import CAFFE2_GRADIENT, cotangent_for
from c2jax.ops.registry import Function, built_in
from c2jax.ops.tensors import matrix_at
from c2jax.proto import OperatorDef
from c2jax.values import Value, describe, is_float

_TOLERANCE = 1e-3  # of a forward output that was worked out elsewhere, relative to its largest element


def _between(y: Array, dy: Array, low: float | None, high: float | None) -> Array:
    return jnp.where((y > (-jnp.inf if low is None else low)) & (y < (jnp.inf if high is None else high)), dy, 0)


def _softmax(y: Array, dy: Array, shape: Sequence[int]) -> Array:
    """For one over the second axis of this shape."""
    return y * (dy.reshape(shape) - (y * dy).reshape(shape).sum(1, keepdims=True)).reshape(y.shape)


_FROM_OUTPUT: dict[str, Callable[..., Array]] = {
    "CbrtGradient": lambda dy, y: dy / (3 * y * y),
    "ClipGradient": lambda y, dy, min, max: _between(y, dy, min, max),
    "DropoutGrad": lambda dy, mask=None, *, ratio, is_test: dy if is_test else jnp.where(mask, dy / (1 - ratio), 0),
    "EluGradient": lambda y, dy, alpha: jnp.where(y < 0, dy * (y + alpha), dy),
    "GroupSpatialSoftmaxGradient": lambda y, dy, num_classes: _softmax(y, dy, (-1, num_classes, *y.shape[2:])),
    "HardSigmoidGradient": lambda y, dy, alpha, beta: _between(y, alpha * dy, 0, 1),
    "LeakyReluGradient": lambda y, dy, alpha: jnp.where(y >= 0, dy, alpha * dy),
    "ReciprocalGradient": lambda y, dy: -dy * y * y,
    "ReluGradient": lambda y, dy: jnp.where(y > 0, dy, 0),
    "ReluNGradient": lambda y, dy, n: _between(y, dy, 0, n),
    "RsqrtGradient": lambda dy, y: -0.5 * dy * y**3,
    "SeluGradient": lambda y, dy, alpha, scale: dy * jnp.where(y > 0, scale, y + scale * alpha),
    "SigmoidGradient": lambda y, dy: dy * y * (1 - y),
    "SoftmaxGradient": lambda y, dy, axis: _softmax(y, dy, matrix_at(y, axis).shape),
    "SoftplusGradient": lambda y, dy: -dy * jnp.expm1(-y),
    "TanhGradient": lambda y, dy: dy * (1 - y * y),
    "ThresholdedReluGradient": lambda y, dy, alpha: jnp.where(y > 0, dy, 0),
}


def _from_output(*inputs: Array, rule: Callable[..., Array], **arguments: Any) -> Sequence[Array]:
    first, *rest = map(jnp.asarray, inputs)
    require(len(rest) == 1 or arguments.get("is_test"), "it takes two inputs, not {}", len(inputs))
    require(is_float(first), "its first input must be float; cast it")
    require(all(x.size == first.size for x in rest), "its inputs must be of one size")
    require_same_dtype(first, *(x for x in rest if x.dtype != bool))
    return [rule(first, *(x.reshape(first.shape) for x in rest), **arguments)]


class _FromInputs(Operator):
    def traits(self, node: Node) -> Traits:
        return Traits(host=node.arguments["host"], differentiable=False)

    def call(self, node: Node, *inputs: Value, count: Any = None) -> Sequence[Value]:
        layout, roles, arguments = (node.arguments[name] for name in ("layout", "roles", "arguments"))
        given = list(zip(roles, node.site.inputs, inputs, strict=True))
        seeds = {int(role[1:]): (name, x) for role, name, x in given if role[0] == "d"}
        known = [x for role, _, x in given if role == "x"]
        xs = layout.inputs(seeds[min(seeds)][1], *known, **arguments, **node.arguments["extras"])
        slots = node.arguments["gradients"](len(xs))[: len(node.outputs)]
        require(len(slots) == len(node.outputs), "it has {} gradients, but names {}", len(slots), len(node.outputs))

        def function(at: dict[int, Value]) -> tuple[dict[int, Value], Sequence[Value]]:
            result = node.arguments["forward"].function(*(at.get(i, x) for i, x in enumerate(xs)), **arguments)
            outputs = result if isinstance(result, tuple | list) else (result,)
            return {slot: outputs[slot] for slot in seeds}, outputs

        seeded, pull, outputs = jax.vjp(function, {i: xs[i] for i in slots if is_float(xs[i])}, has_aux=True)
        for role, name, y in given:
            if role[0] == "y":
                _require_output(name, y, outputs[int(role[1:])])
        (found,) = pull({slot: _seed(*seeds[slot], y) for slot, y in seeded.items()})
        return [found[i] if i in found else jnp.zeros_like(xs[i]) for i in slots]


def _seed(name: str, seed: Value, output: Value) -> Value:
    require(is_float(output) and is_float(seed), "its input {!r} and the forward output must be float", name)
    require(seed.size == output.size, "its input {!r} must be {}, as the forward output is", name, describe(output))
    return cotangent_for(name, output, seed)


def _require_output(name: str, fed: Value, computed: Value) -> None:
    """Caffe2 would go by the blob that is fed, so one that does not follow from the inputs has no answer here."""
    message = f"its input {name!r} is not what the forward operator gives for its other inputs"
    message = message.replace("{", "{{").replace("}", "}}")
    require(fed.size == computed.size, message)
    largest = jnp.where(jnp.isfinite(computed), jnp.abs(computed), 0).max(initial=0) if is_float(computed) else 0
    close = jnp.isclose(fed.reshape(computed.shape), computed, rtol=0, atol=_TOLERANCE * largest, equal_nan=True)
    require(close.all(), message)


_FROM_OUTPUT_OPERATOR = Primitive("Gradient", _from_output, differentiable=False)
_FROM_INPUTS = _FromInputs("Gradient")


def runs_alone(op_type: str) -> bool:
    return op_type in LAYOUTS or op_type in _FROM_OUTPUT


def link_alone(
    linker: Linker, site: Site, op: OperatorDef, forward: Function, gradients: Callable[[int], Sequence[int]]
) -> Node:
    """`gradients` gives the forward input of each output, for the number of those inputs."""
    inputs, outputs = linker.read(op.input), linker.write(op.output)
    if rule := _FROM_OUTPUT.get(op.type):
        require(len(inputs) > 0 and len(outputs) == 1, "it takes the forward output and its gradient, and gives one")
        return _FROM_OUTPUT_OPERATOR(site, inputs, outputs, rule=rule, **forward.signature.bind(op.arg))
    layout = LAYOUTS[op.type]
    forward = built_in(layout.forward) if layout.forward else forward
    arguments = forward.signature.bind([*layout.defaults, *op.arg])
    arguments |= {CAFFE2_GRADIENT: True} if CAFFE2_GRADIENT in arguments else {}
    roles = layout.roles(len(inputs))
    traits = forward.declared_for(arguments, roles.count("x"))
    described = {
        "forward": forward,
        "arguments": arguments,
        "extras": {"gradients": len(outputs), "no_bias": any(each.name == "no_bias" and each.i for each in op.arg)},
        "layout": layout,
        "roles": roles,
        "gradients": gradients,
        "host": bool(layout.host or traits.host or traits.static),
    }
    return Node(_FROM_INPUTS, site, inputs, outputs, described)
