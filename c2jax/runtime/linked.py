"""The cache of linked nets, and of the programs made from each."""

import hashlib
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field

from cachetools import LRUCache

from c2jax.errors import OperatorError
from c2jax.proto import NetDef
from c2jax.runtime import tape
from c2jax.runtime.graph import Graph, link, net_of
from c2jax.runtime.node import Node, needed
from c2jax.runtime.pieces import Piece, cut
from c2jax.runtime.program import Program


class NeedsEarlierRunError(OperatorError):
    """An operator looks back to one that is not in its net, nor in the earlier runs that were offered."""


@dataclass(eq=False)
class Linked:
    """A linked net, and the programs made from it so far."""

    name: bytes  # a digest of the net
    size: int
    graph: Graph
    replay: Sequence[Node] = ()  # what must run again of earlier nets
    pieces: Sequence[Piece] = ()  # if some operator takes the whole workspace
    programs: LRUCache[Hashable, Program] = field(default_factory=lambda: LRUCache(32))

    def program(self, key: Hashable, make: Callable[[], Program]) -> Program:
        with _lock:
            return self.programs.get(key) or self.programs.setdefault(key, make())


def _weight(linked: Linked | None) -> int:
    """A net that holds weights counts for more, so that the cache pins at most about 256 MB."""
    return min(1 + linked.size // 2**18, 512) if linked else 1


_cache: LRUCache[Hashable, Linked | None] = LRUCache(1024, _weight)  # None for a net that needs earlier runs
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
    with _lock:
        if name not in _cache:
            try:
                _cache[name] = Linked(name, len(data), link(net, span=span), pieces=() if span else cut(net))
            except NeedsEarlierRunError:
                _cache[name] = None
        if linked := _cache[name]:
            return linked
        key = (name, *((run, tuple(kept.values)) for run, kept in tapes.items()))
        if not (linked := _cache.get(key)):
            earlier = tape.earlier_nodes(tapes)
            graph = link(net, earlier, span)
            replay = needed(earlier, graph.inputs, tape.recorded(tapes))
            linked = _cache[key] = Linked(name, len(data), graph, replay, () if span else cut(net))
        return linked
