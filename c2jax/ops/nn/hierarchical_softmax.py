"""Hierarchical softmax. Each inner node of a tree owns a run of the weights' rows, one for each branch."""

import functools
import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from google.protobuf.message import DecodeError
from jax import Array

from c2jax.caches import MB, Cache, bytes_in
from c2jax.errors import OperatorError
from c2jax.kernels.clamp import LEAST_LOG, at_least
from c2jax.kernels.gather import pick
from c2jax.kernels.segments import take
from c2jax.ops.checks import require, require_in_range, require_not_negative
from c2jax.ops.math.linear import fc
from c2jax.ops.registry import operator
from c2jax.ops.sizes import OBJECT_BYTES, require_room
from c2jax.ops.tensors import Concrete, Float, Int, Weight, as_examples
from c2jax.proto.hsm_pb2 import HierarchyProto, NodeProto, TreeProto

__all__ = ["hsoftmax", "hsoftmax_search", "huffman_tree_hierarchy"]


def _parsed(kind: Any, serialized: bytes) -> Any:
    try:
        return kind.FromString(serialized)
    except DecodeError:
        raise OperatorError(f"its argument is no serialized {kind.__name__}") from None


def _rows(x: Array, w: Array, b: Array, needed: int) -> Array:
    """The examples as a matrix, once the weights are known to suit them and to have the `needed` rows."""
    x = as_examples(x)
    require(w.ndim == 2 and w.shape[1] == x.shape[1], "its weights must be a matrix with rows of {}", x.shape[1])
    require(b.shape == w.shape[:1], "its bias must be a vector of {}, one for each row of weights", len(w))
    require(len(w) >= needed, "its tree needs {} rows of weights, but it has {}", needed, len(w))
    return x


_tables: Cache[tuple[dict[int, int], np.ndarray]] = Cache(32 * MB, least=2)


def _paths(hierarchy: bytes) -> tuple[dict[int, int], np.ndarray]:
    """Each word's row in a table [word, level, (first row, branches, branch taken)], padded with zeros."""
    if found := _tables.get(hierarchy):
        return found
    paths = _parsed(HierarchyProto, hierarchy).paths
    shape = (len(paths), max((len(path.path_nodes) for path in paths), default=0), 3)
    require_room(*shape)
    table = np.zeros(shape, np.int32)
    for row, path in zip(table, paths, strict=True):
        for level, node in enumerate(path.path_nodes):
            require(node.index >= 0 and 0 <= node.target < node.length, "the path of word {} is broken", path.word_id)
            row[level] = node.index, node.length, node.target
    found = {path.word_id: i for i, path in enumerate(paths)}, table
    return _tables.put(hierarchy, found, bytes_in((hierarchy, found)))


@functools.partial(jax.jit, static_argnames="through")
def _along_paths(
    x: Array, w: Array, b: Array, rows: Array, real: Array, taken: Array, through: bool
) -> tuple[Array, Array]:
    """Each example's loss, and the logits and softmax of each node on its path.

    `rows`, `real` and `taken` are [example, level, branch]: a row of `w`, whether it exists, and whether it is taken.
    """
    logits = (take(w, rows) * x[:, None, None]).sum(-1) + take(b, rows)
    log_p = jax.nn.log_softmax(jnp.where(real, logits, jnp.finfo(logits.dtype).min / 2))
    losses = -jnp.where(taken, at_least(log_p, LEAST_LOG, through), 0).sum((1, 2))
    return losses, jnp.concatenate([logits, jnp.exp(log_p)], -1)


@operator("HSoftmax", host=True)
def hsoftmax(
    x: Float, w: Weight, b: Weight, labels: Int, *, hierarchy: bytes, caffe2_gradient: bool = False
) -> tuple[Array, Array]:
    """-log of each label's probability along its path; also the logits and softmax of each node passed."""
    places, table = _paths(hierarchy)
    x, words = _rows(x, w, b, table[..., :2].sum(-1).max(initial=0)), np.ravel(labels).tolist()
    require(len(words) == len(x), "it needs {} labels, one for each example", len(x))
    require(places.keys() >= set(words), "label {} is not in its hierarchy", min(set(words) - places.keys(), default=0))
    require_room(len(x), table.shape[1], table[..., 1].max(initial=1), x.shape[1])
    first, length, target = np.split(table[[places[word] for word in words]], 3, -1)
    branch = np.arange(table[..., 1].max(initial=1), dtype=np.int32)
    real = branch < length
    losses, steps = _along_paths(x, w, b, first + branch, real, real & (branch == target), caffe2_gradient)
    steps = jax.lax.stop_gradient(steps) if caffe2_gradient else steps
    return losses, pick([steps.ravel()], np.flatnonzero(np.concatenate([real, real], -1)))


