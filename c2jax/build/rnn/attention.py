"""One step of attention over an encoder's outputs. Each kind scores the encoder's steps in its own way.

Each returns the context as [1, batch, encoder size], the weights as [batch, encoder steps, 1], and the blobs
that Caffe2 may compute again to save memory.
"""

from typing import Any

from c2jax.build import brew
from c2jax.build.initializers import ExternalInitializer, Initializer
from c2jax.build.model_helper import ModelHelper
from c2jax.build.parameters import ParameterTags

__all__ = [
    "AttentionType",
    "apply_dot_attention",
    "apply_recurrent_attention",
    "apply_regular_attention",
    "apply_soft_coverage_attention",
    "s",
]

Attended = tuple[Any, Any, list[Any]]


class AttentionType:
    Regular, Recurrent, Dot, SoftCoverage = range(4)


def s(scope: str, name: Any) -> str:
    """`name` under `scope`."""
    return f"{scope}/{name}"


def _projected(model: ModelHelper, state: Any, name: str, dim_in: int, dim_out: int) -> Any:
    """A state of [1, batch, dim_in] as [batch, dim_out]."""
    result = brew.fc(model, state, name, dim_in, dim_out, axis=2)
    return model.net.Squeeze(result, result, dims=[0])


def _query(model: ModelHelper, hidden: Any, hidden_size: int, size: int, scope: str) -> Any:
    return _projected(model, hidden, f"{scope}/weighted_decoder_hidden_state", hidden_size, size)


def _attend(model: ModelHelper, logits: Any, outputs: Any, size: int, lengths: Any, scope: str) -> tuple[Any, Any]:
    if lengths is not None:
        logits = model.net.SequenceMask([logits, lengths], "masked_attention_logits", mode="sequence")
    weights = model.net.Softmax(logits, f"{scope}/attention_weights_3d", axis=1)
    context = model.net.BatchMatMul([outputs, weights], f"{scope}/attention_weighted_encoder_context")
    return model.net.Reshape(context, [context, context + "_old_shape"], shape=[1, -1, size])[0], weights


def _additive(model: ModelHelper, terms: list[Any], outputs: Any, size: int, lengths: Any, scope: str) -> Attended:
    """The scores are v . tanh(the sum of the terms). The first term is [encoder steps, batch, size]."""
    total, name = terms[0], f"{scope}/decoder_hidden_encoder_outputs_sum"
    for term in terms[1:]:
        total = model.net.Add([total, term], name)
    fill = Initializer("XavierFill") if model.init_params else ExternalInitializer()
    v = model.create_param(f"{scope}/attention_logits_w", [1, size], fill, ParameterTags.WEIGHT)
    # Softmax ignores a shift, so the bias is never trained, and may be filled even in a model that is loaded.
    frozen = ParameterTags.BIAS, ParameterTags.COMPUTED_PARAM
    zero = model.create_param(f"{scope}/attention_logits_b", [1], Initializer("ConstantFill"), frozen)
    logits = model.net.FC([model.net.Tanh(total, total), v, zero], f"{scope}/attention_logits", axis=2)
    by_batch = model.net.Transpose(logits, logits + "_transposed", axes=[1, 0, 2])
    return *_attend(model, by_batch, outputs, size, lengths, scope), [total]


def apply_regular_attention(
    model: ModelHelper,
    encoder_output_dim: int,
    encoder_outputs_transposed: Any,
    weighted_encoder_outputs: Any,
    decoder_hidden_state_t: Any,
    decoder_hidden_state_dim: int,
    scope: str,
    encoder_lengths: Any = None,
) -> Attended:
    """Additive attention, from the decoder's state."""
    query = _query(model, decoder_hidden_state_t, decoder_hidden_state_dim, encoder_output_dim, scope)
    terms = [weighted_encoder_outputs, query]
    return _additive(model, terms, encoder_outputs_transposed, encoder_output_dim, encoder_lengths, scope)


def apply_recurrent_attention(
    model: ModelHelper,
    encoder_output_dim: int,
    encoder_outputs_transposed: Any,
    weighted_encoder_outputs: Any,
    decoder_hidden_state_t: Any,
    decoder_hidden_state_dim: int,
    attention_weighted_encoder_context_t_prev: Any,
    scope: str,
    encoder_lengths: Any = None,
) -> Attended:
    """Additive attention, from the decoder's state and the previous context."""
    size, name = encoder_output_dim, f"{scope}/weighted_prev_attention_context"
    previous = _projected(model, attention_weighted_encoder_context_t_prev, name, size, size)
    query = _query(model, decoder_hidden_state_t, decoder_hidden_state_dim, size, scope)
    terms = [
        weighted_encoder_outputs,
        model.net.Add([previous, query], f"{scope}/decoder_hidden_encoder_outputs_sum_tmp"),
    ]
    return _additive(model, terms, encoder_outputs_transposed, size, encoder_lengths, scope)


def apply_dot_attention(
    model: ModelHelper,
    encoder_output_dim: int,
    encoder_outputs_transposed: Any,
    decoder_hidden_state_t: Any,
    decoder_hidden_state_dim: int,
    scope: str,
    encoder_lengths: Any = None,
) -> Attended:
    """The scores are dot products with the decoder's state, which is projected only if its size differs."""
    size, outputs, query = encoder_output_dim, encoder_outputs_transposed, decoder_hidden_state_t
    if decoder_hidden_state_dim != size:
        query = brew.fc(model, query, f"{scope}/weighted_decoder_hidden_state", decoder_hidden_state_dim, size, axis=2)
    rows = model.net.Squeeze(query, f"{scope}/squeezed_weighted_decoder_hidden_state", dims=[0])
    column = model.net.ExpandDims(rows, rows, dims=[2])
    logits = model.net.BatchMatMul([outputs, column], f"{scope}/attention_logits", trans_a=1)
    return *_attend(model, logits, outputs, size, encoder_lengths, scope), []


def apply_soft_coverage_attention(
    model: ModelHelper,
    encoder_output_dim: int,
    encoder_outputs_transposed: Any,
    weighted_encoder_outputs: Any,
    decoder_hidden_state_t: Any,
    decoder_hidden_state_dim: int,
    scope: str,
    encoder_lengths: Any,
    coverage_t_prev: Any,
    coverage_weights: Any,
) -> tuple[Any, Any, list[Any], Any]:
    """Additive attention that also sees the weight given to each step so far. That coverage is a fourth result."""
    net, size = model.net, encoder_output_dim
    query = _query(model, decoder_hidden_state_t, decoder_hidden_state_dim, size, scope)
    keyed = net.Add([weighted_encoder_outputs, query], f"{scope}/decoder_hidden_encoder_outputs_sum_tmp")
    so_far = net.Transpose(coverage_t_prev, f"{scope}/coverage_t_prev_transposed", axes=[2, 1, 0])
    terms = [keyed, net.Mul([coverage_weights, so_far], f"{scope}/scaled_coverage_weights")]
    context, weights, spare = _additive(model, terms, encoder_outputs_transposed, size, encoder_lengths, scope)
    added = net.Squeeze(weights, f"{scope}/attention_weights_2d", dims=[2])
    return context, weights, spare, net.Add([coverage_t_prev, added], f"{scope}/coverage_t")
