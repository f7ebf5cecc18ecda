import numpy as np
import pytest

from c2jax.passes.affine import fold_affine
from tests.nets import normal, op
from tests.passes.graphs import assert_same_values, graph_of, kinds

# Equal sides, so that a mistaken axis gives a wrong answer and not an error.
WEIGHTS = {"w": normal(3, 3, 3, 3), "a": normal(3), "b": normal(3, seed=1), "var": abs(normal(3, seed=2)) + 0.5}
BLOBS = {"x": normal(3, 3, 3, 3, seed=1)}
CONV, NORM = op("Conv", "x w", "c", kernel=3, pad=1), op("SpatialBN", "c a b a var", "y", is_test=1)


@pytest.mark.parametrize(("order", "axis"), [("NCHW", 1), ("NHWC", 3)])
def test_a_chain_of_scales_and_shifts_joins_the_convolution(order, axis):
    ops = [
        op("Conv", "x w b", "y", kernel=3, pad=1, order=order),
        op("SpatialBN", "y a b a var", "y", is_test=1, order=order),
        op("AffineChannel", "y a b", "y", order=order),
        op("Mul", "y a", "y", broadcast=1, axis=axis),
        op("Add", "y b", "y", broadcast=1, axis=axis),
        op("Add", "y b", "y", broadcast=1, axis=2),
    ]
    graph = graph_of(ops, "y", WEIGHTS)
    folded = fold_affine(graph)
    assert (kinds(folded), folded.notes) == ("Conv Add", ())
    assert_same_values(graph, folded, BLOBS)


def test_a_shared_filter_keeps_its_value():
    graph = graph_of([CONV, NORM, op("Conv", "y w", "z", kernel=3)], "z w", WEIGHTS)
    folded = fold_affine(graph)
    assert kinds(folded) == "Conv Conv"
    assert_same_values(graph, folded, BLOBS)


@pytest.mark.parametrize(
    ("after", "outputs", "weights", "reason"),
    [
        ([NORM], "c y", WEIGHTS, "read its input"),
        ([NORM, op("Sum", "c y", "y")], "y", WEIGHTS, "read its input"),
        ([NORM], "y", {}, "not constants"),
        ([NORM], "y", {name: x.astype(np.float16) for name, x in WEIGHTS.items()}, "half precision"),
        ([NORM], "y", WEIGHTS | {"var": -WEIGHTS["var"]}, "not positive"),
        ([NORM], "y", WEIGHTS | {"a": np.float32([1, np.inf, 1])}, "not finite"),
        ([op("SpatialBN", "c a b a var", "y", is_test=0)], "y", WEIGHTS, "training mode"),
        ([op("AffineChannel", "c a b", "y", order="NHWC")], "y", WEIGHTS, "by channel"),
    ],
)
def test_a_note_says_why_nothing_is_folded(after, outputs, weights, reason):
    graph = graph_of([CONV, *after], outputs, weights)
    result = fold_affine(graph)
    (note,) = result.notes
    assert result.nodes == graph.nodes and note.startswith(f"{after[0].type} is not folded") and reason in note
