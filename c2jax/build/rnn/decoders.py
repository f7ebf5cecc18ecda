"""Cells that attend to an encoder's outputs in every step."""

from collections.abc import Iterable, Sequence
from typing import Any

from c2jax.build import brew
from c2jax.build.blobs import as_blob
from c2jax.build.errors import ModelError
from c2jax.build.model_helper import ModelHelper
from c2jax.build.rnn import attention
from c2jax.build.rnn.attention import AttentionType
from c2jax.build.rnn.base import Extras, RNNCell
from c2jax.build.rnn.cells import LSTMCell, MILSTMCell


class AttentionCell(RNNCell):
    """Its states are the decoder's, then the context, and for `SoftCoverage` the coverage.

    `encoder_outputs` is [encoder steps, batch, encoder_output_dim]. The output joins the decoder's and the context.
    """

    def __init__(
        self,
        encoder_output_dim: int,
        encoder_outputs: Any,
        encoder_lengths: Any,
        decoder_cell: RNNCell,
        decoder_state_dim: int,
        attention_type: int,
        weighted_encoder_outputs: Any,
        attention_memory_optimization: bool,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if attention_type not in range(4):
            raise ModelError(f"attention_type must be a value of AttentionType, not {attention_type!r}")
        self.encoder_output_dim, self.encoder_outputs = encoder_output_dim, as_blob(encoder_outputs)
        self.encoder_lengths = encoder_lengths and as_blob(encoder_lengths)
        self.weighted_encoder_outputs = weighted_encoder_outputs and as_blob(weighted_encoder_outputs)
        self.decoder_cell, self.decoder_state_dim, self.attention_type = decoder_cell, decoder_state_dim, attention_type
        self.encoder_outputs_transposed: Any = None
        self.coverage_weights: Any = None
        self._own = len(decoder_cell.get_state_names())  # where its own states start

    def _encoded(self, model: ModelHelper, name: str) -> Any:
        size = self.encoder_output_dim
        return brew.fc(model, self.encoder_outputs, self.scope(name), size, size, axis=2)

    def prepare_input(self, model: ModelHelper, input_blob: Any) -> Any:
        if self.encoder_outputs_transposed is None:
            name = self.scope("encoder_outputs_transposed")
            self.encoder_outputs_transposed = model.net.Transpose(self.encoder_outputs, name, axes=[1, 2, 0])
        if self.weighted_encoder_outputs is None and self.attention_type != AttentionType.Dot:
            self.weighted_encoder_outputs = self._encoded(model, "weighted_encoder_outputs")
        return self.decoder_cell.prepare_input(model, input_blob)

    def build_initial_coverage(self, model: ModelHelper) -> Any:
        """Zeros, one for each of the encoder's steps. It also adds the weights that coverage needs."""
        self.coverage_weights = self._encoded(model, "coverage_weights")
        steps = model.net.Slice(model.net.Shape(self.encoder_outputs), starts=[0], ends=[1])
        return model.net.ConstantFill(steps, self.scope("initial_coverage"), value=0.0, input_as_shape=1)

    def get_state_names(self) -> Sequence[str]:
        names = [*self.decoder_cell.get_state_names(), self.scope("attention_weighted_encoder_context_t")]
        names[self.get_output_state_index()] = self.scope("hidden_t_external")
        return [*names, self.scope("coverage_t")] if self.attention_type == AttentionType.SoftCoverage else names

    def get_output_state_index(self) -> int:
        return self.decoder_cell.get_output_state_index()

    def get_output_dim(self) -> int:
        return self.decoder_state_dim + self.encoder_output_dim

    def get_attention_weights(self) -> Any:
        """Those of the latest step that was added, as [batch, encoder steps, 1]."""
        return self.attention_weights_3d

    def _apply(
        self,
        model: ModelHelper,
        input_t: Any,
        seq_lengths: Any,
        states: Any,
        timestep: Any,
        extra_inputs: Extras = None,
    ) -> Any:
        context = states[self._own]
        extras = [(context, self.encoder_output_dim), *(extra_inputs or ())]
        results = list(
            self.decoder_cell._apply(model, input_t, seq_lengths, states[: self._own], timestep, extra_inputs=extras)
        )
        self.hidden_t_intermediate = self.decoder_cell._prepare_output(model, results)
        keys = {"weighted_encoder_outputs": self.weighted_encoder_outputs}
        kinds: dict[int, tuple[Any, dict[str, Any]]] = {
            AttentionType.Regular: (attention.apply_regular_attention, keys),
            AttentionType.Recurrent: (
                attention.apply_recurrent_attention,
                keys | {"attention_weighted_encoder_context_t_prev": context},
            ),
            AttentionType.Dot: (attention.apply_dot_attention, {}),
            AttentionType.SoftCoverage: (
                attention.apply_soft_coverage_attention,
                keys | {"coverage_t_prev": states[-1], "coverage_weights": self.coverage_weights},
            ),
        }
        attend, arguments = kinds[self.attention_type]
        context, self.attention_weights_3d, _, *coverage = attend(
            model,
            self.encoder_output_dim,
            self.encoder_outputs_transposed,
            decoder_hidden_state_t=self.hidden_t_intermediate,
            decoder_hidden_state_dim=self.decoder_state_dim,
            scope=self.name,
            encoder_lengths=self.encoder_lengths,
            **arguments,
        )
        index = self.get_output_state_index()
        results[index] = model.net.Copy(results[index], self.scope("hidden_t_external"))
        return [*results, context, *coverage]

    def _prepare_output(self, model: ModelHelper, states: Sequence[Any]) -> Any:
        return self._with_context(model, self.hidden_t_intermediate, states[self._own])

    def _prepare_output_sequence(self, model: ModelHelper, state_outputs: Sequence[Any]) -> Any:
        output = self.decoder_cell._prepare_output_sequence(model, state_outputs[: 2 * self._own])
        return self._with_context(model, output, state_outputs[2 * self._own])

    def _with_context(self, model: ModelHelper, output: Any, context: Any) -> Any:
        with self._own_scope():
            return brew.concat(model, [output, context], "states_and_context_combination", axis=2)


class LSTMWithAttentionCell(AttentionCell):
    """An `AttentionCell` around one LSTM."""

    _decoder: type[LSTMCell] = LSTMCell

    def __init__(
        self,
        encoder_output_dim: int,
        encoder_outputs: Any,
        encoder_lengths: Any,
        decoder_input_dim: int,
        decoder_state_dim: int,
        name: str,
        attention_type: int,
        weighted_encoder_outputs: Any,
        forget_bias: float,
        lstm_memory_optimization: bool,
        attention_memory_optimization: bool,
        forward_only: bool = False,
    ) -> None:
        decoder = self._decoder(decoder_input_dim, decoder_state_dim, forget_bias, False, name=f"{name}/decoder")
        encoder = encoder_output_dim, encoder_outputs, encoder_lengths
        kind = attention_type, weighted_encoder_outputs, attention_memory_optimization
        super().__init__(*encoder, decoder, decoder_state_dim, *kind, name=name, forward_only=forward_only)


class MILSTMWithAttentionCell(LSTMWithAttentionCell):
    """The same around an MILSTM. It takes no `encoder_lengths`."""

    _decoder = MILSTMCell

    def __init__(self, encoder_output_dim: int, encoder_outputs: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(encoder_output_dim, encoder_outputs, None, *args, **kwargs)


def LSTMWithAttention(
    model: ModelHelper,
    decoder_inputs: Any,
    decoder_input_lengths: Any,
    initial_decoder_hidden_state: Any,
    initial_decoder_cell_state: Any,
    initial_attention_weighted_encoder_context: Any,
    encoder_output_dim: int,
    encoder_outputs: Any,
    encoder_lengths: Any,
    decoder_input_dim: int,
    decoder_state_dim: int,
    scope: str,
    attention_type: int = AttentionType.Regular,
    outputs_with_grads: Iterable[int] = (0, 4),
    weighted_encoder_outputs: Any = None,
    lstm_memory_optimization: bool = False,
    attention_memory_optimization: bool = False,
    forget_bias: float = 0.0,
    forward_only: bool = False,
) -> Sequence[Any]:
    """A decoder over a whole sequence: its hidden state, cell state and context, at all steps and at the last."""
    encoder, sizes = (encoder_output_dim, encoder_outputs, encoder_lengths), (decoder_input_dim, decoder_state_dim)
    hints = lstm_memory_optimization, attention_memory_optimization, forward_only
    cell = LSTMWithAttentionCell(*encoder, *sizes, scope, attention_type, weighted_encoder_outputs, forget_bias, *hints)
    states = [initial_decoder_hidden_state, initial_decoder_cell_state, initial_attention_weighted_encoder_context]
    if attention_type == AttentionType.SoftCoverage:
        states.append(cell.build_initial_coverage(model))
    return cell.apply_over_sequence(model, decoder_inputs, decoder_input_lengths, states, outputs_with_grads)[1]
