"""The cache of linked nets, and of the programs made from each."""

import hashlib
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from cachetools import LRUCache

from c2jax.caches import KB, MB, Cache
from c2jax.errors import OperatorError
from c2jax.proto import NetDef
from c2jax.runtime import tape
from c2jax.runtime.graph import Graph, link, net_of
from c2jax.runtime.node import Node, needed
from c2jax.runtime.pieces import Piece, cut
from c2jax.runtime.program import Program

_NODE = 4 * KB
_ENTRY = 60 * KB  # for the programs that are made from a net


class NeedsEarlierRunError(OperatorError):
    """An operator looks back to one that is not in its net, nor in the earlier runs that were offered."""


@dataclass(eq=False)
class Linked:
    """A linked net, and the programs made from it so far."""

    name: bytes  # a digest of the net
    operators: bytes  # a digest of the net without its name
    size: int  # bytes of memory, roughly
    graph: Graph
    replay: Sequence[Node] = ()  # what must run again of earlier nets
    pieces: Sequence[Piece] = ()  # if some operator takes the whole workspace
    programs: LRUCache[Hashable, Program] = field(default_factory=lambda: LRUCache(32))

    def program(self, key: Hashable, make: Callable[[], Program]) -> Program:
        with _lock:
            return self.programs.get(key) or self.programs.setdefault(key, make())


_cache: Cache[Linked | Literal[False]] = Cache(64 * MB, least=4)  # False for a net that needs earlier runs
_lock = threading.RLock()


def forget_links() -> None:
    """After the table of operators has changed."""
    with _lock:
        _cache.clear()


def link_once(net: NetDef, tapes: Mapping[bytes, tape.Tape], span: range | None = None) -> Linked:
    """NetDefs are mutable, so the cache goes by content."""
    net = net_of(net)
    data = net.SerializeToString()
    name = hashlib.sha256(data).digest() + (b"%d" % span.start if span else b"")

    def linked_to(tapes: Mapping[bytes, tape.Tape]) -> Linked:
        earlier = tape.earlier_nodes(tapes)
        graph = link(net, earlier, span)
        replay = needed(earlier, graph.inputs, tape.recorded(tapes))
        unnamed = data.removeprefix(NetDef(name=net.name).SerializeToString())
        operators = hashlib.sha256(unnamed).digest() + name[32:]
        size = 2 * len(data) + _NODE * (1 + len(graph.nodes) + len(replay))
        return Linked(name, operators, size, graph, replay, () if span else cut(net))

    with _lock:
        if (linked := _cache.get(name)) is None:
            try:
                linked = linked_to({})
            except NeedsEarlierRunError:
                linked = False
            _cache.put(name, linked, _ENTRY + (linked.size if linked else 0))
        if linked:
            return linked
        key = (name, *((run, tuple(kept.values)) for run, kept in tapes.items()))
        if not (linked := _cache.get(key)):
            linked = linked_to(tapes)
            # Its nodes refer to those of the forward nets, and so keep them alive.
            _cache.put(key, linked, _ENTRY + linked.size + sum(kept.size for kept in tapes.values()))
        return linked
