"""A linear-chain conditional random field over one sequence's scores, of shape [steps, classes].

Two more classes stand for the start and the end. `transitions[i, j]` is the score of class j after class i.
"""

from typing import Any

import numpy as np

from c2jax.build.blobs import as_blob
from c2jax.build.model_helper import ModelHelper
from c2jax.build.net import Net
from c2jax.build.rnn.network import recurrent_net
from c2jax.proto import TensorProto

_IMPOSSIBLE = -1000.0


class CRFWithLoss:
    """Adds the parameter `crf_transitions` to the model, unless `transitions_blob` is given to serve as that."""

    def __init__(self, model: ModelHelper, num_classes: int, transitions_blob: Any = None) -> None:
        self.model, self.num_classes, self.num_classes_padded = model, num_classes, num_classes + 2
        if transitions_blob is None:
            shape = [self.num_classes_padded] * 2
            transitions_blob = model.param_init_net.UniformFill([], "crf_transitions", shape=shape, min=-1.0, max=1.0)
        self.transitions = as_blob(transitions_blob)
        model.params.append(self.transitions)

    def crf_loss(self, predictions: Any, labels: Any, seq_lengths: Any = None) -> Any:
        """The negative log likelihood of `labels`. As in Caffe2, `seq_lengths` has no effect."""
        net, size = self.model.net, self.num_classes_padded
        scores = _padded(net, predictions, self.num_classes)
        start, end = (net.Const(np.int64([label])) for label in (size - 2, size - 1))
        path = net.Concat([start, net.Cast(labels, to=TensorProto.INT64), end], 2, axis=0)[0]
        chosen = net.OneHot([path, net.Const(np.int64([size]))])
        moves = net.MatMul([_rows(net, chosen, 0, -2), _rows(net, chosen, 1, -1)], trans_a=1)
        parts = [net.SumElements(net.Mul(pair)) for pair in ([chosen, scores], [moves, self.transitions])]
        later = net.ExpandDims(_rows(net, scores, 1, -1), dims=[1])
        last = self.build_crf_net(later, _rows(net, scores, 0, 1), self.transitions)
        all_paths = net.SumElements(_log_sum_exp(net, net.Reshape(last, 2, shape=[size])[0]))
        return net.Sub([all_paths, net.Add(parts, "path_total")], "crf_loss")

    def build_crf_net(self, input_blob: Any, initial_state: Any, transitions: Any) -> Any:
        """The forward algorithm, over scores of [steps, 1, classes]: the log of the sum of all paths to each class."""
        step = Net("crf_step")
        scores, before = step.AddScopedExternalInputs("input_t", "cell_t_prev")
        column = step.Reshape(before, 2, shape=[self.num_classes_padded, 1])[0]
        after = step.Add([scores, _log_sum_exp(step, step.Add([column, transitions]))], "crf_net/cell_t")
        inputs, states = [(scores, as_blob(input_blob))], [(before, as_blob(initial_state))]
        return recurrent_net(self.model.net, step, inputs, states, {before: after}, None, "crf_net", [1])[1]

    def update_predictions(self, classes: Any) -> Any:
        """`apply_crf` with this field's transitions."""
        return self.model.net.Copy(crf_update_predictions(self.model, self, classes), "post_crf_classes")


def apply_crf(init_net: Net, net: Net, transitions: Any, predictions: Any, num_classes: int) -> Any:
    """The scores, with each step's highest one swapped to the class on the best path."""
    scores = _padded(net, predictions, num_classes)
    swapped = net.SwapBestPath([scores, net.ViterbiPath([scores, transitions])])
    return net.Slice(_rows(net, swapped, 1, -2), starts=[0, 0], ends=[-1, num_classes])


def crf_update_predictions(model: ModelHelper, crf_with_loss: CRFWithLoss, classes: Any) -> Any:
    return apply_crf(model.param_init_net, model.net, crf_with_loss.transitions, classes, crf_with_loss.num_classes)


def _padded(net: Net, predictions: Any, classes: int) -> Any:
    """The scores between a first step that can only be the start and a last one that can only be the end."""
    ends = np.full((2, 1, classes + 2), _IMPOSSIBLE)
    ends[0, 0, classes] = ends[1, 0, classes + 1] = 0
    column = net.ConstantFill(net.Slice(predictions, starts=[0, 0], ends=[-1, 1]), value=_IMPOSSIBLE)
    middle = net.Concat([predictions, column, column], 2, axis=1)[0]
    return net.Concat([net.Const(ends[0]), middle, net.Const(ends[1])], 2, axis=0)[0]


def _rows(net: Net, matrix: Any, start: int, end: int) -> Any:
    return net.Slice(matrix, starts=[start, 0], ends=[end, -1])


def _log_sum_exp(net: Net, x: Any) -> Any:
    """Over the first axis, which is kept."""
    top = net.StopGradient(net.ReduceMax(x, axes=[0]))
    return net.Add([net.Log(net.ReduceSum(net.Exp(net.Sub([x, top])), axes=[0])), top])
