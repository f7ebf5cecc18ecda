import pytest

from c2jax.ir.shapes import abstract
from c2jax.kernels.target import Target
from c2jax.passes import chunks
from c2jax.passes.pipeline import specialize
from tests.nets import normal, op
from tests.passes.graphs import assert_same_values, graph_of, kinds, variables

WEIGHTS = {"w": normal(4, 2, 3, 3), "b": normal(4), "each": normal(6, 1, 1, 1), "list": normal(6)}
BLOBS = {"x": normal(6, 2, 5, 5)}
TYPES = abstract(variables(WEIGHTS | BLOBS))
CONV, RELU, IMAGE = op("Conv", "x w b", "conv", kernel=3), op("Relu", "conv", "y"), 4 * 3 * 3 * 4


@pytest.fixture
def small_cache(monkeypatch):
    monkeypatch.setattr(chunks, "_LARGE", IMAGE)
    monkeypatch.setattr(chunks, "_CACHE", 2 * IMAGE)


@pytest.mark.parametrize(
    ("last", "looped"),
    [
        (RELU, "Conv Relu"),
        (op("MaxPool", "conv", "y", kernel=2), "Conv"),
        (op("Mul", "conv each", "y"), "Conv"),
        (op("Add", "conv list", "y", broadcast=1, axis=0), "Conv"),
        (op("Softmax", "conv", "y", axis=0), "Conv"),
    ],
)
def test_only_large_layers_that_keep_images_apart_see_a_few_at_a_time(small_cache, last, looped):
    graph = graph_of([CONV, last], "y", WEIGHTS)
    loop, *_ = (result := chunks.in_chunks(graph, TYPES)).nodes
    assert (kinds(loop.subgraphs["body"]), loop.arguments["chunk"]) == (looped, 2)
    assert_same_values(graph, result, BLOBS)


def test_a_batch_that_fits_the_cache_stays_whole():
    graph = graph_of([CONV, RELU], "y", WEIGHTS)
    after = chunks.in_chunks(graph, TYPES)
    assert after.nodes == graph.nodes
    assert "its images fit the cache" in after.notes[0]


def test_a_batch_stays_whole_where_most_results_are_outputs(small_cache):
    graph = graph_of([CONV, RELU], "conv y", WEIGHTS)
    after = chunks.in_chunks(graph, TYPES)
    assert after.nodes == graph.nodes
    assert "most results are outputs" in after.notes[0]


def test_only_a_tuned_net_on_a_cpu_gets_the_pass(small_cache):
    graph = graph_of([CONV, RELU], "y", WEIGHTS)
    targets = Target(platform="cpu"), Target(platform="cpu", tune=False), Target(platform="gpu")
    assert [kinds(specialize(graph, TYPES, (), (), each)) for each in targets] == ["Chunks", "Conv Relu", "Conv Relu"]
