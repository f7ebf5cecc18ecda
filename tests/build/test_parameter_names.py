"""Checkpoints hold parameters by name, so each builder makes those that Caffe2's makes, in its order."""

import pytest

from c2jax.build import BlobReference, brew
from c2jax.build.model_helper import ModelHelper
from c2jax.build.rnn import stacks
from c2jax.build.rnn.attention import AttentionType
from c2jax.build.rnn.decoders import LSTMWithAttention

MILSTM = "i2h_w i2h_b prev_t_w prev_t_b alpha beta1 beta2 b"
NORM = "gates_t_norm_scale gates_t_norm_bias"
GRU = "i2h_w i2h_b reset_gate_t_w reset_gate_t_b update_gate_t_w update_gate_t_b output_gate_t_w output_gate_t_b"


@pytest.mark.parametrize("scope", ["c", ""])
@pytest.mark.parametrize(
    ("build", "states", "names"),
    [
        (stacks.MILSTM, 2, MILSTM),
        (stacks.LayerNormMILSTM, 2, f"{MILSTM} {NORM}"),
        (stacks.LayerNormLSTM, 2, f"i2h_w i2h_b gates_t_w gates_t_b {NORM}"),
        (stacks.GRU, 1, GRU),
    ],
)
def test_cells(build, states, names, scope):
    build(model := ModelHelper(), "x", "lengths", ["h", "c"][:states], 3, 4, scope)
    assert model.GetAllParams() == [f"{scope}/{name}" for name in names.split()]


def test_only_the_input_layer_of_an_unnamed_lstm_starts_with_a_slash():
    stacks.LSTM(model := ModelHelper(), "x", "lengths", ["h", "c"], 3, 4, "")
    assert model.GetAllParams() == ["/i2h_w", "/i2h_b", "gates_t_w", "gates_t_b"]


@pytest.mark.parametrize(
    ("kind", "before", "after"),
    [
        (AttentionType.Regular, "weighted_encoder_outputs", ""),
        (AttentionType.Recurrent, "weighted_encoder_outputs", "weighted_prev_attention_context"),
        (AttentionType.SoftCoverage, "coverage_weights weighted_encoder_outputs", ""),
        (AttentionType.Dot, "", ""),
    ],
)
def test_attention(kind, before, after):
    LSTMWithAttention(model := ModelHelper(), "x", "lengths", "h", "c", "a", 5, "encoded", None, 3, 4, "s", kind)
    layers = f"{before} decoder/i2h decoder/gates_t {after} weighted_decoder_hidden_state".split()
    additive = kind != AttentionType.Dot
    assert model.params == [f"s/{layer}_{part}" for layer in layers for part in "wb"] + additive * [
        "s/attention_logits_w"
    ]
    assert model.GetComputedParams() == additive * ["s/attention_logits_b"]


def test_a_loaded_model_gets_the_attention_bias_that_its_checkpoint_may_lack():
    LSTMWithAttention(model := ModelHelper(init_params=False), "x", "n", "h", "c", "a", 5, "encoded", None, 3, 4, "s")
    assert [list(op.output) for op in model.InitProto().op] == [["s/attention_logits_b"]]


def test_a_frozen_bias_is_saved_but_not_trained():
    brew.fc(model := ModelHelper(), BlobReference("x"), "y", 2, 3, ("UniformFill", {}, "ignored"), freeze_bias=True)
    assert (model.params, model.biases, model.GetComputedParams()) == (["y_w"], ["y_b"], ["y_b"])


def test_image_input_puts_the_channels_first():
    model = ModelHelper()
    assert brew.image_input(model, "reader", ["data", "label"], is_test=True, crop=2) == ("data", "label")
    assert [(op.type, op.output[0]) for op in model.Proto().op] == [("ImageInput", "data_nhwc"), ("NHWC2NCHW", "data")]
