"""The learning rate as a function of the iteration.

A policy maps the iteration `t` to a factor for `base_lr`. Its keywords are the arguments that it reads.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from c2jax.errors import OperatorError, listing, near
from c2jax.ops.checks import require, require_positive
from c2jax.ops.registry import operator
from c2jax.ops.tensors import Int, scalar, widest

__all__ = ["learning_rate"]


def _fixed(t: Array) -> Array:
    return jnp.ones_like(t)


def _exp(t: Array, *, gamma: float = 0) -> Array:
    return gamma**t


def _step(t: Array, *, stepsize: int = 0, gamma: float = 0) -> Array:
    require_positive(stepsize=stepsize)
    return gamma ** (t // stepsize)


def _inv(t: Array, *, gamma: float = 0, power: float = 0) -> Array:
    return (1 + gamma * t) ** -power


def _poly(t: Array, *, max_iter: int = -1, power: float = 0) -> Array:
    return ((max_iter - t) / max_iter) ** power


def _gate(t: Array, *, num_iter: int = 0, multiplier_1: float = 1, multiplier_2: float = 1) -> Array:
    return jnp.where(t < num_iter, multiplier_1, multiplier_2)


def _alter(t: Array, *, active_period: int = -1, inactive_period: int = -1, active_first: bool = True) -> Array:
    require(min(active_period, inactive_period) >= 0, "its policy needs active_period and inactive_period")
    require_positive(period=active_period + inactive_period)
    phase = t % (active_period + inactive_period)
    return phase < active_period if active_first else phase >= inactive_period


def _constant_warmup(t: Array, *, num_iter: int = 0, multiplier: float = 0.5) -> Array:
    return jnp.where(t < num_iter, multiplier, 1)


def _linear_warmup(t: Array, *, num_iter: int = 0, start_multiplier: float = 0) -> Array:
    return jnp.where(t < num_iter, start_multiplier + (1 - start_multiplier) * t / num_iter, 1)


def _piece_warmup(t: Array, *, n1: int = 0, n2: int = 0, m1: float = 0.5, m2: float = 0.5, m3: float = 0.5) -> Array:
    return jnp.where(t < n1, m1, jnp.where(t < n2, m2, m3))


def _hill(
    t: Array,
    *,
    num_iter: int = 0,
    start_multiplier: float = 0,
    gamma: float = 0,
    power: float = 0,
    end_multiplier: float = 0,
) -> Array:
    up = _linear_warmup(t, num_iter=num_iter, start_multiplier=start_multiplier)
    return jnp.where(t < num_iter, up, jnp.maximum(_inv(t - num_iter, gamma=gamma, power=power), end_multiplier))


def _slope(
    t: Array, *, num_iter_1: int = 0, num_iter_2: int = 0, multiplier_1: float = 0, multiplier_2: float = 0
) -> Array:
    line = multiplier_1 + (multiplier_2 - multiplier_1) * (t - num_iter_1) / (num_iter_2 - num_iter_1)
    return jnp.where(t < num_iter_1, multiplier_1, jnp.fmax(line, multiplier_2))


def _cyclical(t: Array, *, base_lr: float, stepsize: int = 0, max_lr: float = 0.005, decay: float = 1) -> Array:
    require_positive(stepsize=stepsize)
    require(base_lr != 0, "a cyclical policy needs a base_lr other than 0")
    cycle, phase = jnp.divmod(t, 2 * stepsize)
    return 1 + (abs(max_lr / base_lr) - 1) * (1 - jnp.abs(phase / stepsize - 1)) * decay**cycle


def _cosine(
    t: Array,
    *,
    min_lr: float = 0.1,
    max_lr: float = 0.5,
    period: int = 50,
    t_mult: float = 1,
    lr_shrink: float = 0.99,
) -> Array:
    require_positive(period=period, t_mult=t_mult)
    if t_mult == 1:
        cycle, phase = jnp.divmod(t, period)
        progress = phase / period
    else:  # each cycle lasts t_mult times as long as the one before
        reach = 1 + t * (t_mult - 1) / period
        cycle = jnp.floor(jnp.log(reach) / float(np.log(t_mult)) + 4 * jnp.finfo(t.dtype).eps)
        progress = (reach / t_mult**cycle - 1) / (t_mult - 1)
    return lr_shrink**cycle * (min_lr + (max_lr - min_lr) * (1 + jnp.cos(jnp.pi * progress)) / 2)


def _after_warmup(policy: str, **renamed: tuple[str, float]) -> Callable[..., Array]:
    """A constant warm-up, a linear one, then `policy`. `renamed` gives each of its keywords a name and a default."""

    def factor(
        t: Array,
        *,
        start_warmup_multiplier: float = 0.1,
        constant_warmup_num_iter: int = 10_000_000,
        linear_warmup_num_iter: int = 10_000_000,
        **arguments: Any,
    ) -> Array:
        t = jnp.maximum(t - constant_warmup_num_iter, -1)
        ramp = _linear_warmup(t, num_iter=linear_warmup_num_iter, start_multiplier=start_warmup_multiplier)
        own = {keyword: arguments.get(name, default) for keyword, (name, default) in renamed.items()}
        later = _factor(policy, t - linear_warmup_num_iter, own | {"base_lr": arguments["base_lr"]})
        return jnp.where(t < 0, start_warmup_multiplier, jnp.where(t < linear_warmup_num_iter, ramp, later))

    return factor


def _composite(t: Array, *, base_lr: float, sub_policy_num_iters: Sequence[int] = (), **arguments: Any) -> Array:
    """One policy after another. Each sees the whole count, and the last goes on for ever."""
    spans = np.atleast_1d(sub_policy_num_iters).tolist()
    require(len(spans) > 0 and min(spans) > 0, "a composite policy needs positive sub_policy_num_iters")
    factor = t
    for i in range(len(spans)):
        prefix = f"sub_policy_{i}_"
        own = {name.removeprefix(prefix): value for name, value in arguments.items() if name.startswith(prefix)}
        require("policy" in own, "it needs the argument {!r}", prefix + "policy")
        policy = own["policy"].decode(errors="replace") if isinstance(own["policy"], bytes) else own["policy"]
        require(policy != "composite", "a composite policy cannot hold another; list its parts instead")
        part = _number(own, "lr_scale", 1) * _factor(policy, t, own | {"base_lr": base_lr})
        factor = jnp.where(t > sum(spans[:i]), part, factor) if i else part
    return factor


_POLICIES: dict[str, Callable[..., Array]] = {
    "fixed": _fixed,
    "exp": _exp,
    "step": _step,
    "inv": _inv,
    "poly": _poly,
    "gate": _gate,
    "alter": _alter,
    "constantWarmup": _constant_warmup,
    "linearWarmup": _linear_warmup,
    "pieceWarmup": _piece_warmup,
    "hill": _hill,
    "slope": _slope,
    "cyclical": _cyclical,
    "cosine": _cosine,
    "composite": _composite,
    "constantThenLinearWarmup": _after_warmup("fixed"),
    "compositeCyclical": _after_warmup(
        "cyclical",
        max_lr=("cyclical_max_lr", 0.05),
        stepsize=("cyclical_step_size", 1_000_000),
        decay=("cyclical_decay", 1),
    ),
    "compositeCosine": _after_warmup(
        "cosine",
        min_lr=("cosine_min_lr", 0.1),
        max_lr=("cosine_max_lr", 0.5),
        period=("cosine_period", 50),
        t_mult=("cosine_t_mult", 1),
        lr_shrink=("cosine_lr_shrink", 0.99),
    ),
}


def _number(arguments: Mapping[str, Any], name: str, default: Any) -> float:
    value = arguments.get(name, default)
    require(isinstance(value, int | float | np.number), "its argument {!r} must be a number, not {!r}", name, value)
    return float(value)


def _factor(policy: str, t: Array, arguments: Mapping[str, Any]) -> Array:
    """Call a policy with those of the arguments that its signature names."""
    if policy not in _POLICIES:
        hint = near(str(policy), _POLICIES) or f"; use one of {listing(_POLICIES, len(_POLICIES))}"
        raise OperatorError(f"it has no policy {policy!r}{hint}")
    keywords: dict[str, Any] = {}
    for name, parameter in inspect.signature(_POLICIES[policy]).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            keywords = {**arguments, **keywords}
        elif parameter.annotation in (int, float, bool):
            keywords[name] = _number(arguments, name, parameter.default)
    return _POLICIES[policy](t, **keywords).astype(t.dtype)


@operator("LearningRate", differentiable=False)
def learning_rate(iteration: Int, *, base_lr: float, policy: str, **arguments: Any) -> Array:
    """`base_lr` times the factor that `policy` gives for this iteration. To descend, make it negative."""
    t = scalar(iteration, "iteration").astype(widest(np.float64))
    return (base_lr * _factor(policy, t, arguments | {"base_lr": base_lr})).astype(jnp.float32)
