"""Trees of words, for the hierarchical softmax operators."""

from collections.abc import Iterable

from c2jax.proto.hsm_pb2 import HierarchyProto, NodeProto, PathNodeProto, TreeProto


def create_node_with_words(words: Iterable[int], name: str = "node") -> NodeProto:
    """A node whose branches are words."""
    return NodeProto(word_ids=words, name=name)


def create_node_with_nodes(nodes: Iterable[NodeProto], name: str = "node") -> NodeProto:
    """A node whose branches are copies of other nodes."""
    return NodeProto(children=nodes, name=name)


def create_hierarchy(tree_proto: TreeProto) -> HierarchyProto:
    """Each word's path, for HSoftmax. This also sets the tree's offsets, which HSoftmaxSearch needs."""
    hierarchy = HierarchyProto(size=0)

    def visit(node: NodeProto, above: list[PathNodeProto]) -> None:
        branches: list[NodeProto | int] = [*node.children, *node.word_ids]
        node.offset = hierarchy.size
        hierarchy.size += len(branches)
        for target, branch in enumerate(branches):
            path = [*above, PathNodeProto(index=node.offset, length=len(branches), target=target)]
            if isinstance(branch, NodeProto):
                visit(branch, path)
            else:
                hierarchy.paths.add(word_id=branch, path_nodes=path)

    visit(tree_proto.root_node, [])
    return hierarchy
