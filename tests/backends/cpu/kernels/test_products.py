import jax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from c2jax.backends.cpu.choose import choose_kernels
from c2jax.backends.cpu.kernels import products
from c2jax.ir.interpret import interpret
from c2jax.kernels.target import Target, targeting
from tests.backends.cpu.kernels.compare import assert_like_plain, builds, needs_kernels, noise, spoiled
from tests.nets import op
from tests.passes.graphs import graph_of, variables

pytestmark = needs_kernels

sizes = st.sampled_from([1, 2, 3, 5, 13, 17, 32, 50, 129, 300, 530])


def matrix(seed, rows, columns, transposed, batch=()):
    return noise(seed, *batch, *((columns, rows) if transposed else (rows, columns)))


@settings(max_examples=12)
@given(sizes, sizes, sizes, st.booleans(), st.booleans())
def test_mat_mul(rows, depth, columns, trans_a, trans_b):
    blobs = {"a": matrix(0, rows, depth, trans_a), "b": matrix(1, depth, columns, trans_b)}
    assert_like_plain([op("MatMul", "a b", "y", trans_a=trans_a, trans_b=trans_b)], blobs, launches="", varied="a b")


@pytest.mark.parametrize(
    ("op_type", "rows", "kernel"),
    [
        ("FC", (0,), ""),
        ("FC", (1,), "dot_products"),
        ("FC", (7, 9), "product"),
        ("FCTransposed", (3,), "weighted_rows"),
    ],
)
def test_fc_with_values_that_are_not_finite(op_type, rows, kernel):
    blobs = {"x": noise(0, *rows, 3, 91), "w": spoiled(matrix(1, 273, 37, op_type == "FC"), 2), "b": noise(3, 37)}
    assert_like_plain([op(op_type, "x w b", "y", axis=len(rows))], blobs, launches=kernel, varied="x w b")


@settings(max_examples=6)
@given(
    st.sampled_from([((5,), (5,)), ((2, 3), (2, 3)), ((3,), ()), ((2, 1), (3,))]),
    st.lists(st.sampled_from([1, 3, 12, 70]), min_size=3, max_size=3),
    st.booleans(),
    st.booleans(),
)
def test_batch_mat_mul(batches, size, trans_a, trans_b):
    blobs = {"a": matrix(0, *size[:2], trans_a, batches[0]), "b": matrix(1, *size[1:], trans_b, batches[1])}
    product = op("BatchMatMul", "a b", "y", trans_a=trans_a, trans_b=trans_b, broadcast=True)
    assert_like_plain([product], blobs, launches="", varied="a b")


def test_mat_mul_takes_the_shape_of_a_third_input():
    blobs = {"a": noise(0, 2, 3, 4), "b": noise(1, 4, 5), "like": noise(2, 3, 10)}
    assert_like_plain([op("MatMul", "a b like", "y", axis_a=2)], blobs, launches="product", varied="a b")


@pytest.mark.parametrize("has_instructions", [False, True])
def test_bfloat16_goes_to_onednn_only_where_the_processor_has_it(monkeypatch, has_instructions):
    build, given = builds()[0], variables({"a": noise(0, 20, 9), "b": noise(1, 9, 9)})
    graph = choose_kernels(graph_of([op("MatMul", "a b", "y")], "y"), build)
    monkeypatch.setattr(build, "can_run", lambda _: has_instructions)
    monkeypatch.setattr(products, "has_onednn", lambda: True)
    with targeting(Target(precision="bfloat16", platform="cpu")):
        text = jax.jit(lambda given: interpret(graph.nodes, given)).lower(given).as_text()
    assert ("bf16" in text) == has_instructions
