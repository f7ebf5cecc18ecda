"""`caffe2.python.rnn_cell`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from c2jax.build.rnn.attention import (
    AttentionType,
    apply_dot_attention,
    apply_recurrent_attention,
    apply_regular_attention,
    apply_soft_coverage_attention,
)
from c2jax.build.rnn.base import RNNCell, UnrolledCell
from c2jax.build.rnn.cells import (
    BasicRNNCell,
    LayerNormLSTMCell,
    LayerNormMILSTMCell,
    LSTMCell,
    LSTMInitializer,
    MILSTMCell,
)
from c2jax.build.rnn.decoders import AttentionCell, LSTMWithAttention, LSTMWithAttentionCell, MILSTMWithAttentionCell
from c2jax.build.rnn.packed import GATES, cudnn_LSTM
from c2jax.build.rnn.stacks import (
    LSTM,
    MILSTM,
    BasicRNN,
    DropoutCell,
    LayerNormLSTM,
    LayerNormMILSTM,
    MultiRNNCell,
    MultiRNNCellInitializer,
    layered_LSTM,
)
from c2jax.compat.python import workspace

__all__ = [
    "LSTM",
    "MILSTM",
    "AttentionCell",
    "AttentionType",
    "BasicRNN",
    "BasicRNNCell",
    "DropoutCell",
    "GetLSTMParamNames",
    "InitFromLSTMParams",
    "LSTMCell",
    "LSTMInitializer",
    "LSTMWithAttention",
    "LSTMWithAttentionCell",
    "LayerNormLSTM",
    "LayerNormLSTMCell",
    "LayerNormMILSTM",
    "LayerNormMILSTMCell",
    "MILSTMCell",
    "MILSTMWithAttentionCell",
    "MultiRNNCell",
    "MultiRNNCellInitializer",
    "RNNCell",
    "UnrolledCell",
    "apply_dot_attention",
    "apply_recurrent_attention",
    "apply_regular_attention",
    "apply_soft_coverage_attention",
    "cudnn_LSTM",
    "layered_LSTM",
]


def GetLSTMParamNames() -> dict[str, list[str]]:
    """The parts of an LSTM's weights and biases, in the order in which they are stacked."""
    return {"weights": [f"{gate}_w" for gate in GATES], "biases": [f"{gate}_b" for gate in GATES]}


def InitFromLSTMParams(lstm_pblobs: Mapping[str, Any], param_values: Mapping[str, Any]) -> None:
    """Feed the blobs that `LSTM(return_params=True)` names, from `param_values["input" or "recurrent"][part]`."""
    for side, values in param_values.items():
        for kind, parts in GetLSTMParamNames().items():
            old = workspace.FetchBlob(blob := lstm_pblobs[side][kind])
            stacked = np.concatenate([np.ravel(values[part]) for part in parts])
            workspace.FeedBlob(blob, stacked.reshape(old.shape).astype(old.dtype))
