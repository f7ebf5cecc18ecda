"""From a JAX function to a listing, by way of its jaxpr."""

import math
from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.api_util import debug_info
from jax.experimental import checkify
from jax.extend import linear_util
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal
from jax.interpreters import partial_eval

from c2jax.backends.cpu.launch import Launch, launch_p
from c2jax.backends.cpu.primitive import Traced, native_p
from c2jax.backends.numpy import control, costs
from c2jax.backends.numpy.listing import Builder, Line, Listing, Operation
from c2jax.backends.numpy.rules import RULES, UnsupportedError
from c2jax.backends.numpy.sizes import Number, filled_in, has_numbers, number_p
from c2jax.caches import KB
from c2jax.errors import OperatorError
from c2jax.ops.assertions import assert_p, message_of, raise_unless
from c2jax.values import from_numpy, outermost

Type: TypeAlias = tuple[tuple[Any, ...], np.dtype]  # a shape, which may have open sizes, and a dtype

_IDENTITIES = {"copy", "device_put", "name", "optimization_barrier", "stage", "stop_gradient"}
_CALLS = {"jit": "jaxpr", "checkpoint": "jaxpr", "remat2": "jaxpr", "custom_vmap_call": "call"}
_CALLS |= dict.fromkeys(["closed_call", "eval_jaxpr", "custom_jvp_call", "custom_vjp_call"], "call_jaxpr")
_USUAL = {*map(np.dtype, "?bBhHiIlLqQefd"), np.dtype(jnp.bfloat16)}  # the dtypes that the rules know
_LIKELY_TRIPS = 10  # of a while loop
_AS_LARGE_AS_AN_EXECUTABLE = 500  # equations
_DEBUG_INFO = debug_info("c2jax", lambda: None, (), {})._replace(arg_names=None, result_paths=None)


def lower(function: Callable[..., Sequence[Any]], types: Sequence[Type]) -> tuple[Listing, list[Type]]:
    """The listing of a function from arrays to a list of arrays, and their types."""
    listing, results = lower_for(function, [jax.core.ShapedArray(shape, dtype) for shape, dtype in types])
    return listing, [(each.shape, each.dtype) for each in results]


def lower_for(function: Callable[..., Sequence[Any]], avals: Sequence[Any]) -> tuple[Listing, Sequence[Any]]:
    """The same for JAX's own types. `jax.make_jaxpr` would take longer to begin than most operators take to trace."""
    wrapped = linear_util.wrap_init(function, debug_info=_DEBUG_INFO)
    jaxpr, results, constants = partial_eval.trace_to_jaxpr_dynamic(wrapped, avals, lower=True)
    if not all(isinstance(getattr(each, "dtype", None), np.dtype) for each in results):
        raise UnsupportedError
    if any(equation.primitive is native_p or "jaxpr" in equation.params for equation in jaxpr.eqns):
        jaxpr, _ = partial_eval.dce_jaxpr(jaxpr, [True] * len(results), instantiate=True)
    return _listing(ClosedJaxpr(jaxpr, constants)), results


def as_array(result: np.ndarray, weak_type: bool = False) -> jax.Array:
    """A listing's result, for JAX, which shares its memory where it can.

    A view of an input is read-only, and is copied, since a run may donate that. So is a small part of a large array.
    """
    result = np.asarray(result)
    is_part = getattr(result.base, "nbytes", 0) > 1.25 * result.nbytes + KB
    return from_numpy(result, is_part or not result.flags.writeable, weak_type)


