"""Cells made of other cells, and the functions that add a whole stack to a model."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

from c2jax.build import brew
from c2jax.build.blobs import as_blob
from c2jax.build.errors import ModelError
from c2jax.build.model_helper import ModelHelper
from c2jax.build.rnn import cells
from c2jax.build.rnn.base import Extras, RNNCell, UnrolledCell, create_states
from c2jax.build.scopes import NameScope


class DropoutCell(RNNCell):
    """A cell whose output passes through Dropout. Its states do not."""

    def __init__(
        self, internal_cell: RNNCell, dropout_ratio: float | None = None, use_cudnn: bool = False, **kwargs: Any
    ) -> None:
        if "is_test" not in kwargs:
            raise ModelError("a DropoutCell needs is_test=False for training or is_test=True for testing")
        self.is_test = kwargs.pop("is_test")
        super().__init__(**kwargs)
        self.initializer = self.initializer or internal_cell.initializer
        self.internal_cell, self.dropout_ratio, self.use_cudnn = internal_cell, dropout_ratio, use_cudnn
        self._masks = 0

    def prepare_input(self, model: ModelHelper, input_blob: Any) -> Any:
        return self.internal_cell.prepare_input(model, input_blob)

    def get_state_names(self) -> Sequence[str]:
        return self.internal_cell.get_state_names()

    def get_output_state_index(self) -> int:
        return self.internal_cell.get_output_state_index()

    def get_output_dim(self) -> int:
        return self.internal_cell.get_output_dim()

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        return self.internal_cell._apply(*args, **kwargs)

    def _prepare_output(self, model: ModelHelper, states: Sequence[Any]) -> Any:
        return self._drop(model, self.internal_cell._prepare_output(model, states))

    def _prepare_output_sequence(self, model: ModelHelper, state_outputs: Sequence[Any]) -> Any:
        return self._drop(model, self.internal_cell._prepare_output_sequence(model, state_outputs))

    def _drop(self, model: ModelHelper, output: Any) -> Any:
        if not self.dropout_ratio or self.forward_only:
            return output
        name, self._masks = f"{output}_with_dropout_mask{self._masks}", self._masks + 1
        with self._own_scope():
            return brew.dropout(
                model, output, name, self.use_cudnn, ratio=float(self.dropout_ratio), is_test=self.is_test
            )


class MultiRNNCellInitializer:
    """The first states of each layer, from that layer's initializer."""

    def __init__(self, cells: Sequence[RNNCell]) -> None:
        self.cells = cells

    def create_states(self, model: ModelHelper) -> list[Any]:
        states: list[Any] = []
        for layer, cell in enumerate(self.cells):
            with NameScope(f"layer_{layer}"), cell._own_scope():
                states += create_states(cell, model)
        return states


