"""ATen operators against outputs recorded from real Caffe2."""

from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import c2jax
from c2jax.build import Net
from c2jax.errors import OperatorError, UnknownOperatorError
from c2jax.ir.netdefs import unknown_operators
from c2jax.ops.aten.operator import aten_operators
from c2jax.values import is_float
from tests.nets import net, op
from tests.ops.aten.rows import BLOBS, ROWS

ATEN = aten_operators()
OPS = [
    op("ATen", " ".join(inputs), " ".join(f"{i}:{name}:{k}" for k in range(count)), operator=name, **arguments)
    for i, (name, inputs, count, arguments) in enumerate(ROWS)
]
COMPILED = [each for each, row in zip(OPS, ROWS, strict=True) if not ATEN[row[0]].declared.host]


def run(operator, inputs, **arguments):
    return c2jax.run(net(op("ATen", inputs, "y", operator=operator, **arguments)), c2jax.Workspace(BLOBS)).fetch("y")


def test_every_operator_has_a_row():
    assert ATEN.keys() - {row[0] for row in ROWS} == {"arange"}  # which Caffe2 1.10 no longer runs
    assert_array_equal(run("arange", "", start=1, end=6, step=2), np.array([1, 3, 5]), strict=True)


def test_outputs_are_caffe2s():
    outputs = [name for each in COMPILED for name in each.output]
    function = jax.jit(
        c2jax.as_function(net(*COMPILED), outputs=outputs), compiler_options={"xla_backend_optimization_level": 0}
    )
    with jax.enable_x64(True):
        got = jax.device_get(function(BLOBS))
    got = {**got, **c2jax.run(net(*OPS[len(COMPILED) :]), c2jax.Workspace(BLOBS))}
    with np.load(Path(__file__).with_name("outputs.npz")) as recorded:
        for name, want in zip((name for each in OPS for name in each.output), recorded.values(), strict=True):
            assert_allclose(np.asarray(got[name]), want, rtol=2e-5, atol=2e-6, err_msg=name, strict=True)


def test_they_trace_under_grad_in_32_bit_mode():
    function = c2jax.as_function(net(*COMPILED), outputs=[each.output[0] for each in COMPILED])
    floats = {name: x for name, x in BLOBS.items() if x.dtype == np.float32}
    total = lambda floats: sum(y.sum() for y in function(BLOBS | floats).values() if is_float(y))  # noqa: E731
    assert jax.eval_shape(jax.grad(total), floats)["grid"].shape == BLOBS["grid"].shape


def test_masks_send_indexing_to_the_host():
    m, kept = BLOBS["m"], BLOBS["bytes"] > 0
    assert_array_equal(run("index", "m bytes"), m[kept])
    assert_array_equal(run("index_put", "m bytes v"), np.where(kept[:, None], BLOBS["v"], m))


def test_a_built_net_trains_through_it_and_takes_an_argument_as_an_input():
    built = Net("built")
    grads = built.AddGradientOperators([built.ATen(["m", "dim"], "y", operator="cumsum")])
    ws = c2jax.run(built, c2jax.Workspace({"m": BLOBS["m"], "dim": np.int64(1)}))
    assert_array_equal(ws.fetch(str(grads["m"]))[0], [4, 3, 2, 1])


def test_one_that_is_lacking_is_reported_by_name_with_the_others():
    lacking = net(op("ATen", "m", "y", operator="svd"), op("ATen", "y", "y", operator="abs"), op("Rellu", "y", "z"))
    assert unknown_operators(lacking) == {"ATen::svd": 1, "Rellu": 1}
    with pytest.raises(UnknownOperatorError, match=r"(?s)ATen::svd.*Rellu"):
        c2jax.run(lacking, c2jax.Workspace(BLOBS))


@pytest.mark.parametrize(
    ("operator", "inputs", "arguments", "message"),
    [
        ("index_select", "rows i", {"dim": 0}, "index 2 is out of range"),
        ("embedding_bag", "m ids i", {}, "offsets must rise"),
        ("div", "m n", {"rounding_mode": "floor"}, "does not take 'rounding_mode'"),
        ("cumsum", "m", {}, "needs 'dim'"),
    ],
)
def test_bad_input_is_refused(operator, inputs, arguments, message):
    with pytest.raises(OperatorError, match=f"ATen::{operator}.*{message}"):
        run(operator, inputs, **arguments)


@pytest.mark.parametrize(
    ("operator", "flag", "variance"),
    [("batch_norm", "training", [3185.8335, 9045.311]), ("instance_norm", "use_input_stats", [382.99164, 866.74164])],
)
def test_training_updates_the_running_statistics(operator, flag, variance):
    f, built = np.float32, Net("built")
    blobs = {"x": np.arange(24, dtype=f).reshape(2, 2, 6) ** 2, "w": f([1, 1]), "b": f([0, 0])}
    blobs |= {"mean": f([1, 2]), "var": f([3, 4])}
    built.AddGradientOperators([built.ATen(list(blobs), "y", operator=operator, momentum=0.25, eps=1e-5, **{flag: 1})])
    ws = c2jax.run(built, blobs)
    assert_allclose([ws["mean"], ws["var"], ws["b_grad"]], [[28.541666, 63.791668], variance, [12, 12]], rtol=1e-5)


def test_the_other_outputs_of_an_embedding_bag():
    bag = op("ATen", "w ids offsets", "y bags sizes winners", operator="embedding_bag", mode=2, padding_idx=2)
    blobs = {
        "w": np.float32([[1, 9], [5, 2], [3, 3]]),
        "ids": np.int64([0, 1, 2, 1, 2]),
        "offsets": np.int64([0, 2, 2]),
    }
    ws = c2jax.run(net(bag), blobs)
    assert [ws[name].tolist() for name in bag.output[1:]] == [[0, 0, 2, 2, 2], [2, 0, 1], [[1, 0], [0, 0], [1, 1]]]
