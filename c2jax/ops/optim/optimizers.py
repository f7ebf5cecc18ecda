"""Update rules for dense parameters, with Caffe2's arithmetic.

Most rules add `lr` times a step, so they descend when `lr` is negative, as `LearningRate` makes it.
The momentum rules subtract, and take a positive one. `sparse_optimizers` applies the same
functions to the rows of a table.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, cast

import jax.numpy as jnp
import numpy as np
from jax import Array

from c2jax.kernels.rows import Arrays
from c2jax.ops.checks import require, require_not_negative, require_same_dtype
from c2jax.ops.registry import F, operator
from c2jax.ops.tensors import Float, Int, Moment, Weight, as_matrix, scalar, widest

__all__ = [
    "adadelta",
    "adagrad",
    "adam",
    "decay_adagrad",
    "fp32_momentum_sgd_update",
    "ftrl",
    "gftrl",
    "momentum_sgd",
    "momentum_sgd_update",
    "rms_prop",
    "storm",
    "wngrad",
]


def rate_for(grad: Array, lr: Array) -> Array:
    """`lr` as a scalar of the gradient's dtype."""
    return scalar(lr, "lr").astype(grad.dtype)


def like(param: Array, **tensors: Array) -> Arrays:
    """The tensors in the shape of `param`. Caffe2 asks only that they have its size."""
    for name, x in tensors.items():
        require(x.size == param.size, "its input {!r} must have {} elements, not {}", name, param.size, x.size)
    require_same_dtype(param, *tensors.values())
    return tuple(x.reshape(param.shape) for x in tensors.values())


def in_place(count: int) -> Callable[[F], F]:
    """For a rule whose first `count` results replace its first inputs. Each keeps the shape that it came in."""

    def decorate(rule: F) -> F:
        @functools.wraps(rule)
        def reshaped(*inputs: Array, **arguments: Any) -> Arrays:
            results = rule(*inputs, **arguments)
            kept = [y.reshape(x.shape) for x, y in zip(inputs[:count], results, strict=False)]
            return *kept, *results[len(kept) :]

        return cast(F, reshaped)

    return decorate


def step_number(iteration: Array) -> Array:
    """The count from 1, in double precision: in float32, 1 - 0.999^t keeps only four digits."""
    return scalar(iteration, "iteration").astype(widest(np.float64)) + 1


def squared_norm(x: Array) -> Array:
    return jnp.square(x).sum()


def blend(old: Array, new: Array, decay: float) -> Array:
    """One step of an exponential moving average."""
    return decay * old + (1 - decay) * new


@operator("MomentumSGD", differentiable=False)
@in_place(2)
def momentum_sgd(
    grad: Float, moment: Moment, lr: Float, *, momentum: float = 0.0, nesterov: bool = False
) -> tuple[Array, Array]:
    """The step to subtract from a parameter, and the new moment."""
    (moment,) = like(grad, moment=moment)
    return momentum_step(grad, moment, rate_for(grad, lr), momentum, nesterov)


def momentum_step(grad: Array, moment: Array, lr: Array, mu: Array | float, nesterov: bool) -> tuple[Array, Array]:
    new = mu * moment + lr * grad
    return (1 + mu) * new - mu * moment if nesterov else new, new


@operator("MomentumSGDUpdate", differentiable=False)
def momentum_sgd_update(
    grad: Float, moment: Moment, lr: Float, param: Weight, *, momentum: float = 0.0, nesterov: bool = False
) -> Arrays:
    """MomentumSGD's step and moment, and the parameter after that step."""
    step, moment = momentum_sgd(grad, moment, lr, momentum=momentum, nesterov=nesterov)
    return step, moment, param - like(param, grad=step)[0]


@operator("FP32MomentumSGDUpdate", "FP16MomentumSGDUpdate", differentiable=False)
def fp32_momentum_sgd_update(
    grad: Float,
    moment: Moment,
    lr: Float,
    param: Weight,
    *,
    momentum: float = 0.0,
    nesterov: bool = False,
    weight_decay: float = 0.0,
) -> Arrays:
    """MomentumSGDUpdate with `weight_decay` times the parameter added to the gradient, in float32 at least."""
    wide = jnp.promote_types(param.dtype, np.float32)
    g, m, p = (x.astype(wide) for x in like(param, grad=grad, moment=moment, weights=param))
    results = momentum_sgd_update(g + weight_decay * p, m, lr.astype(wide), p, momentum=momentum, nesterov=nesterov)
    return tuple(x.astype(param.dtype) for x in results)


@operator("RmsProp", differentiable=False)
@in_place(3)
def rms_prop(
    grad: Float,
    mean_squares: Moment,
    moment: Moment,
    lr: Float,
    *,
    decay: float = 0.9,
    momentum: float = 0.0,
    epsilon: float = 1e-5,
) -> Arrays:
    """The step (a gradient over its running root mean square), the mean squares and the moment."""
    mean_squares, moment = like(grad, mean_squares=mean_squares, moment=moment)
    mean_squares = blend(mean_squares, grad * grad, decay)
    moment = momentum * moment + rate_for(grad, lr) * grad / jnp.sqrt(epsilon + mean_squares)
    return moment, mean_squares, moment


