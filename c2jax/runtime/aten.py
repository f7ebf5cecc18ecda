"""Links `ATen` operators to the table in `c2jax.ops.aten`."""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from c2jax.errors import OperatorError, UnknownOperatorError, listing, near
from c2jax.ops.aten import ATEN
from c2jax.ops.checks import require
from c2jax.ops.signature import argument_value
from c2jax.proto import OperatorDef
from c2jax.runtime.graph import RULE_FINDERS, SUBTYPED, Linker, Rule, type_of
from c2jax.runtime.node import Node, Site
from c2jax.runtime.sizing import within_limit
from c2jax.values import Value

TYPE = "ATen"

# Arguments that choose the operator, an engine, or how PyTorch would have stored a gradient.
_INERT = {"operator", "overload_name", "type"}
_INERT |= {"cudnn_enable", "cudnn_enabled", "scale_grad_by_freq", "sparse", "sparse_grad"}
_STATISTICS = ("running_mean", "running_var")


def _link(linker: Linker, site: Site, op: OperatorDef) -> Node:
    site = replace(site, type=type_of(op))
    require(site.type != TYPE, "it needs the argument 'operator'")
    name = site.type.partition("::")[2]
    if name not in ATEN:
        raise UnknownOperatorError(f"c2jax lacks {site.type}{near(name, ATEN)}")
    entry, arguments = ATEN[name], {a.name: argument_value(a) for a in op.arg if a.name not in _INERT}
    signature = inspect.signature(entry.function)
    if stray := arguments.keys() - signature.parameters.keys():  # unlike Caffe2's own, they choose the overload
        raise OperatorError(f"{name} does not take {listing(sorted(stray))}, only {listing(signature.parameters)}")
    open_ = [p for p in signature.parameters.values() if p.name not in arguments and p.kind is not p.KEYWORD_ONLY]
    variadic = bool(open_) and open_[-1].kind is inspect.Parameter.VAR_POSITIONAL
    unfilled = [p.name for p in open_[len(op.input) :] if p.default is p.empty]
    require(not unfilled, "{} needs {}, as inputs or as arguments", name, listing(unfilled))
    require(variadic or len(op.input) <= len(open_), "{} takes at most {} inputs here", name, len(open_))
    static = tuple(i for i, p in enumerate(open_[: len(op.input)]) if p.annotation not in (Array, Array | None))
    trains = entry.training and arguments.get(entry.training, True)  # a flag that is an input may be set
    updated = [blob for p, blob in zip(open_, op.input, strict=False) if trains and p.name in _STATISTICS]

    def call(*inputs: Value, count: Any = None) -> Sequence[Value]:
        values = [np.asarray(x).tolist() if i in static else jnp.asarray(x) for i, x in enumerate(inputs)]
        by_name = {} if variadic else {p.name: x for p, x in zip(open_, values, strict=False)}
        result = entry.function(*values if variadic else (), **by_name, **arguments)
        results = result if isinstance(result, tuple) else (result,)
        results, statistics = (results[:1], results[1 : 1 + len(updated)]) if entry.training else (results, ())
        require(len(results) >= len(site.outputs), "it has {} outputs, but the net names more", len(results))
        # Where JAX makes float64 of integers, PyTorch makes float32.
        doubles = name == "_cast_Double" or any(x.dtype == np.float64 for x in inputs)
        written = [*results[: len(site.outputs)], *statistics]
        return [y if doubles or y.dtype != np.float64 else y.astype(np.float32) for y in written]

    inputs, outputs = tuple(map(linker.read, op.input)), tuple(map(linker.write, [*op.output, *updated]))
    node = Node(site, call, inputs, outputs, arguments, static=static, host=entry.host, differentiable=True)
    return within_limit(node)


def _find_rule(op_type: str) -> Rule | None:
    family, subtyped, name = op_type.partition("::")
    return _link if family == TYPE and (name in ATEN or not subtyped) else None


SUBTYPED[TYPE] = "operator"
RULE_FINDERS.append(_find_rule)
