"""Weighted sums of a struct's columns, which are often the losses of several tasks."""

import math
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from c2jax.build.initializers import constant
from c2jax.build.net import Net
from c2jax.build.regularizers import BoundedGradientProjection, LogBarrier
from c2jax.errors import listing
from c2jax.layers.base import ModelLayer


class _Weighting(ModelLayer):
    def _one_each(self, weights: Sequence[float] | None, usual: float | None = None) -> list[float]:
        """A weight for each column: those given, or `usual`, or else equal shares."""
        columns = len(self.input_scalars())
        weights = [usual or 1 / columns] * columns if weights is None else weights
        self.require(len(weights) == columns, f"has {columns} fields, but {len(weights)} weights", self.input_record)
        return list(map(float, weights))

    def _sum(self, net: Net, weights: Sequence[Any], **arguments: Any) -> None:
        pairs = zip(self.input_record.field_blobs(), weights, strict=True)
        net.WeightedSum(list(chain(*pairs)), self.output_schema(), **arguments)


class BlobWeightedSum(_Weighting):
    """A sum with one learned weight for each column."""

    def __init__(
        self,
        model: Any,
        input_record: Any,
        init_weights: Sequence[float] | None = None,
        weight_optim: Any = None,
        name: str = "blob_weighted_sum",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        first, *others = self.input_scalars()
        for column in others:
            self.require(column.dtype == first.dtype, f"is {column.dtype}, but the first is {first.dtype}", column)
        starts = enumerate(self._one_each(init_weights, 1.0))
        self.weights = [self.create_param(f"w_{i}", [1], constant(start), weight_optim) for i, start in starts]
        self.output_schema = self.new_output(first.dtype, "blob_weighted_sum_out")

    def add_ops(self, net: Net) -> None:
        self._sum(net, self.weights, grad_on_w=True)


class ConstantWeight(_Weighting):
    """A sum with fixed weights, by default the mean."""

    def __init__(
        self,
        model: Any,
        input_record: Any,
        weights: Sequence[float] | None = None,
        name: str = "constant_weight",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        numbered = enumerate(self._one_each(weights))
        self.weights = [model.add_global_constant(f"{self.name}_weight_{i}", weight) for i, weight in numbered]
        self.output_schema = self.new_output(name="constant_weight")

    def add_ops(self, net: Net) -> None:
        self._sum(net, self.weights)


class HomotopyWeight(_Weighting):
    """A sum of two columns. As the net is run, the first's weight falls from `max_weight` and the second's rises.

    They meet after `half_life` runs, and are about three quarters of the way after `quad_life`.
    """

    def __init__(
        self,
        model: Any,
        input_record: Any,
        name: str = "homotopy_weight",
        min_weight: float = 0.0,
        max_weight: float = 1.0,
        half_life: float = 1e6,
        quad_life: float = 3e6,
        atomic_iter: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self.require(len(self.input_scalars()) == 2, "must have two fields", self.input_record)
        self.require(min_weight < max_weight, "min_weight must be below max_weight")
        self.require(0 < 2 * half_life < quad_life, "half_life must be positive and below half of quad_life")
        self.min_weight, self.max_weight, self.atomic_iter = float(min_weight), float(max_weight), atomic_iter
        growth = (quad_life / half_life - 2) * (1 + math.sqrt(2)) / 2  # fitted to Caffe2's schedules
        self.gamma, self.power = growth / half_life, 1 / math.log2(1 + growth)
        if atomic_iter is None:
            self.counter = self._counter(f"{self.name}_atomic_iter", f"{self.name}_mutex")
        self.output_schema = self.new_output(name="homotopy_weight")

    def add_ops(self, net: Net) -> None:
        step = net.AtomicIter(self.counter, self.counter[1]) if self.atomic_iter is None else self.atomic_iter
        span = self.max_weight - self.min_weight
        left = net.LearningRate(step, policy="inv", gamma=self.gamma, power=self.power, base_lr=span)
        self._sum(net, [net.Add([left, net.Const(self.min_weight)]), net.Sub([net.Const(self.max_weight), left])])


class AdaptiveWeight(_Weighting):
    """A sum of losses whose weights are learned: each loss x costs `w * x - log(2 * w) / 2`.

    "log_std" learns `mu = -log(2 * w)`. "inv_var" learns `k = 2 * w`, which `pos_optim_method` keeps positive.
    """

    def __init__(
        self,
        model: Any,
        input_record: Any,
        name: str = "adaptive_weight",
        optimizer: Any = None,
        weights: Sequence[float] | None = None,
        enable_diagnose: bool = False,
        estimation_method: str = "log_std",
        pos_optim_method: str = "log_barrier",
        reg_lambda: float = 0.1,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        keepers = {"log_barrier": LogBarrier(reg_lambda), "pos_grad_proj": BoundedGradientProjection(0, left_open=True)}
        k, self.in_logs = 2 * np.array(self._one_each(weights)), estimation_method.lower() == "log_std"
        self.require((k > 0).all(), "its weights must be positive")
        self.require(self.in_logs or estimation_method.lower() == "inv_var", "it estimates 'log_std' or 'inv_var'")
        self.require(pos_optim_method.lower() in keepers, f"pos_optim_method is one of {listing(keepers)}")
        param, values, keeper = (
            ("mu", -np.log(k), None) if self.in_logs else ("k", k, keepers[pos_optim_method.lower()])
        )
        self.learned = self.create_param(
            param, [len(k)], ("GivenTensorFill", {"values": values}), optimizer, None, keeper
        )
        self.output_schema = self.new_output(name="adaptive_weight")
        self.shown = [self.get_next_blob_reference(f"adaptive_weight_{i}") for i in range(len(k)) if enable_diagnose]
        for blob in self.shown:
            model.add_ad_hoc_plot_blob(blob)

    def add_ops(self, net: Net) -> None:
        losses, _ = net.Concat([net.Reshape(x, 2, shape=[1])[0] for x in self.input_record.field_blobs()], 2, axis=0)
        log_k = net.Negative(self.learned) if self.in_logs else net.Log(self.learned)
        weights = net.Scale(net.Exp(log_k) if self.in_logs else self.learned, scale=0.5)
        net.SumElements(net.Sub([net.Mul([weights, losses]), net.Scale(log_k, scale=0.5)]), self.output_schema())
        if self.shown:
            net.Split(weights, self.shown, axis=0)