def closed(listing: Listing, values: Sequence[Any]) -> Listing:
    """The listing for actual sizes. `values` are from `Scope.evaluate`."""

    def fill(value: Any) -> Any:
        if isinstance(value, Listing):
            return closed(value, values)
        return tuple(map(fill, value)) if isinstance(value, list) else filled_in(value, values)

    def shut(operation: Operation) -> Operation:
        function, params, results, seconds, equations, has_effect, _ = operation
        params = tuple([(name, fill(value)) for name, value in params])
        if function is Launch:
            function, params = Launch(**dict(params)), ()
        return Operation(function, params, results, filled_in(seconds, values), equations, has_effect)

    def apply(operation: Operation, inputs: Sequence[int]) -> Sequence[int]:
        operation = shut(operation) if operation.is_open else operation
        if operation.function is _native:
            return builder.inline(_native(**dict(operation.params)), inputs)
        return builder.apply(operation, inputs)

    if not listing.is_open:
        return listing
    if all(line.operation.function is not _native for line in listing.lines):
        lines = [Line(shut(line.operation), *line[1:]) if line.operation.is_open else line for line in listing.lines]
        return Listing(listing.arity, listing.constants, lines, listing.outputs)
    builder = Builder(listing.arity)
    return builder.finish(builder.inline(listing, builder.inputs, apply))


def _listing(closed_jaxpr: Any) -> Listing:
    builder = Builder(len(closed_jaxpr.in_avals))
    return builder.finish(_write(builder, closed_jaxpr, builder.inputs))


def _write(builder: Builder, closed_jaxpr: Any, inputs: Sequence[int]) -> list[int]:
    """Read, write, and name the results, as `jax.core.eval_jaxpr` does."""

    def constant(value: Any, var: Any) -> int:
        if isinstance(value, Number):
            return builder.apply(_number(value, var.aval.dtype), ())[0]
        if _is_key(var):
            raise UnsupportedError
        return builder.constant(np.asarray(value, var.aval.dtype))

    def read(var: Any) -> int:
        return constant(var.val, var) if isinstance(var, Literal) else env[var]

    jaxpr, constants = getattr(closed_jaxpr, "jaxpr", closed_jaxpr), getattr(closed_jaxpr, "consts", ())
    env = dict(zip(jaxpr.invars, inputs, strict=True))
    env |= {var: constant(value, var) for var, value in zip(jaxpr.constvars, constants, strict=True)}
    for equation in jaxpr.eqns:
        name, operands = equation.primitive.name, [read(var) for var in equation.invars]
        if name in _IDENTITIES or name == "dce_sink":
            results: Sequence[int] = operands[: len(equation.outvars)]
        elif name in _CALLS:
            results = _write(builder, equation.params[_CALLS[name]], operands)
        elif isinstance(binding := equation.params.get("native"), Traced):
            results = _write(builder, binding.jaxpr, operands)
        else:
            results = builder.apply(_operation(equation), operands)
        env.update(zip(equation.outvars, results, strict=True))
    return [read(var) for var in jaxpr.outvars]


def _operation(equation: JaxprEqn) -> Operation:
    primitive, params, made = equation.primitive, equation.params, partial(_made, equation)
    inputs, outputs = _types(equation.invars), _types(equation.outvars)
    if primitive is launch_p:
        launch: Launch = params["launch"]
        seconds = costs.LAUNCH + costs.looping(launch.copied)
        given = {field.name: getattr(launch, field.name) for field in fields(launch)}
        return made(Launch, given, seconds) if has_numbers(list(given.values())) else made(launch, {}, seconds)
    if primitive is native_p:
        given = {"binding": params["native"], "types": inputs, "results": len(outputs)}
        return made(_native, given)._replace(is_open=True)
    if primitive is assert_p:
        return made(_check, {"message": params["message"]})
    if primitive is number_p:
        return _number(params["number"], outputs[0][1])
    if primitive.name in _CONTROL:
        return made(*_CONTROL[primitive.name](equation, **params))
    rule = RULES.get(primitive.name) if all(dtype in _USUAL for _, dtype in inputs + outputs) else None
    if rule and (taken := rule.parameters(params)) is not None:
        largest, _ = (inputs if rule.reduces else outputs)[0]
        return made(rule.function, taken, costs.looping(rule.passes and rule.passes * math.prod(largest)))
    return _compiled(equation)


def _number(number: Number, dtype: np.dtype) -> Operation:
    return Operation(np.array, (("object", number), ("dtype", dtype)), is_open=True)