def _nodes(node: NodeProto) -> Iterator[NodeProto]:
    yield node
    for child in node.children:
        yield from _nodes(child)


def _end(node: NodeProto) -> int:
    """The row of the weights after this node's last."""
    return node.offset + len(node.children) + len(node.word_ids)


def _search(node: NodeProto, logits: np.ndarray, cost: float, beam: float) -> Iterator[tuple[float, bytes]]:
    own = logits[node.offset : _end(node)]
    steps = -np.maximum(own - np.logaddexp.reduce(own, initial=-np.inf), LEAST_LOG)
    for step, branch in zip(steps, [*node.children, *node.word_ids], strict=True):
        if step < beam and isinstance(branch, NodeProto):
            yield cost + step, branch.name.encode()
            yield from _search(branch, logits, cost + step, beam)
        elif step < beam:
            yield cost + step, str(branch).encode()


@operator("HSoftmaxSearch", host=True, differentiable=False)
def hsoftmax_search(
    x: Float, w: Weight, b: Weight, *, tree: bytes, beam: float = 0.01, topN: int = 5
) -> tuple[Concrete, Concrete]:
    """The names and costs, -log(p), of the likeliest nodes and words. A step must cost less than `beam`."""
    root = _parsed(TreeProto, tree).root_node
    require_not_negative(topN=topN)
    placed = all(node.HasField("offset") and node.offset >= 0 for node in _nodes(root))
    require(placed, "each node of its tree needs an offset; call hsm_util.create_hierarchy on the tree first")
    require_room(len(as_examples(x)), max(topN, *b.shape, 0), itemsize=12)
    logits = np.asarray(fc(_rows(x, w, b, max(map(_end, _nodes(root)))), w, b))
    names, costs = np.full((len(logits), topN), b"", object), np.zeros((len(logits), topN), logits.dtype)
    for i, row in enumerate(logits):
        for j, (cost, name) in enumerate(heapq.nsmallest(topN, _search(root, row, 0, beam))):
            costs[i, j], names[i, j] = cost, name
    return names, costs


@dataclass(frozen=True)
class _Subtree:
    count: int
    word: int = 0
    halves: tuple["_Subtree", ...] = ()

    def __lt__(self, other: "_Subtree") -> bool:
        """Compare by count alone, so that the heap settles ties as Caffe2's does."""
        return self.count < other.count


def _write(subtree: _Subtree, node: NodeProto, offset: int) -> int:
    """Fill in `node`, and give the last offset used. Caffe2 leaves gaps between offsets, and so does this."""
    node.offset = offset
    for side, half in enumerate(subtree.halves):
        if half.halves:
            offset = _write(half, node.children.add(), offset + 2 - side)
        else:
            node.word_ids.append(half.word)
            offset += 1
    return offset


@operator("HuffmanTreeHierarchy", host=True, differentiable=False)
def huffman_tree_hierarchy(labels: Int, *, num_classes: int) -> Concrete:
    """A serialized TreeProto in which frequent labels have short paths, as a vector of one string."""
    require(labels.ndim == 1 and num_classes > 0, "it needs a vector of labels, and a positive num_classes")
    require_in_range(labels, num_classes, "label")
    require_room(num_classes, itemsize=OBJECT_BYTES)
    heap: list[_Subtree] = []
    for word, count in enumerate(np.bincount(labels, minlength=num_classes).tolist()):
        heapq.heappush(heap, _Subtree(count, word))
    while len(heap) > 1:
        left, right = heapq.heappop(heap), heapq.heappop(heap)
        heapq.heappush(heap, _Subtree(left.count + right.count, halves=(left, right)))
    tree = TreeProto()
    _write(heap[0], tree.root_node, 0)
    return np.array([tree.SerializeToString()], object)
