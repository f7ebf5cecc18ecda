"""Regularizers: penalties that join the loss, and constraints that follow the optimizer's update."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from c2jax.build.backward import GradientSlice
from c2jax.build.blobs import BlobReference
from c2jax.build.core.iteration import BuildUniqueMutexIter
from c2jax.build.errors import ModelError
from c2jax.build.net import Net

__all__ = [
    "BoundedGradientProjection",
    "ConstantNorm",
    "ElasticNet",
    "ElasticNetL1NormTrimmed",
    "GroupL1Norm",
    "L0ApproxNorm",
    "L1Norm",
    "L1NormTrimmed",
    "L2Norm",
    "LogBarrier",
    "LpNorm",
    "MaxNorm",
    "RegularizationBy",
    "Regularizer",
    "SparseL1Norm",
    "SparseL2Norm",
    "SparseLpNorm",
]


class RegularizationBy:
    AFTER_OPTIMIZER = "after_optimizer"
    ON_LOSS = "on_loss"


class NeedsSparseError(ModelError, NotImplementedError):
    """A regularizer of embedding rows is given a dense parameter."""


class Regularizer:
    """A subclass writes `_run_on_loss`, which returns the penalty's blob, or `_run_after_optimizer`, or both."""

    kEpsilon = 1e-9

    def __call__(self, net: Net, param_init_net: Net, param: Any, grad: Any = None, by: str | None = None) -> Any:
        if by not in (RegularizationBy.ON_LOSS, RegularizationBy.AFTER_OPTIMIZER):
            raise ModelError(f"`by` is RegularizationBy.ON_LOSS or RegularizationBy.AFTER_OPTIMIZER, not {by!r}")
        return getattr(self, f"_run_{by}")(net, param_init_net, BlobReference(param), grad)

    def _run_on_loss(self, net: Net, param_init_net: Net, param: BlobReference, grad: Any = None) -> Any:
        return None

    def _run_after_optimizer(self, net: Net, param_init_net: Net, param: BlobReference, grad: Any) -> None:
        return None

    def __post_init__(self) -> None:
        for name in ("reg_lambda", "l1", "l2", "k", "norm", "alpha", "budget", "p_value"):
            if getattr(self, name, 0) < 0:
                raise ModelError(f"{type(self).__name__} has {name}={getattr(self, name)}; it cannot be negative")


class _Penalty(Regularizer):
    """A weighted sum of measures of the parameter, in a blob named for the parameter and `suffix`."""

    suffix = "_dense_feature_regularization"

    def _terms(self, net: Net, param: BlobReference) -> list[tuple[float, Any]]:
        raise NotImplementedError

    def _run_on_loss(self, net: Net, param_init_net: Net, param: BlobReference, grad: Any = None) -> Any:
        terms = [net.Scale(measure, scale=float(factor)) for factor, measure in self._terms(net, param)]
        return (net.Add if terms[1:] else net.Copy)(terms, net.NextScopedBlob(param + self.suffix))


def _trimmed_l1(net: Net, param: BlobReference, k: int) -> Any:
    sizes = net.Abs(param)
    return net.Sub([net.SumElements(sizes), net.SumElements(net.TopK(sizes, 2, k=k)[0])])


def _column_squares(net: Net, param: BlobReference) -> Any:
    """The squared norm of each column, that is, of all the weights of one input feature."""
    return net.ReduceFrontSum(net.Sqr(param))


@dataclass(eq=False)
class L1Norm(_Penalty):
    """`reg_lambda * sum(|w|)`."""

    reg_lambda: float
    suffix = "_l1_regularization"

    def _terms(self, net: Net, param: BlobReference) -> list[tuple[float, Any]]:
        return [(self.reg_lambda, net.LpNorm(param, p=1))]


@dataclass(eq=False)
class L2Norm(_Penalty):
    """`reg_lambda * sum(w ** 2)`."""

    reg_lambda: float
    suffix = "_l2_regularization"

    def _terms(self, net: Net, param: BlobReference) -> list[tuple[float, Any]]:
        return [(self.reg_lambda, net.LpNorm(param, p=2))]


@dataclass(eq=False)
class L1NormTrimmed(_Penalty):
    """`L1Norm` of all but the `k` largest weights of each row."""

    reg_lambda: float
    k: int
    suffix = "_l1_trimmed_regularization"

    def _terms(self, net: Net, param: BlobReference) -> list[tuple[float, Any]]:
        return [(self.reg_lambda, _trimmed_l1(net, param, self.k))]


@dataclass(eq=False)
class ElasticNet(_Penalty):
    """`L1Norm(l1)` plus `L2Norm(l2)`."""

    l1: float
    l2: float
    suffix = "_elastic_net_regularization"

    def _terms(self, net: Net, param: BlobReference) -> list[tuple[float, Any]]:
        return [(self.l1, net.LpNorm(param, p=1)), (self.l2, net.LpNorm(param, p=2))]


@dataclass(eq=False)
class ElasticNetL1NormTrimmed(_Penalty):
    """`L1NormTrimmed(l1, k)` plus `L2Norm(l2)`."""

    l1: float
    l2: float
    k: int
    suffix = "_elastic_net_l1_trimmed_regularization"

    def _terms(self, net: Net, param: BlobReference) -> list[tuple[float, Any]]:
        return [(self.l1, _trimmed_l1(net, param, self.k)), (self.l2, net.LpNorm(param, p=2))]


@dataclass(eq=False)
class LpNorm(_Penalty):
    """`reg_lambda` times the p-norm of the columns' norms."""

    reg_lambda: float
    p_value: float = 0.5

    def _terms(self, net: Net, param: BlobReference) -> list[tuple[float, Any]]:
        total = net.SumElements(net.Pow(_column_squares(net, param), exponent=self.p_value / 2))
        return [(self.reg_lambda, net.Pow(total, exponent=1 / self.p_value))]


