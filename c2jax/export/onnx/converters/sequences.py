"""The gates of recurrent cells, and operators on [time, batch, ...]."""

from collections.abc import Sequence

import numpy as np

from c2jax.export.onnx.builder import Builder, Converter, Tensor
from c2jax.export.onnx.converters.indexing import largest, padded_rows, places_in_runs, run_ids, stack, take_or


def _gates(g: Builder, gates: Tensor, count: int) -> list[Tensor]:
    return g.with_outputs("Split", [gates.dtype] * count, gates, axis=2, num_outputs=count)


def _advance(g: Builder, clock: Sequence[Tensor], new: Tensor, old: Tensor, drop_states: bool) -> Tensor:
    """The new state of the sequences that reach this step. `clock` is their lengths and the step, or nothing."""
    if not clock:
        return new
    lengths, timestep = (g.cast(x, np.int64) for x in clock)
    running = g("Less", g.scalar(timestep), g("Reshape", lengths, [1, -1, 1]))
    return g("Where", running, new, 0 if drop_states else old)


def _as_row(g: Builder, state: Tensor, gate: Tensor) -> Tensor:
    return g.reshape(state, g("Shape", gate))


def lstm_unit(
    g: Builder, hidden: Tensor, cell: Tensor, gates: Tensor, *clock: Tensor, forget_bias: float, drop_states: bool
) -> Sequence[Tensor]:
    input_, forget, output, candidate = _gates(g, gates, 4)
    hidden, cell = _as_row(g, hidden, output), _as_row(g, cell, output)
    new_cell = g("Sigmoid", forget + forget_bias) * cell + g("Sigmoid", input_) * g("Tanh", candidate)
    new_hidden = g("Sigmoid", output) * g("Tanh", new_cell)
    return _advance(g, clock, new_hidden, hidden, drop_states), _advance(g, clock, new_cell, cell, drop_states)


def gru_unit(g: Builder, hidden: Tensor, gates: Tensor, *clock: Tensor, drop_states: bool) -> Tensor:
    _, update, output = _gates(g, gates, 3)
    hidden, kept = _as_row(g, hidden, output), g("Sigmoid", update)
    return _advance(g, clock, kept * hidden + g("Sub", 1, kept) * g("Tanh", output), hidden, drop_states)


def _in_onnx_order(g: Builder, w: Tensor) -> Tensor:
    """PyTorch's input, forget, candidate and output gates as ONNX's input, output, forget and candidate."""
    rows = np.arange(w.shape[0], dtype=np.int64).reshape(4, -1)[[0, 3, 1, 2]].ravel()
    return g.unsqueeze(g("Gather", w, rows) if w.value is None else g.constant(w.value[rows], w.name), [0])


def inference_lstm(
    g: Builder,
    x: Tensor,
    hidden: Tensor,
    cell: Tensor,
    *weights: Tensor,
    num_layers: int,
    batch_first: bool,
    bidirectional: bool,
) -> Sequence[Tensor]:
    directions, order = 1 + bidirectional, [1, 0, 2] if batch_first else [0, 1, 2]
    each, size = len(weights) // (num_layers * directions), weights[1].shape[1]
    x, hiddens, cells = g.transpose(x, order), [], []
    batch = g.dim(x, 1)
    spare = g.join([0], g("Max", batch, 1) - batch)  # an empty batch would kill ONNX Runtime
    x, hidden, cell = (g("Pad", each, spare, None, [1]) for each in (x, hidden, cell))
    for first in range(0, num_layers * directions, directions):
        layer = [_in_onnx_order(g, w) for w in weights[first * each : (first + directions) * each]]
        w_input, w_hidden, *biases = (g("Concat", *layer[i::each], axis=0) for i in range(each))
        bias = g("Concat", *biases, axis=1) if biases else None
        states = (g("Slice", state, [first], [first + directions]) for state in (hidden, cell))
        how = {"hidden_size": size, "direction": "bidirectional" if bidirectional else "forward"}
        y, h, c = g.with_outputs("LSTM", [x.dtype] * 3, x, w_input, w_hidden, bias, None, *states, **how)
        x = g("Reshape", g.transpose(y, [0, 2, 1, 3]), [0, 0, directions * size])
        hiddens.append(h)
        cells.append(c)
    idle = g("Equal", g.dim(x, 0), 0)  # after no steps, ONNX Runtime gives zeros
    last = (g("Where", idle, old, g("Concat", *new, axis=0)) for old, new in [(hidden, hiddens), (cell, cells)])
    x, hidden, cell = (g("Slice", each, [0], batch, [1]) for each in (x, *last))
    return g.transpose(x, order), hidden, cell


