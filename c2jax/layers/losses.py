"""Losses. Each takes a struct, and most weigh its rows by a field `weight` if there is one."""

import math
from typing import Any

import numpy as np

from c2jax.build import schema
from c2jax.build.blobs import BlobReference
from c2jax.build.initializers import constant
from c2jax.build.net import Net
from c2jax.build.schema import Scalar, Struct
from c2jax.layers.base import ModelLayer
from c2jax.layers.parameters import NoOptim
from c2jax.layers.tags import Tags
from c2jax.proto import TensorProto


def _floats(net: Net, column: Scalar) -> BlobReference:
    """The column in float32, with no gradient."""
    return net.StopGradient(column() if column.dtype.base == np.float32 else net.Cast(column(), to=TensorProto.FLOAT))


def _square_matrix(layer: ModelLayer, values: Any) -> np.ndarray:
    side = math.isqrt(np.size(values))
    layer.require(np.shape(values) in ((side, side), (side * side,)), "its smoothing matrix must be square")
    return np.reshape(values, (side, side))


def _rows_of(net: Net, matrix: BlobReference, labels: BlobReference, output: Any = None) -> BlobReference:
    return net.Gather([matrix, net.FlattenToVec(net.Cast(labels, to=TensorProto.INT32))], output)


def _scores(layer: ModelLayer, path: str) -> Scalar:
    """A model's output. An operator as a layer may have left its type unknown."""
    column = layer.input_field(path, Scalar)
    layer.require(column.dtype.base.kind in "fV", f"must hold floats, not {column.dtype.base}", column)
    return column


class _Loss(ModelLayer):
    """A number that is the mean or the sum of what `_losses` gives for each row."""

    own_tags = (Tags.EXCLUDE_FROM_PREDICTION,)

    def _takes(self, *fields: str, average: bool = True, output: str = "output") -> None:
        for field in fields:
            if field == "label":
                self.input_field(field, Scalar)
            else:
                _scores(self, field)
        self.average_loss = average
        self.weight = self.input_field("weight", Scalar) if "weight" in self.input_record else None
        self.output_schema = self.new_output(name=output)

    def _losses(self, net: Net) -> BlobReference:
        raise NotImplementedError

    def _labels(self, net: Net) -> BlobReference:
        """The labels as a matrix, whether they are fed as one or as a vector."""
        return net.Flatten(_floats(net, self.input_record.label))

    def add_ops(self, net: Net) -> None:
        losses = self._losses(net)
        if self.weight is not None:
            losses = net.Mul([losses, net.FlattenToVec(_floats(net, self.weight))])
        (net.AveragedLoss if self.average_loss else net.ReduceFrontSum)(losses, self.output_schema())


