"""Channels-last images in training nets, which the passes cannot rewrite.

A convolution turns its NCHW image to NHWC and its result back. If the operators between two convolutions do the
same, each turn meets its opposite and XLA drops both. Gradients follow, as they differentiate the same functions.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import jax

from c2jax.errors import OperatorError
from c2jax.kernels.target import TARGET
from c2jax.ops.registry import Operator, Traits
from c2jax.passes.folding import CONVOLUTIONS
from c2jax.passes.layout import ORDERED
from c2jax.runtime.node import Node, Var
from c2jax.values import Value, is_float

_TO_NHWC, _TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)


def pays(nodes: Sequence[Node], outputs: Collection[Var]) -> bool:
    """Whether NCHW convolutions are differentiated, and few of their results must be turned back for the caller."""
    forward = [node.origin[0] for node in nodes if node.origin]
    results = {n.outputs[0] for n in forward if n.site.type in CONVOLUTIONS and n.arguments.get("order") == "NCHW"}
    return 2 * len(results.intersection(outputs)) < len(results)


def turning(operator: Operator, traits: Traits, arguments: Mapping[str, Any], num_inputs: int) -> Callable[..., Any]:
    """The operator's function, which works on turned images while the target asks for `channels_last`."""
    if traits.redefined:
        return operator.function
    if operator.name in CONVOLUTIONS and arguments.get("order") == "NCHW":
        return _holding(operator.function)
    if operator.name in ORDERED and arguments.get("order") == "NCHW":
        return _turned(operator.function, slice(1), {"order": "NHWC"})
    if traits.elementwise and not (traits.random or traits.host):
        turned = _turned(operator.function, slice(None), {})
        return _holding(turned) if num_inputs == 1 else turned
    return operator.function


def _turned(function: Callable[..., Any], which: slice, arguments: dict[str, Any]) -> Callable[..., Any]:
    def call(*inputs: Value, **keywords: Any) -> Any:
        images = inputs[which]
        if not (TARGET.get().channels_last and images and all(_is_like(x, images[0]) for x in images)):
            return function(*inputs, **keywords)
        try:
            result = function(*(x.transpose(_TO_NHWC) for x in images), *inputs[len(images) :], **keywords | arguments)
        except OperatorError:  # the message should speak of the shapes that the user knows
            return function(*inputs, **keywords)
        first = jax.tree.leaves(result)[0]
        return jax.tree.map(lambda y: y.transpose(_TO_NCHW) if _is_like(y, first) else y, result)

    return call


def _holding(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keep the result and its gradient in memory. XLA would recompute a whole residual chain for each reader."""

    def call(*inputs: Value, **keywords: Any) -> Any:
        y = function(*inputs, **keywords)
        if not (TARGET.get().channels_last and _is_like(y, y) and is_float(y)):
            return y
        return jax.lax.optimization_barrier(y.transpose(_TO_NHWC)).transpose(_TO_NCHW)

    return call


def _is_like(x: Value, image: Value) -> bool:
    return isinstance(x, jax.Array) and x.ndim == 4 and x.shape == image.shape