class MultiRNNCell(RNNCell):
    """Cells that feed one another in each step. Those in `residual_output_layers` add their input to their output."""

    def __init__(
        self, cells: Sequence[RNNCell], residual_output_layers: Iterable[int] | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.initializer = self.initializer or MultiRNNCellInitializer(cells)
        self.cells, self.residual_output_layers = cells, list(residual_output_layers or ())
        self._spans = list(pairwise(accumulate((len(cell.get_state_names()) for cell in cells), initial=0)))
        plain = [layer for layer in range(len(cells)) if layer not in self.residual_output_layers]
        self.output_connected_layers = list(range(max(plain, default=0), len(cells)))
        self.output_indices = [
            self._spans[i][0] + cells[i].get_output_state_index() for i in self.output_connected_layers
        ]
        self._output_index = self.output_indices[-1]

    def prepare_input(self, model: ModelHelper, input_blob: Any) -> Any:
        blob = as_blob(input_blob)
        with self._own_scope():
            return self.cells[0].prepare_input(model, blob)

    def get_state_names(self) -> Sequence[str]:
        return [self.scope(f"layer_{i}/{name}") for i, cell in enumerate(self.cells) for name in cell.get_state_names()]

    def get_output_state_index(self) -> int:
        return self._output_index

    def get_output_dim(self) -> int:
        return self.cells[-1].get_output_dim()

    def apply_override(
        self,
        model: ModelHelper,
        input_t: Any,
        seq_lengths: Any,
        states: Any,
        timestep: Any,
        extra_inputs: Extras = None,
    ) -> Any:
        results: list[Any] = []
        for layer, (cell, (start, stop)) in enumerate(zip(self.cells, self._spans, strict=True)):
            with NameScope(f"layer_{layer}"):
                prepared, extras = (cell.prepare_input(model, input_t), None) if layer else (input_t, extra_inputs)
                results += cell._apply(model, prepared, seq_lengths, states[start:stop], timestep, extra_inputs=extras)
                if stop < len(states):
                    output = cell._prepare_output(model, results[start:])
                    residual = layer > 0 and layer in self.residual_output_layers
                    input_t = (
                        model.net.Sum([output, input_t], self.scope(f"residual_output_{layer}")) if residual else output
                    )
        return results

    def _prepare_output(self, model: ModelHelper, states: Sequence[Any]) -> Any:
        parts = [cell._prepare_output(model, states[start:stop]) for cell, start, stop in self._connected()]
        return self._total(model, parts, "residual_output")

    def _prepare_output_sequence(self, model: ModelHelper, state_outputs: Sequence[Any]) -> Any:
        parts = [cell._prepare_output_sequence(model, state_outputs[2 * a : 2 * b]) for cell, a, b in self._connected()]
        return self._total(model, parts, "residual_output_sequence")

    def _connected(self) -> list[tuple[RNNCell, int, int]]:
        return [(self.cells[layer], *self._spans[layer]) for layer in self.output_connected_layers]

    def _total(self, model: ModelHelper, parts: list[Any], name: str) -> Any:
        return model.net.Sum(parts, self.scope(name)) if len(parts) > 1 else parts[0]


def _stack(
    cell_class: Callable[..., Any],
    model: ModelHelper,
    input_blob: Any,
    seq_lengths: Any,
    initial_states: Sequence[Any] | None,
    dim_in: int,
    dim_out: int | Sequence[int],
    scope: str | None = None,
    outputs_with_grads: Iterable[int] = (0,),
    return_params: bool = False,
    memory_optimization: bool = False,
    forget_bias: float = 0.0,
    forward_only: bool = False,
    drop_states: bool = False,
    return_last_layer_only: bool = True,
    static_rnn_unroll_size: int | None = None,
    **cell_kwargs: Any,
) -> tuple[Any, ...]:
    """One layer for each size in `dim_out`, on an input of [time, batch, dim_in]. Each state comes back twice:
    at all steps, and at the last. `initial_states` lists those of all layers in order."""
    sizes = list(dim_out) if isinstance(dim_out, Iterable) else [dim_out]
    several = len(sizes) > 1
    if several and return_params:
        raise ModelError("return_params works for one layer only; use model.GetParams()")
    cell_kwargs |= {"name": None if several else scope, "forward_only": forward_only, "drop_states": drop_states}
    layers = [cell_class(*pair, forget_bias, memory_optimization, **cell_kwargs) for pair in pairwise([dim_in, *sizes])]
    cell: RNNCell = MultiRNNCell(layers, name=scope, forward_only=forward_only) if several else layers[0]
    last = 2 * (len(cell.get_state_names()) - len(layers[-1].get_state_names()))
    cell = cell if static_rnn_unroll_size is None else UnrolledCell(cell, static_rnn_unroll_size)
    graded = [last + index for index in outputs_with_grads]
    results = cell.apply_over_sequence(model, input_blob, seq_lengths, initial_states, graded)[1]
    params = {"input": layers[0].get_input_params(), "recurrent": layers[0].get_recurrent_params()}
    return (*results[last if return_last_layer_only else 0 :], *([params] if return_params else []))


BasicRNN = partial(_stack, cells.BasicRNNCell)
GRU = partial(_stack, cells.GRUCell)
LSTM = partial(_stack, cells.LSTMCell)
LayerNormLSTM = partial(_stack, cells.LayerNormLSTMCell)
LayerNormMILSTM = partial(_stack, cells.LayerNormMILSTMCell)
MILSTM = partial(_stack, cells.MILSTMCell)


def layered_LSTM(
    model: ModelHelper,
    input_blob: Any,
    seq_lengths: Any,
    initial_states: Sequence[Any] | None,
    dim_in: int,
    dim_out: int | Sequence[int],
    scope: str,
    *args: Any,
    create_lstm: Callable[..., Any] = LSTM,
    **kwargs: Any,
) -> Any:
    """One recurrent operator a layer. As in Caffe2, each layer starts from the last states of the one below."""
    sizes = list(dim_out) if isinstance(dim_out, Iterable) else [dim_out]
    for layer, pair in enumerate(pairwise([dim_in, *sizes])):
        name = f"{scope}_layer_{layer}" if layer else scope
        results = create_lstm(model, input_blob, seq_lengths, initial_states, *pair, name, *args, **kwargs)
        input_blob, initial_states = results[0], results[1:4:2]
    return results