def _within(g: Builder, steps: Tensor, lengths: Tensor) -> Tensor:
    """Which places of [time, batch] lie within their sequences."""
    return g("Less", g.unsqueeze(g.arange(steps), [1]), g.cast(lengths, np.int64))


def reverse_packed_segs(g: Builder, x: Tensor, lengths: Tensor) -> Tensor:
    """ONNX Runtime's ReverseSequence zeroes the padding, which Caffe2 keeps."""
    lengths, step = g.nonnegative(lengths), g.unsqueeze(g.arange(g.dim(x, 0)), [1])
    sources = g("Where", g("Less", step, lengths), lengths - 1 - step, step)
    return g("GatherElements", x, g("Expand", g.unsqueeze(sources, [2]), g("Shape", x)))


def pack_rnn_sequence(g: Builder, values: Tensor, lengths: Tensor) -> Tensor:
    lengths = g.nonnegative(lengths)
    return take_or(g, values, g.transpose(padded_rows(g, lengths, largest(g, lengths, 0)), [1, 0]), 0)


def unpack_rnn_sequence(g: Builder, values: Tensor, lengths: Tensor) -> Tensor:
    lengths = g.nonnegative(lengths)
    ids = run_ids(g, lengths)
    return g("GatherND", values, stack(g, places_in_runs(g, lengths, ids), ids))


_TRIANGLES = {"upper": "Greater", "lower": "Less", "upperdiag": "GreaterOrEqual", "lowerdiag": "LessOrEqual"}


def sequence_mask(
    g: Builder,
    x: Tensor,
    lengths: Tensor | None = None,
    *,
    mode: str,
    axis: int,
    radius: int,
    fill_val: float,
    grad: bool,
    batch: int | None,
    repeat_from_axis: int | None,
) -> Tensor:
    first, middle = 0 if batch is None else batch % x.ndim + 1, axis % x.ndim
    last = x.ndim if repeat_from_axis is None else repeat_from_axis % x.ndim
    rows, columns = (
        g("ReduceProd", g.join([1], g("Shape", x, start=start, end=end)))
        for start, end in [(first, middle), (middle, last)]
    )
    row, column = g.unsqueeze(g.arange(rows), [1]), g.arange(columns)
    if mode in _TRIANGLES:
        masked = g(_TRIANGLES[mode], column, row)
    else:
        offset = column - g("Gather", g.integers(lengths, ()), row)
        masked = g("GreaterOrEqual", offset, 0) if mode == "sequence" else g("Greater", g("Abs", offset), radius)
    masked = g.reshape(masked, g("Shape", x, start=first, end=last), [1] * (x.ndim - last))
    return g("Where", masked, 0 if grad else fill_val, x)


def sinusoid_position_encoding(
    g: Builder, positions: Tensor, *, embedding_size: int, alpha: float, amplitude: float
) -> Tensor:
    """Caffe2 reads only the first sequence's positions."""
    i, first = np.arange(embedding_size), g.cast(g("Slice", positions, [0], [1], [1]), np.float32)
    angles = g.unsqueeze(first, [2]) * (alpha ** (-i / embedding_size)).astype(np.float32)
    waves = g("Where", i % 2 == 0, g("Sin", angles), g("Cos", angles)) * amplitude
    return g("Expand", waves, g.join(g("Shape", positions), [1]))


CONVERTERS: dict[str, Converter] = {
    "GRUUnit": gru_unit,
    "InferenceLSTM": inference_lstm,
    "LSTMUnit": lstm_unit,
    "PackRNNSequence": pack_rnn_sequence,
    "ReversePackedSegs": reverse_packed_segs,
    "SequenceMask": sequence_mask,
    "SinusoidPositionEncoding": sinusoid_position_encoding,
    "UnpackRNNSequence": unpack_rnn_sequence,
    "VariableLengthSequencePadding": lambda g, x, n: g("Where", g.unsqueeze(_within(g, g.dim(x, 0), n), [2]), x, 0),
}
