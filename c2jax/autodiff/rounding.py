"""Differences for one operator that computes in float32 or less, whatever it is given.

A step must be large enough to rise above rounding, and small enough to miss curvature and kinks. So several are
tried, each with an estimate of its own error, and the check is only as fine as the best of those.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from c2jax.autodiff.probes import Prober
from c2jax.errors import Error, OperatorError
from c2jax.ir.analysis import walk
from c2jax.ir.graph import Node, Var
from c2jax.ir.interpret import apply
from c2jax.ir.table import YOURS
from c2jax.kernels.names import equations
from c2jax.values import Value, is_float, outermost

_GOOD_ENOUGH = 0.1  # a resolution
_ROUGHEST = 0.5  # of the slopes. Beyond that, a step spans a pole or a jump
_DIRECTIONS, _STEPS = 4, 5


class Judgement(NamedTuple):
    error: float  # relative, and less what the doubt explains
    resolution: float  # the relative doubt


def may_round(node: Node) -> bool:
    """Other operators keep to the precision of their inputs, so only a failed check is a reason to trace them."""
    return any(each.op.name.endswith(YOURS) or "Half" in each.op.name for each in walk([node]))


def precision_of(
    node: Node, inputs: Mapping[Var, Value], varied: Sequence[Var], outputs: Sequence[Value]
) -> np.dtype | None:
    """The narrowest float that the node or its gradient rounds to. None stands for float64."""
    floats = [np.asarray(y) for y in outputs if is_float(y)]
    dtypes = [*(y.dtype for y in floats), *(inputs[var].dtype for var in varied)]
    with suppress(Error, TypeError), outermost():  # a host operator cannot be traced
        dtypes += _conversions(node, inputs, varied)
    with np.errstate(over="ignore"):  # code that JAX cannot see shows only in the digits of its results
        if any(np.all(y == y.astype(np.float32)) and np.any(y != y.astype(np.float16)) for y in floats):
            dtypes.append(np.dtype(np.float32))
    narrowest = max(dtypes, key=lambda dtype: float(jnp.finfo(dtype).eps))
    return None if narrowest == np.float64 else narrowest


def _conversions(node: Node, inputs: Mapping[Var, Value], varied: Sequence[Var]) -> Iterator[np.dtype]:
    """What floats are converted to on the way there and back."""

    def forward(moved: dict[Var, Value]) -> list[Value]:
        return list(filter(is_float, apply(node, [moved.get(var, inputs[var]) for var in node.inputs])))

    def there_and_back(moved: dict[Var, Value]) -> Value:
        outputs, pull = jax.vjp(forward, moved)
        return pull(outputs)

    for equation in equations(jax.make_jaxpr(there_and_back)({var: inputs[var] for var in varied}).jaxpr):
        if equation.primitive.name == "convert_element_type":
            before, after = equation.invars[0].aval, equation.outvars[0].aval
            if is_float(before) and is_float(after) and not before.weak_type:  # type: ignore[attr-defined]
                yield equation.params["new_dtype"]


def judge(prober: Prober, var: Var, precision: np.dtype) -> Judgement:
    """Relative steps cross no kink at zero. They are too small for an input that hardly moves the outputs."""
    x, eps = prober.values[var], float(jnp.finfo(precision).eps)
    found = _judge(prober, var, np.abs(x), eps)
    if found.resolution > _GOOD_ENOUGH and found.error <= prober.tolerance:
        found = min(found, _judge(prober, var, max(prober.scales[var], 1.0), eps), key=lambda each: each.resolution)
    return found


def _judge(prober: Prober, var: Var, scale: np.ndarray | float, eps: float) -> Judgement:
    gradient = prober.gradient[var]
    if not np.isfinite(gradient).all():
        return Judgement(np.inf, 0.0)
    directions = [scale * prober.rng.standard_normal(gradient.shape) for _ in range(_DIRECTIONS)]
    autodiff = np.array([np.sum(gradient * along) for along in directions])
    terms = [gradient * prober.values[var], *(w * prober.results[v] for v, w in prober.weights.items())]
    rounding = eps * np.sqrt(sum(np.sum(each**2) for each in terms))
    steps = [step for k in reversed(range(_STEPS)) if (step := eps ** (1 / 3) / 4**k) > 4 * eps]
    if not (estimates := list(_consistent(_estimates(prober, var, directions, steps, rounding)))):
        return Judgement(0.0, np.inf)
    best = min(estimates, key=lambda each: each.doubt)
    if not (size := max(best.size, _rms(autodiff))):
        return Judgement(0.0, 0.0)
    if best.roughness > _ROUGHEST * best.size:
        return Judgement(0.0, np.inf)
    return Judgement(max(_rms(autodiff - best.slopes) - best.doubt, 0) / size, best.doubt / size)


class _Estimate(NamedTuple):
    slopes: np.ndarray  # one for each direction
    size: float  # of their terms
    roughness: float
    doubt: float  # that, and what rounding may do unseen


def _estimates(
    prober: Prober, var: Var, directions: Sequence[np.ndarray], steps: Sequence[float], rounding: float
) -> Iterator[_Estimate]:
    """Third differences hold a central difference's own errors several times over: noise, curvature and kinks."""
    for step in steps:
        with suppress(OperatorError), np.errstate(invalid="ignore"):  # a step may leave the operator's domain
            rises = np.array([[prober.rise({var: v}, k * step) for k in (-2, -1, 1, 2)] for v in directions])
            rises = np.insert(rises, 2, 0, axis=1) / step
            central, third = (rises[:, 3] - rises[:, 1]) / 2, np.abs(np.diff(rises, 3, axis=1)).max(1)
            if np.isfinite(rises).all():
                size, roughness = (_rms(np.linalg.norm(each, axis=1)) for each in (central, third))
                yield _Estimate(central.sum(1), size, roughness, roughness + float(rounding) / step)


def _consistent(estimates: Iterator[_Estimate]) -> Iterator[_Estimate]:
    """Up to the first that contradicts a finer one. A step that skips whole features may look deceptively smooth."""
    finer: list[_Estimate] = []
    for estimate in estimates:
        if any(_rms(estimate.slopes - each.slopes) > estimate.doubt + each.doubt for each in finer):
            return
        finer.append(estimate)
        yield estimate


def _rms(x: np.ndarray) -> float:
    return float(np.sqrt(np.mean(x**2)))