def _made(
    equation: JaxprEqn, function: Callable[..., Any], params: dict[str, Any], seconds: Any = costs.LINE
) -> Operation:
    bodies = [x for value in params.values() for x in (value if isinstance(value, list) else [value])]
    bodies = [body for body in bodies if isinstance(body, Listing)]
    is_open = any(body.is_open for body in bodies) or has_numbers((seconds, *params.values()))
    return Operation(
        function,
        tuple(params.items() if is_open else ((name, filled_in(value, ())) for name, value in params.items())),
        len(equation.outvars) if equation.primitive.multiple_results else None,
        seconds,
        1 + sum(body.equations for body in bodies),
        bool(equation.effects),
        is_open,
    )


def _native(*, binding: Callable[..., Sequence[Any]], types: Sequence[Type], results: int) -> Listing:
    """It stands in a listing only until the sizes are known. Then what it gives takes its place."""
    listing, _ = lower(binding, types)
    if len(listing.outputs) != results:  # a kernel has declined a gradient
        raise UnsupportedError
    return listing


def _check(*operands: np.ndarray, message: str) -> list[np.ndarray]:
    raise_unless(*operands, message=message)
    return []


def _cond(_: JaxprEqn, *, branches: Sequence[Any], branches_platforms: Any = None) -> tuple[Any, ...]:
    bodies = list(map(_listing, branches))
    return control.cond, {"branches": bodies}, sum(body.seconds for body in bodies) / len(bodies)


def _scan(equation: JaxprEqn, *, jaxpr: Any, length: Any, reverse: bool, **params: Any) -> tuple[Any, ...]:
    groups = map(len, params["ft_in"].unpack()) if "ft_in" in params else (params["num_consts"], params["num_carry"])
    body, (constants, carried, *_) = _listing(jaxpr), groups
    given = {"length": length, "reverse": reverse, "constants": constants, "carried": carried}
    stacked = _types(equation.outvars[carried:])
    return control.scan, {"body": body, "stacked": stacked, **given}, length * (body.seconds + 4 * costs.LINE)


def _while(_: JaxprEqn, *, cond_jaxpr: Any, body_jaxpr: Any, cond_nconsts: int, body_nconsts: int) -> tuple[Any, ...]:
    test, body = _listing(cond_jaxpr), _listing(body_jaxpr)
    given = {"test_constants": cond_nconsts, "body_constants": body_nconsts}
    return control.while_loop, {"test": test, "body": body, **given}, _LIKELY_TRIPS * (test.seconds + body.seconds)


_CONTROL: dict[str, Callable[..., tuple[Any, ...]]] = {"cond": _cond, "scan": _scan, "while": _while}


def _compiled(equation: JaxprEqn) -> Operation:
    """A primitive that has no rule is compiled alone."""
    variables, params = (*equation.invars, *equation.outvars), tuple(equation.params.values())
    has_jaxpr = any(hasattr(param, "eqns") for param in params)  # it would be traced, or bound, in its own way
    if has_jaxpr or any(map(_is_key, variables)) or has_numbers((_types(variables), params)):
        raise UnsupportedError
    jitted = jax.jit(checkify.checkify(partial(equation.primitive.bind, **equation.params)))

    def call(*operands: np.ndarray) -> Any:
        with outermost():
            error, results = jitted(*operands)
        if message := message_of(error):
            raise OperatorError(message)
        return jax.tree.map(np.asarray, results)

    return _made(equation, call, {}, 10 * costs.LAUNCH)._replace(equations=_AS_LARGE_AS_AN_EXECUTABLE)


def _types(variables: Sequence[Any]) -> tuple[Type, ...]:
    """In a listing, a key of JAX's default generator is a uint64."""
    for var in variables:
        if type(var.aval) is not jax.core.ShapedArray or (_is_key(var) and str(var.aval.dtype) != "key<fry>"):
            raise UnsupportedError
    return tuple([(var.aval.shape, np.dtype(np.uint64) if _is_key(var) else var.aval.dtype) for var in variables])


def _is_key(var: Any) -> bool:
    return not isinstance(getattr(var.aval, "dtype", None), np.dtype | None)