def adagrad_rule(
    param: Array,
    moment: Array,
    grad: Array,
    lr: Array,
    *,
    epsilon: float,
    decay: float = 1.0,
    weight_decay: Array | float = 0.0,
) -> Arrays:
    """Adagrad's four outputs. A scalar `moment` serves all of `param`, and grows by the mean square."""
    if isinstance(weight_decay, Array) or weight_decay:
        grad = grad + weight_decay * param
    moment = decay * moment + _squares(grad, moment)
    rate = rate_for(grad, lr) / (jnp.sqrt(moment) + epsilon)
    return param + rate * grad, moment, rate, rate * grad


def _squares(grad: Array, moment: Array) -> Array:
    return grad * grad if moment.ndim else (grad * grad).mean()


@operator("Adagrad", differentiable=False)
@in_place(2)
def adagrad(
    param: Weight,
    moment: Moment,
    grad: Float,
    lr: Float,
    *,
    epsilon: float = 1e-5,
    decay: float = 1.0,
    weight_decay: float = 0.0,
) -> Arrays:
    """Steps by lr * grad / (sqrt(summed squares) + epsilon). Also returns each element's rate and step."""
    moment, grad = like(param, moment=moment, grad=grad)
    return adagrad_rule(param, moment, grad, lr, epsilon=epsilon, decay=decay, weight_decay=weight_decay)


@operator("Adadelta", differentiable=False)
@in_place(3)
def adadelta(
    param: Weight,
    moment: Moment,
    moment_delta: Moment,
    grad: Float,
    lr: Float,
    *,
    epsilon: float = 1e-5,
    decay: float = 0.95,
) -> Arrays:
    """Scales the gradient by the running root mean square of the steps over that of the gradients."""
    require(0 < decay < 1, "its decay must lie between 0 and 1, not at {}", decay)
    require_not_negative(epsilon=epsilon)
    moment, moment_delta, grad = like(param, moment=moment, moment_delta=moment_delta, grad=grad)
    moment = blend(moment, grad * grad, decay)
    step = jnp.sqrt(moment_delta + epsilon) / jnp.sqrt(moment + epsilon) * grad
    return param + rate_for(grad, lr) * step, moment, blend(moment_delta, step * step, decay)


def adam_correction(iteration: Array, beta1: float, beta2: float, rectified: bool) -> tuple[Array, Array | bool]:
    """What multiplies the first moment, and whether the root of the second divides it."""
    t = step_number(iteration)
    correction = jnp.sqrt(1 - beta2**t) / (1 - beta1**t)
    if not rectified:
        return correction, True
    # RAdam (Liu et al., 2019) uses plain momentum until the variance has enough samples.
    limit = 2 / (1 - beta2) - 1
    samples = limit - 2 * t * beta2**t / (1 - beta2**t)
    damping = jnp.sqrt((samples - 4) * (samples - 2) * limit / ((limit - 4) * (limit - 2) * samples))
    return jnp.where(samples < 5, 1 / (1 - beta1**t), damping * correction), ~(samples < 5)


def adam_rule(
    param: Array,
    moment_1: Array,
    moment_2: Array,
    grad: Array,
    lr: Array,
    iteration: Array,
    *,
    beta1: float,
    beta2: float,
    epsilon: float,
    rectified: bool = False,
) -> Arrays:
    """Adam's four outputs. A scalar `moment_2` serves all of `param`, and follows the mean square."""
    moment_1 = blend(moment_1, grad, beta1)
    moment_2 = blend(moment_2, _squares(grad, moment_2), beta2)
    correction, adaptive = adam_correction(iteration, beta1, beta2, rectified)
    step = correction.astype(grad.dtype) * moment_1
    step = jnp.where(adaptive, step / (jnp.sqrt(moment_2) + epsilon), step)
    return param + rate_for(grad, lr) * step, moment_1, moment_2, step


@operator("Adam", differentiable=False)
@in_place(3)
def adam(
    param: Weight,
    moment_1: Moment,
    moment_2: Moment,
    grad: Float,
    lr: Float,
    iteration: Int,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-5,
) -> Arrays:
    """Adam, with epsilon added before the bias correction. Also returns the step before `lr` scales it."""
    moment_1, moment_2, grad = like(param, moment_1=moment_1, moment_2=moment_2, grad=grad)
    return adam_rule(param, moment_1, moment_2, grad, lr, iteration, beta1=beta1, beta2=beta2, epsilon=epsilon)