class BatchLRLoss(_Loss):
    """The logistic loss of `logit` for a `label` of 0 or 1.

    A field `log_variance` makes it a loss under uncertainty. `focal_gamma` and the Jensen-Shannon terms, `jsd_weight`
    and `homotopy_weighting`, also need the probability as `prediction`. With `task_gamma`, the loss shrinks by that
    factor on each run, down to `task_gamma_lb` of itself.
    """

    def __init__(
        self,
        model: Any,
        input_record: Any,
        name: str = "batch_lr_loss",
        average_loss: bool = True,
        jsd_weight: float = 0.0,
        pos_label_target: float = 1.0,
        neg_label_target: float = 0.0,
        homotopy_weighting: bool = False,
        log_D_trick: bool = False,
        unjoined_lr_loss: bool = False,
        uncertainty_penalty: float = 1.0,
        focal_gamma: float = 0.0,
        stop_grad_in_focal_factor: bool = False,
        task_gamma: float = 1.0,
        task_gamma_lb: float = 0.1,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        probability = ["prediction"] if jsd_weight or homotopy_weighting or focal_gamma else []
        self._takes("label", "logit", *probability, average=average_loss)
        self.require(0 <= jsd_weight <= 1, "jsd_weight must lie between 0 and 1")
        self.require(0 <= neg_label_target <= pos_label_target <= 1, "the label targets must be in order, from 0 to 1")
        self.require(not (log_D_trick and unjoined_lr_loss), "log_D_trick and unjoined_lr_loss exclude each other")
        self.require(uncertainty_penalty >= 0, "uncertainty_penalty cannot be negative")
        self.variant = {"log_D_trick": log_D_trick, "unjoined_lr_loss": unjoined_lr_loss}
        self.targets, self.jsd_weight = (float(neg_label_target), float(pos_label_target)), float(jsd_weight)
        self.focal_gamma, self.stop_grad_in_focal_factor = float(focal_gamma), stop_grad_in_focal_factor
        self.task_gamma, self.task_gamma_lb = float(task_gamma), float(task_gamma_lb)
        self.uncertainty_penalty = float(uncertainty_penalty)
        self.counter = self._counter(f"{self.name}_counter", f"{self.name}_mutex") if homotopy_weighting else None
        if task_gamma != 1:
            self.decay = self.create_param(f"{self.name}_task_gamma_cur", [1], constant(1), NoOptim)

    def _losses(self, net: Net) -> BlobReference:
        record, labels = self.input_record, self._labels(net)
        if self.targets != (0, 1):
            labels = net.StumpFunc(labels, threshold=0.5, low_value=self.targets[0], high_value=self.targets[1])
        losses = net.SigmoidCrossEntropyWithLogits([record.logit(), labels], **self.variant)
        # The focal factor and the variance are columns, as in Caffe2, so each broadcasts against all rows' losses.
        if self.focal_gamma:
            both = [record.prediction(), labels]
            factor = net.Pow(net.Sub([net.Add(both), net.Scale(net.Mul(both), scale=2.0)]), exponent=self.focal_gamma)
            losses = net.Mul([losses, net.StopGradient(factor) if self.stop_grad_in_focal_factor else factor])
        if self.task_gamma != 1:
            net.Scale(self.decay, self.decay, scale=self.task_gamma)
            losses = net.Mul([losses, net.StopGradient(net.Clip(self.decay, min=self.task_gamma_lb))])
        if self.counter or self.jsd_weight:
            share = net.Const([1 - self.jsd_weight])
            if self.counter:
                step = net.AtomicIter(self.counter, self.counter[1])
                share = net.LearningRate(step, policy="inv", gamma=1e-6, power=0.1, base_lr=1.0)
            divergence = net.BernoulliJSD([record.prediction(), labels])
            losses = net.WeightedSum([losses, share, divergence, net.Sub([net.Const(1.0), share])])
        if "log_variance" in record:
            log_variance = net.Flatten(record.log_variance())
            precision = net.Exp(net.Clip(net.Negative(log_variance), max=88.0))  # float32 overflows beyond
            penalty = net.Scale(log_variance, scale=self.uncertainty_penalty)
            losses = net.Scale(net.Add([net.Mul([precision, losses]), penalty]), scale=0.5)
        return losses


class BatchMSELoss(_Loss):
    """Half the squared distance from `prediction` to `label`."""

    def __init__(self, model: Any, input_record: Any, name: str = "batch_mse_loss", **kwargs: Any) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self._takes("label", "prediction")

    def _losses(self, net: Net) -> BlobReference:
        return net.SquaredL2Distance([self._labels(net), net.Flatten(self.input_record.prediction())])


class BatchHuberLoss(_Loss):
    """As `BatchMSELoss` for an error up to `delta`, and linear beyond it."""

    def __init__(
        self, model: Any, input_record: Any, name: str = "batch_huber_loss", delta: float = 1.0, **kwargs: Any
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self._takes("label", "prediction")
        self.require(delta > 0, f"delta must be positive, not {delta}")
        self.delta = float(delta)

    def _losses(self, net: Net) -> BlobReference:
        error = net.L1Distance([self._labels(net), net.Flatten(self.input_record.prediction())])
        near = net.Clip(error, max=self.delta)
        return net.Mul([near, net.Sub([error, net.Scale(near, scale=0.5)])])


class BatchSigmoidCrossEntropyLoss(_Loss):
    """The mean logistic loss of the logits in `prediction` for as many labels. It takes no weights."""

    def __init__(
        self, model: Any, input_record: Any, name: str = "batch_sigmoid_cross_entropy_loss", **kwargs: Any
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self._takes("label", "prediction", output="loss")
        label, shape, self.weight = self.input_record.label, self.input_record.prediction.dtype.shape, None
        self.require(label.dtype.shape == shape, f"must have rows of the prediction's shape, {shape}", label)

    def _losses(self, net: Net) -> BlobReference:
        record = self.input_record
        return net.SigmoidCrossEntropyWithLogits([record.prediction(), _floats(net, record.label)])


class _PairLoss(_Loss):
    """A loss over the pairs of `pos_prediction` with each of the list `neg_prediction`."""

    def _takes_pairs(self, average: bool = False) -> None:
        self._takes("pos_prediction", average=average)
        self.input_field("neg_prediction", schema.List)
        self.negatives, self.weight = self.input_field("neg_prediction:values", Scalar), None

    def _positives(self, net: Net) -> BlobReference:
        return net.LengthsTile([self.input_record.pos_prediction(), self.input_record.neg_prediction.lengths()])


class MarginRankLoss(_PairLoss):
    """`max(0, margin + negative - positive)` for each pair of `pos_prediction` and one of `neg_prediction`."""

    def __init__(
        self,
        model: Any,
        input_record: Any,
        name: str = "margin_rank_loss",
        margin: float = 0.1,
        average_loss: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self._takes_pairs(average_loss)
        self.require(margin >= 0, "margin cannot be negative")
        self.margin = float(margin)

    def _losses(self, net: Net) -> BlobReference:
        first_wins = net.ConstantFill(self.negatives(), value=1, dtype=TensorProto.INT32)
        return net.MarginRankingCriterion([self._positives(net), self.negatives(), first_wins], margin=self.margin)


class BPRLoss(_PairLoss):
    """`softplus(negative - positive)` for each pair of `pos_prediction` and one of `neg_prediction`."""

    def __init__(self, model: Any, input_record: Any, name: str = "bpr_loss", **kwargs: Any) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self._takes_pairs()

    def _losses(self, net: Net) -> BlobReference:
        return net.Softplus(net.Sub([self.negatives(), self._positives(net)]))


class BatchSoftmaxLoss(ModelLayer):
    """The `softmax` of `prediction`, and its cross-entropy `loss` for `label`: a class, or with `label_prob` a row."""

    def __init__(
        self,
        model: Any,
        input_record: Any,
        name: str = "batch_softmax_loss",
        label_smoothing_matrix: Any = None,
        label_prob: bool = False,
        scale: float = 1.0,
        average_by_batch_size: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self.input_field("label", Scalar)
        self.label_prob, self.smoothing = label_prob or label_smoothing_matrix is not None, None
        self.arguments = {"scale": float(scale), "average_by_batch_size": average_by_batch_size}
        if label_smoothing_matrix is not None:
            matrix = _square_matrix(self, label_smoothing_matrix)
            self.smoothing = model.add_global_constant(f"{self.name}_label_smoothing_matrix", matrix, np.float32)
        softmax = self.new_output(_scores(self, "prediction").dtype, "softmax")
        self.output_schema = Struct(("softmax", softmax), ("loss", self.new_output(name="loss")))

    def add_ops(self, net: Net) -> None:
        record, labels = self.input_record, self.input_record.label()
        if self.smoothing is not None:
            labels = _rows_of(net, self.smoothing, labels)
        elif not self.label_prob and record.label.dtype.base != np.int32:
            labels = net.Cast(labels, to=TensorProto.INT32)
        inputs = [record.prediction(), labels, *([_floats(net, record.weight)] if "weight" in record else [])]
        net.SoftmaxWithLoss(inputs, self.output_schema.field_blobs(), label_prob=self.label_prob, **self.arguments)


class LabelSmooth(ModelLayer):
    """Each label's row of a square `smooth_matrix`. A pair of numbers instead stands for the labels 0 and 1."""

    def __init__(self, model: Any, label: Any, smooth_matrix: Any, name: str = "label_smooth", **kwargs: Any) -> None:
        super().__init__(model, name, label, **kwargs)
        self.input_field(kind=Scalar)
        self.pair = np.ravel(smooth_matrix).astype(float) if np.size(smooth_matrix) == 2 else None
        if self.pair is None:
            smooth_matrix = _square_matrix(self, smooth_matrix)
            self.matrix = model.add_global_constant(f"{self.name}_label_smooth_matrix", smooth_matrix, np.float32)
        width = len(smooth_matrix) if self.pair is None else 1
        self.output_schema = self.new_output((np.float32, width), "smoothed_label")

    def add_ops(self, net: Net) -> None:
        if self.pair is None:
            _rows_of(net, self.matrix, self.input_record(), self.output_schema())
        else:
            labels, (low, high) = _floats(net, self.input_record), self.pair
            net.StumpFunc(labels, self.output_schema(), threshold=0.5, low_value=low, high_value=high)