@dataclass(eq=False)
class L0ApproxNorm(_Penalty):
    """`reg_lambda` for each column in use beyond `budget`. One with a norm below `alpha` counts in proportion."""

    reg_lambda: float
    alpha: float = 0.01
    budget: float = 0

    def _terms(self, net: Net, param: BlobReference) -> list[tuple[float, Any]]:
        used = net.SumElements(net.Clip(net.Sqrt(_column_squares(net, param)), max=float(self.alpha)))
        if self.budget:
            used = net.Relu(net.Sub([used, net.Const([self.budget * self.alpha], dtype=np.float32)]))
        return [(self.reg_lambda / self.alpha, used)]


@dataclass(eq=False)
class GroupL1Norm(_Penalty):
    """The group lasso: `groups` counts adjacent columns, and each group costs its norm times the root of its size."""

    reg_lambda: float
    groups: Sequence[int]
    stabilizing_val: float = 0
    suffix = "_group_l1_regularization"

    def _terms(self, net: Net, param: BlobReference) -> list[tuple[float, Any]]:
        squares = net.LengthsSum([_column_squares(net, param), net.Const(self.groups, dtype=np.int32)])
        norms = net.Sqrt(net.Add([squares, net.Const(float(self.stabilizing_val))]))
        return [(self.reg_lambda, net.LpNorm(net.Mul([norms, net.Const(np.sqrt(self.groups))]), p=1))]


class _OnRows(Regularizer):
    """Rewrites the rows of a table that a step has touched."""

    def _operator(self) -> tuple[str, dict[str, Any]]:
        raise NotImplementedError

    def _run_after_optimizer(self, net: Net, param_init_net: Net, param: BlobReference, grad: Any) -> None:
        if not isinstance(grad, GradientSlice):
            raise NeedsSparseError(f"{type(self).__name__} is for tables that are looked up, and {str(param)!r} is not")
        op_type, arguments = self._operator()
        getattr(net, op_type)([param, grad.indices], param, **arguments)


@dataclass(eq=False)
class MaxNorm(_OnRows):
    """Shortens rows that are longer than `norm`. `dtype` is "fp16" for a float16 table."""

    norm: float = 1.0
    dtype: str | None = None

    def _operator(self) -> tuple[str, dict[str, Any]]:
        prefix = "Float16" if self.dtype == "fp16" else ""
        return f"{prefix}SparseNormalize", {"use_max_norm": True, "norm": float(self.norm)}


@dataclass(eq=False)
class ConstantNorm(_OnRows):
    """Gives rows the length `norm`."""

    norm: float = 1.0

    def _operator(self) -> tuple[str, dict[str, Any]]:
        return "SparseNormalize", {"use_max_norm": False, "norm": float(self.norm)}


@dataclass(eq=False)
class SparseLpNorm(_OnRows):
    """Moves rows towards zero: by `reg_lambda` if `p` is 1, and by that share if it is 2."""

    p: float
    reg_lambda: float

    def _operator(self) -> tuple[str, dict[str, Any]]:
        return "SparseLpRegularizer", {"p": float(self.p), "reg_lambda": float(self.reg_lambda)}


class SparseL1Norm(SparseLpNorm):
    def __init__(self, reg_lambda: float) -> None:
        super().__init__(1.0, reg_lambda)


class SparseL2Norm(SparseLpNorm):
    def __init__(self, reg_lambda: float) -> None:
        super().__init__(2.0, reg_lambda)


def _clip(net: Net, param: BlobReference, grad: Any, low: float | None, high: float | None = None) -> None:
    net.EnsureClipped([param, *(grad if isinstance(grad, GradientSlice) else ())], param, min=low, max=high)


@dataclass(eq=False)
class LogBarrier(Regularizer):
    """Keeps weights positive with `-reg_lambda * sum(log(w))`, which fades as a learning rate would."""

    reg_lambda: float
    discount_policy: str = "inv"
    discount_options: Mapping[str, Any] | None = None

    def _run_on_loss(self, net: Net, param_init_net: Net, param: BlobReference, grad: Any = None) -> Any:
        step = BuildUniqueMutexIter(param_init_net, net)
        options = self.discount_options or {"gamma": 1.0, "power": 1.0}
        factor = net.LearningRate(step, base_lr=-float(self.reg_lambda), policy=self.discount_policy, **options)
        total = net.SumElements(net.Log(net.Clip(param, min=self.kEpsilon)))
        return net.Mul([total, factor], net.NextScopedBlob(param + "_log_barrier"))

    def _run_after_optimizer(self, net: Net, param_init_net: Net, param: BlobReference, grad: Any) -> None:
        _clip(net, param, grad, self.kEpsilon)


@dataclass(eq=False)
class BoundedGradientProjection(Regularizer):
    """Clips weights to the interval from `lb` to `ub` after each step. An open end moves inwards by `epsilon`."""

    lb: float | None = None
    ub: float | None = None
    left_open: bool = False
    right_open: bool = False
    epsilon: float | None = None

    def __post_init__(self) -> None:
        gap = self.kEpsilon if self.epsilon is None else self.epsilon
        self._low = None if self.lb is None else float(self.lb + gap * self.left_open)
        self._high = None if self.ub is None else float(self.ub - gap * self.right_open)
        if gap <= 0 or (self._low is not None and self._high is not None and self._low > self._high):
            raise ModelError(f"{self} needs a positive epsilon, and room between its bounds")

    def _run_after_optimizer(self, net: Net, param_init_net: Net, param: BlobReference, grad: Any) -> None:
        _clip(net, param, grad, self._low, self._high)