@operator("DecayAdagrad", differentiable=False)
@in_place(3)
def decay_adagrad(
    param: Weight,
    moment_1: Moment,
    moment_2: Moment,
    grad: Float,
    lr: Float,
    iteration: Int,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-5,
    weight_decay: float = 0.0,
    bias_correction_first: bool = True,
) -> Arrays:
    """Adam's first moment over Adagrad's second, with decoupled weight decay. `beta2` has no effect."""
    moment_1, moment_2, grad = like(param, moment_1=moment_1, moment_2=moment_2, grad=grad)
    moment_1, moment_2 = blend(moment_1, grad, beta1), moment_2 + grad * grad
    step = moment_1 / (jnp.sqrt(moment_2) + epsilon)
    if bias_correction_first:
        step /= (1 - beta1 ** step_number(iteration)).astype(step.dtype)
    return param + rate_for(grad, lr) * (step + weight_decay * param), moment_1, moment_2


def _ftrl_state(param: Array, n_z: Array, grad: Array, rate: Array | float) -> tuple[Array, Array]:
    """FTRL's summed squares `n` and adjusted summed gradients `z`, which Caffe2 interleaves in one blob."""
    require(n_z.size == 2 * param.size, "its input 'n_z' must have shape {}", (*param.shape, 2))
    n, z = jnp.unstack(n_z.reshape(*param.shape, 2), axis=-1)
    (grad,) = like(param, grad=grad)
    grown = n + grad * grad
    return grown, z + grad - (jnp.sqrt(grown) - jnp.sqrt(n)) / rate * param


@operator("Ftrl", differentiable=False)
def ftrl(
    param: Weight,
    n_z: Moment,
    grad: Float,
    lr: Float | None = None,
    *,
    alpha: float = 0.005,
    beta: float = 1.0,
    lambda1: float = 0.001,
    lambda2: float = 0.001,
) -> Arrays:
    """Follow the regularized leader, with L1 and L2 penalties. `lr`, if given, replaces `alpha`."""
    rate = alpha if lr is None else rate_for(grad, lr)
    n, z = _ftrl_state(param, n_z, grad, rate)
    leader = (lambda1 * jnp.sign(z) - z) / ((beta + jnp.sqrt(n)) / rate + lambda2)
    return jnp.where(jnp.abs(z) > lambda1, leader, 0), jnp.stack([n, z], -1).reshape(n_z.shape)


@operator("GFtrl", differentiable=False)
def gftrl(
    param: Weight,
    n_z: Moment,
    grad: Float,
    lr: Float | None = None,
    *,
    alpha: float = 0.005,
    beta: float = 1.0,
    lambda1: float = 0.001,
    lambda2: float = 0.001,
) -> Arrays:
    """Ftrl with a group lasso: the weights that share a column go to zero together."""
    require(param.ndim > 0, "its parameter must have at least one dimension")
    rate = alpha if lr is None else rate_for(grad, lr)
    n, z = _ftrl_state(param, n_z, grad, rate)
    norms = jnp.sqrt(jnp.square(as_matrix(z, 1)).sum(0)).reshape(z.shape[1:])
    threshold = lambda1 * math.sqrt(len(param))
    leader = z * (threshold / norms - 1) / ((beta + jnp.sqrt(n)) / rate + lambda2)
    return jnp.where(norms > threshold, leader, 0), jnp.stack([n, z], -1).reshape(n_z.shape)


@operator("Wngrad", differentiable=False)
def wngrad(param: Weight, seq_b: Moment, grad: Float, lr: Float, *, epsilon: float = 1e-5) -> Arrays:
    """Steps by lr * grad / seq_b, where seq_b grows with the gradient's norm. Also returns rate and step."""
    (grad,) = like(param, grad=grad)
    divisor = scalar(seq_b, "seq_b") + epsilon
    rate = rate_for(grad, lr) / divisor
    return param + rate * grad, seq_b + squared_norm(grad) / divisor, rate.reshape(seq_b.shape), rate * grad


def storm_rates(grad_sq_sum: Array, grad: Array, lr: Array, beta: float) -> tuple[Array, Array]:
    """The new `grad_sq_sum`, and the rate for this step."""
    grad_sq_sum = grad_sq_sum + squared_norm(grad)
    return grad_sq_sum, rate_for(grad, lr) * (beta + scalar(grad_sq_sum, "grad_sq_sum")) ** (-1 / 3)


def storm_rule(param: Array, moment: Array, grad: Array, rate: Array, momentum: float) -> Arrays:
    moment = grad + (1 - momentum * rate * rate) * (moment - grad)
    return param + rate * moment, moment


@operator("Storm", differentiable=False)
@in_place(2)
def storm(
    param: Weight,
    moment: Moment,
    grad_sq_sum: Moment,
    grad: Float,
    lr: Float,
    *,
    momentum: float = 10.0,
    beta: float = 0.1,
) -> Arrays:
    """Recursive momentum, at a rate that falls with the cube root of the summed squared gradients."""
    moment, grad = like(param, moment=moment, grad=grad)
    grad_sq_sum, rate = storm_rates(grad_sq_sum, grad, lr, beta)
    return *storm_rule(param, moment, grad, rate, momentum), grad_sq_sum
