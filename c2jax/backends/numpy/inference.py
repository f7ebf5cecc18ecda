"""The types of a node's outputs, from a template. All of a net's convolutions then take only a few traces."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
from jax import ShapeDtypeStruct

from c2jax import limits
from c2jax.backends.numpy.sizes import Number
from c2jax.backends.numpy.templates import Templates, inlining
from c2jax.caches import Cache
from c2jax.ir.fingerprint import fingerprint
from c2jax.ir.graph import Node
from c2jax.ir.interpret import apply
from c2jax.kernels.target import TARGET, targeting
from c2jax.values import outermost

_known: Cache[tuple[Templates, Node]] = Cache(256)  # each counts as one


def output_types(node: Node, inputs: Sequence[Any]) -> list[ShapeDtypeStruct]:
    """It raises what tracing the node would. Its operator must take and give nothing but float32 arrays."""

    def function(*arrays: jax.Array) -> tuple[Sequence[jax.Array], None]:
        with inlining(node):
            return apply(node, arrays), None

    types, target = [(x.shape, x.dtype) for x in inputs], TARGET.get()._replace(eager=True)
    form = fingerprint(replace(node, inputs=(), outputs=()))
    key = form, len(node.outputs), target, limits.compiled_in(), *(x.ndim for x in inputs)
    templates, _ = _known.get(key) or _known.put(key, (Templates(), node), 1)
    if not (found := templates.find_types(types)):
        actual = [(tuple(n.value if isinstance(n, Number) else n for n in shape), dtype) for shape, dtype in types]
        with targeting(target), templates.attempt():
            with outermost():
                templates.add(function, actual, (), ())
            if not (found := templates.find_types(types)):
                return list(jax.eval_shape(function, *(ShapeDtypeStruct(*each) for each in types))[0])
    return [ShapeDtypeStruct(*each) for each in found]
