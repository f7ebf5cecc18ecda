import pytest

from c2jax.passes.unfuse import unfuse
from tests.nets import normal, op
from tests.passes.graphs import assert_same_values, graph_of, kinds

BLOBS = {"x": normal(1, 2, 3, 3), "w": normal(2, 2, 3, 3), "b": normal(2), "column": normal(2, 1, 1)}
WINDOW = {"kernel": 3, "pad": 1}


@pytest.mark.parametrize(
    ("fused", "parts"),
    [
        (op("ConvRelu", "x w b", "y", **WINDOW), "Conv Relu"),
        (op("Conv", "x w", "y", activation="Relu", **WINDOW), "Conv Relu"),
        (op("ConvFusion", "x w b x", "x", fusion_type=3, **WINDOW), "Conv Sum Relu"),
        (op("ConvFusion", "x w column", "y", fusion_type=2, broadcast=1, **WINDOW), "Conv Add"),
    ],
)
def test_a_fused_convolution_becomes_its_parts_at_the_same_site(fused, parts):
    graph = graph_of([fused])
    plain = unfuse(graph)
    assert (kinds(plain), {node.site for node in plain.nodes}) == (parts, {graph.nodes[0].site})
    assert_same_values(graph, plain, BLOBS)


def test_plain_and_malformed_convolutions_stay():
    ops = [op("Conv", "x w", "y", **WINDOW), op("ConvFusion", "x w b", "y", fusion_type=4, **WINDOW)]
    graph = graph_of([*ops, op("ConvFusion", "x w", "y", fusion_type=2, **WINDOW)])
    assert unfuse(graph).nodes == graph.nodes
