"""An optimization barrier after every product and convolution, so that XLA fuses nothing into oneDNN's kernels.

Those fusions are wrong in many ways, some only at certain sizes. An activation overwrites a product that has other
readers. A vector along any axis is taken for a bias. A sum and a transpose together read outside the addend. Relu
turns NaN into 0. The finished jaxpr is the one place that holds all products: users' own, and those of gradients.
"""

from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax import lax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Var, jaxpr_as_fun, no_effects

PRODUCTS = {"dot_general", "ragged_dot_general", "conv_general_dilated"}


def with_barriers(function: Callable[..., Any]) -> Callable[..., Any]:
    """The same function, with a barrier after each of its products, however deeply nested."""

    def call(*args: Any) -> Any:
        # Inside a `jit` of its own the function is a single equation, so evaluating the jaxpr traces nothing again.
        jaxpr, shapes = jax.make_jaxpr(jax.jit(function), return_shape=True)(*args)
        results = jaxpr_as_fun(_rewrite(jaxpr, {}))(*jax.tree.leaves(args))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return call


def _rewrite(param: Any, done: dict[int, Jaxpr]) -> Any:
    """Any parameter of an equation. A jaxpr that several share stays shared, and so is lowered once."""
    if isinstance(param, Jaxpr):
        if id(param) not in done:
            eqns = [new for eqn in param.eqns for new in _rewrite_equation(eqn, done)]
            done[id(param)] = param if eqns == param.eqns else param.replace(eqns=eqns)
        return done[id(param)]
    if isinstance(param, ClosedJaxpr):
        jaxpr = _rewrite(param.jaxpr, done)
        return param if jaxpr is param.jaxpr else param.replace(jaxpr=jaxpr)
    if isinstance(param, tuple) and any(isinstance(each, Jaxpr | ClosedJaxpr) for each in param):
        items = [_rewrite(each, done) for each in param]
        return param._make(items) if hasattr(param, "_make") else tuple(items)
    return param


def _rewrite_equation(eqn: JaxprEqn, done: dict[int, Jaxpr]) -> Iterator[JaxprEqn]:
    if eqn.primitive.name in PRODUCTS:
        product = [Var(var.aval) for var in eqn.outvars]
        yield eqn.replace(outvars=product)
        yield eqn.replace(primitive=lax.optimization_barrier_p, invars=[*product], params={}, effects=no_effects)
        return
    params = {name: _rewrite(param, done) for name, param in eqn.params.items()}
    yield eqn if all(params[name] is eqn.params[name] for name in params) else eqn.replace(params=params)
