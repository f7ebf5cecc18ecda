"""Checkpoints of the first release hold a few parameters under other names."""

import re

import numpy as np
import pytest

import c2jax
from c2jax.build import ModelHelper, optimizer
from c2jax.compat.python import gru_cell
from tests.nets import net, normal, op

TODAY = ["/reset_gate_t_w", "gpu_0//alpha", "ideep_1/fc_w"]
FORMER = ["reset_gate_t_w", "gpu_0/alpha", "cpu_1/fc_w"]


def loaded(tmp_path, stored, outputs=(), held=(), **arguments):
    c2jax.save_blobs({name: np.float32([i + 1]) for i, name in enumerate(stored)}, tmp_path / "old.minidb")
    load = op(
        "Load", "", " ".join(outputs), db=str(tmp_path / "old.minidb"), db_type="minidb", absolute_path=1, **arguments
    )
    after = c2jax.run(net(load), {name: np.float32([0]) for name in held})
    return {name: after.fetch(name).item() for name in after}


@pytest.mark.parametrize("how", [{"outputs": TODAY}, {"held": TODAY, "load_all": 1}])
def test_load_gives_them_todays_names(tmp_path, how):
    assert loaded(tmp_path, FORMER, **how) == dict(zip(TODAY, [1, 2, 3], strict=True))


def test_a_name_that_is_in_use_stays(tmp_path):
    assert loaded(tmp_path, ["w", "/w"], ["/w"]) == {"/w": 2}
    assert loaded(tmp_path, ["w"], held=["w", "/w"], load_all=1) == {"w": 1, "/w": 0}


def test_attentions_bias_is_zero_unless_it_is_stored(tmp_path):
    assert loaded(tmp_path, ["w"], ["w", "s/attention_logits_b"]) == {"w": 1, "s/attention_logits_b": 0}
    assert loaded(tmp_path, ["s/attention_logits_b"], ["s/attention_logits_b"]) == {"s/attention_logits_b": 1}


def test_train_resumes_from_them(tmp_path):
    model = ModelHelper("nameless")
    start = model.param_init_net.ConstantFill([], "start", shape=[1, 2, 3])
    by_time = model.net.Transpose("x", "by_time", axes=[1, 0, 2])
    hidden = gru_cell.GRU(model, by_time, None, (start,), 4, 3, scope="")[0]
    model.AddGradientOperators([model.net.SumSqrElements(hidden, "loss")])
    optimizer.build_sgd(model, 0.1)
    data, file = {"x": normal(2, 5, 4)}, tmp_path / "state.minidb"

    def trained(epochs, folder):
        start = c2jax.run(model.param_init_net, {})
        return c2jax.train(
            model.net, start, data, epochs=epochs, batch_size=2, checkpoint=folder, progress=False
        ).workspace

    trained(1, tmp_path)
    stored = c2jax.load_blobs(file)
    assert TODAY[0] in stored
    want = c2jax.run(model.net, stored | data).fetch(TODAY[0])
    c2jax.save_blobs({re.sub("^/", "", name): stored[name] for name in stored}, file)
    np.testing.assert_allclose(trained(2, tmp_path).fetch(TODAY[0]), want, atol=1e-6)
