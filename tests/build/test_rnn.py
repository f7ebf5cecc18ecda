import numpy as np
import pytest
from numpy.testing import assert_allclose

import c2jax
from c2jax.build.errors import ModelError
from c2jax.build.model_helper import ExtractPredictorNet, ModelHelper
from c2jax.build.rnn import stacks
from c2jax.build.rnn.attention import AttentionType
from c2jax.build.rnn.base import UnrolledCell
from c2jax.build.rnn.cells import GRUCell, LayerNormMILSTMCell
from c2jax.build.rnn.decoders import AttentionCell
from c2jax.build.scopes import NameScope
from c2jax.ir.netdefs import all_operators
from tests.nets import normal
from tests.ops.cases.nn.recurrent import lstm, sigmoid

X, H, LENGTHS = normal(2, 2, 3), normal(1, 2, 3), np.int32([2, 1])


def weights(model):
    """Random values for all that the init net fills but its timesteps, without compiling it."""
    values = {}
    for fill in model.param_init_net.Proto().op:
        arguments, name = {argument.name: argument for argument in fill.arg}, fill.output[0]
        is_step = name.endswith("timestep")
        values[name] = np.int32([arguments["value"].i]) if is_step else normal(*arguments["shape"].ints, seed=len(name))
    return values


def test_a_stack_of_lstms_has_caffe2s_names_and_answers():
    model = ModelHelper()
    with NameScope("n"):
        outputs = stacks.LSTM(model, "x", None, None, 3, [3, 2], "s")
    assert outputs[:2] == ("n/s/layer_1/hidden_state_all", "n/s/layer_1/hidden_state_last")
    blobs, rows = weights(model), X
    assert set(blobs) == set(model.params)
    for layer, i2h in [("n/s/layer_0/", "n/s/i2h"), ("n/s/layer_1/", "n/s/layer_1/i2h")]:
        h, c, hs = blobs[layer + "initial_hidden_state"], blobs[layer + "initial_cell_state"], []
        for x in rows @ blobs[i2h + "_w"].T + blobs[i2h + "_b"]:
            h, c = lstm(c, *np.split(x + h @ blobs[layer + "gates_t_w"].T + blobs[layer + "gates_t_b"], 4, 1))
            hs.append(h)
        rows = np.stack(hs)
    assert_allclose(c2jax.run(model.net, blobs | {"n/x": X})[str(outputs[0])], rows, atol=1e-5)


def test_a_gru_and_a_basic_cell_hold_their_state_after_the_end():
    model = ModelHelper()
    gru = stacks.GRU(model, "x", "lengths", ["h"], 3, 3, "g")[1]
    basic = stacks.BasicRNN(model, "x", "lengths", ["h"], 3, 3, "b", activation="tanh")[1]
    blobs = weights(model)
    ws = c2jax.run(model.net, blobs | {"x": X, "h": H, "lengths": LENGTHS})

    def fc(name, x):
        return x @ blobs[f"{name}_w"].T + blobs[f"{name}_b"]

    x, h = X[0, 1], H[0, 1]
    r, z, n = np.split(fc("g/i2h", x), 3)
    r, z = sigmoid(r + fc("g/reset_gate_t", h)), sigmoid(z + fc("g/update_gate_t", h))
    assert_allclose(ws.fetch(str(gru))[0, 1], z * h + (1 - z) * np.tanh(n + fc("g/output_gate_t", r * h)), atol=1e-5)
    assert_allclose(ws.fetch(str(basic))[0, 1], np.tanh(fc("b/i2h", x) + fc("b/gates_t", h)), atol=1e-5)


def decoder(model, kind):
    first = stacks.DropoutCell(LayerNormMILSTMCell(3, 3, 0.5, False), 0.5, is_test=True)
    stack = stacks.MultiRNNCell([first, GRUCell(3, 3, 0, False)], residual_output_layers=[1], name="d")
    cell = AttentionCell(3, "encoded", "lengths", stack, 3, kind, None, False, name="a")
    return cell, ["h"] * 4 + ([cell.build_initial_coverage(model)] if kind == AttentionType.SoftCoverage else [])


def test_a_loop_with_attention_trains_as_its_unrolled_form_does():
    results = []
    for unrolled in (False, True):
        model = ModelHelper()
        cell, states = decoder(model, AttentionType.Recurrent)
        output = (UnrolledCell(cell, 2) if unrolled else cell).apply_over_sequence(model, "x", "lengths", states)[0]
        grads = model.AddGradientOperators([output])
        assert unrolled or "RecurrentNetworkGradient" in [op.type for op in model.Proto().op]
        assert "lengths" not in grads
        ws = c2jax.run(model.net, weights(model) | {"x": X, "encoded": -X, "h": H, "lengths": LENGTHS})
        results.append({str(name): ws[str(grads[name])] for name in [*model.params, "x", "h", "encoded"]})
    assert results[0].keys() == results[1].keys()
    for name, value in results[0].items():
        assert_allclose(value, results[1][name], rtol=1e-3, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("kind", [AttentionType.Regular, AttentionType.Dot, AttentionType.SoftCoverage])
def test_attention_ignores_the_encoders_padding(kind):
    model = ModelHelper()
    cell, states = decoder(model, kind)
    context = cell.apply_over_sequence(model, "x", "lengths", states)[1][6]
    ws = c2jax.run(model.net, weights(model) | {"x": X, "encoded": -X, "h": H, "lengths": LENGTHS}, keep=[context])
    assert_allclose(ws.fetch(str(context))[:, 1], [-X[0, 1]] * 2, atol=1e-6)


def test_renaming_reaches_the_links_and_the_step_net():
    model = ModelHelper()
    output = stacks.BasicRNN(model, "x", None, ["h"], 3, 3, "b", activation="relu")[0]
    model.AddGradientOperators([output])
    renames = {output: "y", "b/i2h": "projected", "b/gates_t_w": "w"}
    net = ExtractPredictorNet(model.Proto(), ["x", "h"], [output], renames=renames)[0]
    assert [op.type for op in all_operators(net.Proto())] == ["FC", "RecurrentNetwork", "FC", "Sum", "Relu"]
    blobs = weights(model) | {"x": X, "h": H, "w": np.zeros((3, 3), "f"), "b/gates_t_b": np.zeros(3, "f")}
    ws = c2jax.run(net, blobs)
    assert_allclose(ws["y"], np.maximum(ws["projected"], 0))


def test_the_number_of_initial_states_is_checked():
    with pytest.raises(ModelError, match="needs 2 initial states, not 1"):
        stacks.LSTM(ModelHelper(), "x", None, ["h"], 3, 3)
    with pytest.raises(ModelError, match="needs initial_states"):
        stacks.GRU(ModelHelper(), "x", None, None, 3, 3)
