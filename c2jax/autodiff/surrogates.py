"""Caffe2's gradients through subnets.

An operator whose gradient in Caffe2 is not its derivative takes the argument `caffe2_gradient`, which changes no
value. Its node's `surrogate` is its call with that argument set, and gradient operators differentiate that. An
operator with subnets gets its surrogate by being linked again, with the argument set throughout. So the two rules
share no function, and no cache of traces or programs can confuse them.
"""

from dataclasses import replace
from functools import partial

from c2jax.ops.registry import OPERATORS
from c2jax.proto import Argument, NetDef, OperatorDef
from c2jax.runtime.graph import Linker, Rule, nets_in
from c2jax.runtime.nested import onnx_while, recurrent  # noqa: F401  (they add their rules)
from c2jax.runtime.nested.control import RULES
from c2jax.runtime.node import Node, Site

_ARGUMENT = "caffe2_gradient"


def with_caffe2_gradients(net: NetDef) -> NetDef:
    """A copy of the net, whose autodiff gives what its gradient operators would."""
    marked = NetDef()
    marked.CopyFrom(net)
    for op in marked.op:
        _mark(op)
    return marked


def _link(rule: Rule, linker: Linker, site: Site, op: OperatorDef) -> Node:
    node = rule(linker, site, op)
    if not any(inner.surrogate for inner in node.nested):
        return node
    (marked,) = with_caffe2_gradients(NetDef(op=[op])).op
    return replace(node, surrogate=rule(Linker(linker.net), site, marked).call)


def _mark(op: OperatorDef) -> None:
    for argument in op.arg:
        for net in nets_in(argument):
            for inner in net.op:
                _mark(inner)
            if argument.HasField("s"):  # the net was parsed from text, so it is a copy
                argument.CopyFrom(Argument(name=argument.name, n=net))
    if op.type in OPERATORS and _ARGUMENT in OPERATORS[op.type].signature.arguments:
        op.arg.add(name=_ARGUMENT, i=1)


RULES.update({op_type: partial(_link, rule) for op_type, rule in RULES.items()})
