import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from c2jax import BlobError, Workspace


@pytest.mark.parametrize(
    "dtype", ["bool", "uint8", "int8", "uint16", "int16", "int32", "int64", "float16", "float32", "float64"]
)
def test_holds_every_dtype_exactly(dtype):
    kind = np.dtype(dtype).kind
    value = np.array([np.iinfo(dtype).max if kind in "iu" else 1 / 3], dtype)
    ws = Workspace({"x": value})
    for got in ws.fetch("x"), ws["x"], jax.tree.leaves(ws)[0], pickle.loads(pickle.dumps(ws))["x"]:
        assert got.dtype == dtype and np.asarray(got).tobytes() == value.tobytes()
    assert not jax.config.jax_enable_x64


def test_holds_strings():
    ws = Workspace({"a": np.array([["é", "b"]]), "b": np.array([b"x\0"], object), "c": "plain"})
    assert ws.fetch("a").tolist() == [["é".encode(), b"b"]]
    assert ws.fetch("b").tolist() == [b"x\0"]
    assert ws.fetch("c") == b"plain"


@pytest.mark.parametrize("value", [np.arange(4096, dtype=np.float32), np.arange(3), np.array([b"a", b"b"], object)])
def test_what_a_caller_does_to_an_array_does_not_reach_it(value):
    fed = value.copy()
    ws = Workspace({"x": fed})
    for array in fed, ws.fetch("x"), ws["x"]:
        if isinstance(array, np.ndarray):
            array[0] = array[1]
    np.testing.assert_array_equal(ws.fetch("x"), value)


def test_outlives_a_jax_array_that_the_caller_deletes():
    fed = jnp.ones(3)
    ws = Workspace({"x": fed})
    fed.delete()
    assert ws.fetch("x").tolist() == [1, 1, 1]


def test_is_an_immutable_mapping():
    ws = Workspace({"a": 1.0})
    more = ws | {"a": 2.0, "b": [1]}
    assert (dict(ws), list(more), more["a"], ({"a": 5.0} | ws)["a"]) == ({"a": 1}, ["a", "b"], 2, 1)
    assert list(more.without("a")) == ["b"] and ws.get("b") is None
    assert ws == Workspace({"a": 1.0}) != more
    with pytest.raises(TypeError, match=r"workspace \| \{'a': value\}"):
        ws["a"] = 3
    with pytest.raises(TypeError, match=r"without\(\*names\)"):
        ws.without(["a"])


@pytest.mark.parametrize("blobs", [np.ones(3), [("x", 1.0)], "weights.minidb"])
def test_refuses_what_is_no_mapping(blobs):
    with pytest.raises(TypeError, match="a dict from blob names to arrays"):
        Workspace(blobs)


@pytest.mark.parametrize("seed", [1.5, "1", np.int32([0, 1])])
def test_refuses_a_seed_that_is_no_integer(seed):
    with pytest.raises(TypeError, match="seed must be an integer"):
        Workspace(seed=seed)


def test_is_a_pytree():
    ws = Workspace({"x": [1.0, 2.0], "names": ["a"], "n": np.array(3)}, seed=1)
    after = jax.jit(lambda ws: ws | {"y": ws["x"] * ws["n"]})(ws)
    assert after.fetch("y").tolist() == [3, 6] and after.fetch("names").tolist() == [b"a"]
    assert jax.grad(lambda ws: (ws["x"] ** 2).sum())(Workspace({"x": [3.0]})).fetch("x") == 6


def test_takes_any_byte_order_and_memory_layout():
    value = np.asfortranarray(np.arange(6).reshape(2, 3).astype(">f4"))
    assert Workspace({"x": value}).fetch("x").tolist() == value.tolist()


@pytest.mark.parametrize("value", [np.zeros(1, complex), {"a": 1}, None, [[1], [1, 2]]])
def test_refuses_what_is_no_blob(value):
    with pytest.raises(BlobError, match="'x'"):
        Workspace({"x": value})


def test_names_a_near_blob():
    with pytest.raises(KeyError, match="did you mean 'loss'"):
        Workspace({"loss": 1.0}).fetch("los")
