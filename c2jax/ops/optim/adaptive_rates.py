"""Rules that choose the learning rate from the gradients."""

import jax.numpy as jnp
from jax import Array

from c2jax.kernels.rows import Arrays
from c2jax.ops.checks import require, require_not_negative
from c2jax.ops.optim.optimizers import blend, like, momentum_step, rate_for, squared_norm, step_number
from c2jax.ops.registry import operator
from c2jax.ops.tensors import Float, Int, Weight, scalar

__all__ = ["lars", "learning_rate_adaption", "yellow_fin"]


def _tuned(h_min: Array, h_max: Array, distance: Array, variance: Array) -> tuple[Array, Array]:
    """YellowFin's rate and momentum (Zhang and Mitliagkas, 2017), from the root of a cubic."""
    p = jnp.square(distance * h_min) / (2 * variance)
    w = jnp.cbrt(-(jnp.sqrt(p * p + 4 / 27 * p**3) + p) / 2)
    root = jnp.fmin(w - p / (3 * w) + 1, 1 - 1e-6)
    spread = jnp.sqrt(h_max / h_min)
    mu = jnp.maximum(jnp.square((spread - 1) / (spread + 1)), root * root)
    return jnp.square(1 - jnp.sqrt(mu)) / h_min, mu


@operator("YellowFin", differentiable=False)
def yellow_fin(
    param: Weight,
    moment: Weight,
    lr: Weight,
    mu: Weight,
    curv_win: Weight,
    g_avg: Weight,
    g2_avg: Weight,
    scalars_memory: Weight,
    grad: Float,
    iteration: Int,
    *,
    beta: float = 0.999,
    curv_win_width: int = 20,
    epsilon: float = 1e-6,
    nesterov: bool = False,
    zero_debias: bool = True,
) -> Arrays:
    """Momentum SGD that tunes its own `lr` and `mu` from running statistics. `iteration` counts from 1."""
    moment, g_avg, g2_avg, grad = like(param, moment=moment, g_avg=g_avg, g2_avg=g2_avg, grad=grad)
    require(curv_win.shape == (curv_win_width,), "its input 'curv_win' must have shape ({},)", curv_win_width)
    require(scalars_memory.shape == (5,), "its input 'scalars_memory' must have shape (5,)")
    step, moment = momentum_step(grad, moment, rate_for(grad, lr), scalar(mu, "mu"), nesterov)

    t, slots = scalar(iteration, "iteration"), jnp.arange(curv_win_width)
    debias = (1 / (1 - beta ** (step_number(t) - 1))).astype(grad.dtype) if zero_debias else 1
    g_avg, g2_avg = blend(g_avg, grad, beta), blend(g2_avg, grad * grad, beta)
    curvature = jnp.maximum(squared_norm(grad), epsilon)
    curv_win = jnp.where(slots == jnp.fmod(t - 1, curv_win_width), jnp.log(curvature), curv_win)
    seen = jnp.where(slots < t, curv_win, curv_win[0])
    averages = blend(scalars_memory[:4], jnp.stack([jnp.sqrt(curvature), curvature, seen.min(), seen.max()]), beta)
    distance = blend(scalars_memory[4:], averages[0] / averages[1], beta)

    h_min, h_max = jnp.maximum(jnp.exp(debias * averages[2:]), epsilon)
    variance = jnp.maximum(debias * averages[1] - squared_norm(debias * g_avg), epsilon)
    best = _tuned(h_min, h_max, debias * distance[0], variance)
    lr, mu = (jnp.where(t > 1, blend(old, new, beta), old) for old, new in zip((lr, mu), best, strict=True))
    return param - step, moment, lr, mu, curv_win, g_avg, g2_avg, jnp.concatenate([averages, distance])


@operator("Lars", differentiable=False)
def lars(
    param: Weight, grad: Float, wd: Float, trust: Float, lr_max: Float, *, offset: float = 0.5, lr_min: float = 0.02
) -> Array:
    """A layer's factor for the learning rate: trust / (|grad| / |param| + wd + offset), within bounds."""
    require_not_negative(offset=offset, lr_min=lr_min)
    size, pull = (jnp.sqrt(squared_norm(x)) for x in (param, *like(param, grad=grad)))
    rate = jnp.where(size > 0, scalar(trust, "trust") / (pull / size + scalar(wd, "wd") + offset), 1)
    return jnp.fmax(jnp.fmin(rate, scalar(lr_max, "lr_max")), lr_min).reshape(1)


@operator("LearningRateAdaption", differentiable=False)
def learning_rate_adaption(
    lr: Float, grad: Float, effgrad: Float, *, lr_alpha: float = 0.01, normalized_lr_adaption: bool = True
) -> Array:
    """One step of gradient descent on `lr` itself, from how well `grad` agrees with the last update."""
    agreement = (grad * like(grad, effgrad=effgrad)[0]).sum()
    if not normalized_lr_adaption:
        return (scalar(lr, "lr") - lr_alpha * agreement).reshape(lr.shape)
    first, second = (jnp.maximum(jnp.sqrt(squared_norm(x)), 1e-12) for x in (grad, effgrad))
    return (scalar(lr, "lr") * (1 - lr_alpha * agreement / (first * second))).reshape(lr.shape)
