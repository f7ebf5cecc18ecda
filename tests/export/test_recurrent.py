"""Recurrent nets, exported on one batch of sequences and run on others."""

from functools import partial

import numpy as np
import pytest

import c2jax
from c2jax.build.model_helper import ModelHelper
from c2jax.build.rnn import stacks
from c2jax.build.rnn.attention import AttentionType
from tests.build.test_rnn import decoder, weights
from tests.control.test_recurrent import ELMAN, recurrent
from tests.export.conftest import declared_inputs
from tests.nets import net, normal, op


def batch(steps, size, *names):
    lengths = np.arange(size, dtype=np.int32) % max(steps, 1) + min(steps, 1)
    made = {"x": normal(steps, size, 3), "lengths": lengths, "h": normal(1, size, 3)}
    return {name: (made | {"encoded": normal(steps + 2, size, 3)})[name] for name in names}


def predictor(helper, outputs, inputs):
    proto = helper.net.Proto()
    proto.external_output[:] = map(str, outputs)
    return c2jax.Model(proto, weights(helper), inputs=inputs)


@pytest.mark.parametrize(
    ("layers", "states"),
    [
        (partial(stacks.LSTM, dim_out=[3, 2], forget_bias=1.0), None),
        (partial(stacks.LSTM, dim_out=3, drop_states=True), ["h", "h"]),
        (partial(stacks.GRU, dim_out=3), ["h"]),
        (partial(stacks.BasicRNN, dim_out=3, activation="tanh"), ["h"]),
    ],
)
def test_steps_and_batch_vary_unasked(round_trip, tmp_path, layers, states):
    helper, names = ModelHelper(), ["x", "lengths", "h"][: 3 if states else 2]
    model = predictor(helper, layers(helper, "x", "lengths", states, 3, scope="s"), names)
    check = round_trip(model, batch(3, 1, *names), batch(5, 4, *names), batch(0, 2, *names))
    assert "twice the size. It was also checked with 'x' of shape [6, 1, 3]." in check
    shapes = {"x": ["x_steps", "x_batch", 3], "lengths": ["lengths_batch"], "h": [1, "h_batch", 3]}
    assert declared_inputs(tmp_path) == {name: shapes[name] for name in names}


@pytest.mark.parametrize("kind", [AttentionType.Dot, AttentionType.SoftCoverage])
def test_attention(round_trip, kind):
    helper, names = ModelHelper(), ["x", "lengths", "h", "encoded"]
    cell, states = decoder(helper, kind)
    output, states = cell.apply_over_sequence(helper, "x", "lengths", states)
    round_trip(predictor(helper, [output, states[-1]], names), batch(2, 2, *names), batch(4, 3, *names))


def test_tokens_that_come_batch_first(round_trip, tmp_path):
    ops = op("Gather", "table tokens", "rows"), op("Transpose", "rows", "x", axes=[1, 0, 2]), recurrent(ELMAN)
    params = {"table": normal(5, 3), "h0": normal(3), "w": normal(3, 3), "b": normal(3)}
    model = c2jax.Model(net(*ops, outputs="all last"), params)
    round_trip(model, {"tokens": np.int32([[1, 4, 0]])}, {"tokens": np.int32([[2, 3], [0, 0], [4, 1]])})
    assert declared_inputs(tmp_path) == {"tokens": ["batch", "tokens_steps"]}


def test_windows_of_several_rows_a_timestep_and_a_counter(round_trip):
    step = [
        op("Cast", "timestep", "t", to=1),
        op("Add", "count t", "count"),
        op("Mul", "p x_t", "product"),
        op("Add", "product count", "sum"),
        op("Tanh", "sum", "h"),
    ]
    loop = recurrent(step, "x h0", link_window=[2, 2, 1], alias_offset=[0, -2])
    model = c2jax.Model(net(loop, outputs="all last count"), {"h0": normal(2, 2, 3), "count": np.float32([1])})
    round_trip(model, *({"x": normal(steps, 2, 3)} for steps in (3, 1, 0)))
