"""64-bit values give the answers of `run` by every path, or are refused."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from c2jax import BlobError, Model, OperatorError, Workspace, as_function, ops, run
from c2jax.layers import ImportedModel
from tests.control.test_blocks import if_
from tests.nets import fills, net, normal, op

pytestmark = pytest.mark.filterwarnings("error:Explicitly requested dtype")

HASH = op("IndexHash", "ids", "rows", modulo=1000)
LOOKUP = net(HASH, op("Gather", "table rows", "y"), outputs="y")
TABLE = normal(1000, 2)
SMALL, LARGE = np.int64([1, 2, 3]), np.int64([2**40 + 1, 2**40 + 2, 2**33])
HASHED = pytest.mark.parametrize(("ids", "rows"), [(SMALL, [929, 858, 787]), (LARGE, [298, 227, 306])])
AGE = net(op("Sub", "now then", "age"), op("Mul", "age rate", "y"), outputs="y")
TIMES = {"now": np.float64([1.7e9 + 30]), "then": np.float64([1.7e9])}


@HASHED
def test_ids_that_are_not_traced_hash_whole(ids, rows):
    f, model = as_function(LOOKUP), Model(LOOKUP, {"table": TABLE})
    assert_array_equal(ops.index_hash(ids, modulo=1000), rows)
    assert_array_equal(f({"table": TABLE, "ids": ids})["y"], TABLE[rows])
    assert_array_equal(jax.jit(lambda table: f({"table": table, "ids": ids})["y"])(TABLE), TABLE[rows])
    assert_array_equal(ImportedModel(model)(ids), TABLE[rows])
    slopes = jax.grad(lambda table: model({"table": table, "ids": ids})["y"].sum())(TABLE)
    assert_array_equal(np.flatnonzero(slopes[:, 0]), sorted(rows))


@HASHED
def test_ids_in_a_workspace_hash_whole_under_any_transformation(ids, rows):
    f, model = as_function(LOOKUP), Model(LOOKUP, {"table": TABLE})
    assert_array_equal(jax.jit(lambda ws: model(ws["ids"]))(Workspace({"ids": ids})), TABLE[rows])
    assert_array_equal(jax.vmap(jax.jit(model))(Workspace({"ids": np.stack([ids, ids])}))["y"][1], TABLE[rows])
    slopes = jax.grad(jax.jit(lambda table, ws: f(ws | {"table": table})["y"].sum()))(TABLE, Workspace({"ids": ids}))
    assert_array_equal(np.flatnonzero(slopes[:, 0]), sorted(rows))


def test_ids_that_jax_may_have_narrowed_are_not_hashed():
    for f in Model(LOOKUP, {"table": TABLE}), lambda ids: ops.index_hash(ids, modulo=1000):
        with pytest.raises(OperatorError, match=r"jax_enable_x64.*c2jax\.Workspace"):
            jax.jit(f)(SMALL)
    want = ops.index_hash(np.int32(SMALL), modulo=1000)
    assert_array_equal(jax.jit(lambda ids: ops.index_hash(ids, modulo=1000, as_int64=False))(np.int32(SMALL)), want)


def test_ids_that_the_net_makes_do_not_overflow():
    cross = net(*fills(big=np.int64([2**31])).op, op("Mul", "ids big", "ids"), *LOOKUP.op, outputs="y")
    got = jax.jit(lambda table: as_function(cross)({"table": table, "ids": SMALL})["y"])(TABLE)
    assert_array_equal(got, run(cross, {"table": TABLE, "ids": SMALL})["y"])


def test_a_traced_id_does_not_wrap_into_a_table():
    f = jax.jit(as_function(net(op("Gather", "table ids", "y"), outputs="y")))
    with pytest.raises(jax.errors.JaxRuntimeError, match="'ids' has values beyond int32"):
        jax.block_until_ready(f(Workspace({"table": TABLE, "ids": np.int64([2**32 + 5])})))
    with pytest.raises(OperatorError, match="beyond int32"):
        ops.add(LARGE, LARGE)


def test_a_workspace_keeps_64_bits_through_jax():
    ws = Workspace({"ids": LARGE, **TIMES})
    carried = lambda ws: jax.lax.scan(lambda ws, _: (ws, None), ws, length=2)[0]  # noqa: E731
    for through in jax.device_put, jax.device_get, jax.jit(lambda ws: ws), carried:
        for name in ws:
            assert_array_equal(through(ws).fetch(name), ws.fetch(name), strict=True)


def test_a_workspace_with_counters_is_a_carry():
    step = net(op("Iter", "n", "n"), op("ArgMax", "x", "best", axis=0), op("Add", "total best", "total"))
    ws = Workspace({"n": np.int64([2**40]), "x": [0.0, 1.0], "total": np.int64([0])})
    after = jax.lax.fori_loop(0, 3, lambda _, ws: run(step, ws, keep=[]), ws)
    assert (after.fetch("n").item(), after.fetch("total").item()) == (2**40 + 3, 3)


def test_float64_is_rounded_only_where_it_meets_float32():
    rate, f = np.float32([2]), as_function(AGE)
    model = Model(AGE, {"rate": rate})
    for y in (
        model(TIMES)["y"],
        f(TIMES | {"rate": rate})["y"],
        jax.jit(lambda rate: f(TIMES | {"rate": rate})["y"])(rate),
        jax.jit(model)(Workspace(TIMES))["y"],
        ImportedModel(model)(TIMES),
    ):
        assert_array_equal(y, np.float32([60]), strict=True)


def test_float64_in_a_workspace_can_be_differentiated():
    f = as_function(net(op("Sub", "a b", "d"), op("Gelu", "d", "y"), op("ArgMax", "d", "i", axis=0), outputs="y i"))
    total = lambda ws: f(ws)["y"].sum()  # noqa: E731
    ws = Workspace({"a": np.float64([1e9 + 10, 0]), "b": np.float64([1e9, 0])})
    for slopes in jax.grad(total)(ws), jax.jit(jax.grad(total))(ws), jax.grad(jax.jit(total))(ws):
        assert_allclose(slopes.fetch("b"), [-1, -0.5])
    assert jax.jit(f)(ws)["i"] == 0


def test_a_size_is_int64_under_jit_too():
    steps = (
        op("Shape", "x", "dims"),
        op("Slice", "dims", "count", starts=[1], ends=[2]),
        op("Tile", "x count", "y", axis=1),
    )
    tiling, blobs = net(*steps, outputs="y"), {"x": normal(1, 2)}
    assert jax.jit(as_function(tiling))(blobs)["y"].shape == run(tiling, blobs)["y"].shape == (2, 2)


SINCE = op("Sub", "t then", "age"), op("Cast", "age", "y", to=1)
WIDE_NETS = {
    "a branch": [if_([op("Copy", "now", "t"), *SINCE, op("Mul", "y x", "y")], [op("Copy", "x", "y")])],
    "a hash in a branch": [if_([*LOOKUP.op, op("Mul", "y x", "y")], [op("Gather", "table ids", "y")])],
    "a traced choice": [op("GE", "x x", "first"), op("Where", "first now then", "t"), *SINCE],
    "a maximum": [op("Max", "now then", "t"), *SINCE],
    "a cast to float64": [op("Cast", "x", "t", to=13), op("Add", "t then", "t"), *SINCE],
    "a cast to int64": [op("Cast", "n", "m", to=10), op("Mul", "m m", "m"), op("Mod", "m", "y", divisor=1000)],
}


@pytest.mark.parametrize("name", WIDE_NETS)
def test_64_bits_survive_beside_traced_32_bit_values(name):
    narrow = {"x": np.float32([3]), "n": np.int32([100_003]), "c": np.array(True), "table": TABLE}
    wide, made = TIMES | {"ids": SMALL}, net(*WIDE_NETS[name], outputs="y")
    f, want = as_function(made), run(made, narrow | wide)["y"]
    assert_array_equal(jax.jit(lambda narrow: f(narrow | wide))(narrow)["y"], want)
    assert_array_equal(jax.jit(f)(Workspace(narrow | wide))["y"], want)


def test_flax_does_not_round_a_float64_weight():
    model = Model(net(op("Sub", "now then", "y")), {"then": TIMES["now"]})
    assert ImportedModel(model, trainable=False)(TIMES["then"]).tolist() == [-30]
    with pytest.raises(BlobError, match=r"'then'.*jax_enable_x64"):
        ImportedModel(model)
