"""`NetBuilder`: a `with` block that collects nets and nested blocks, to be run as one execution step."""

from __future__ import annotations

from collections.abc import Iterable
from contextvars import Token
from typing import Any, Self

from c2jax.build.blobs import BlobReference
from c2jax.build.context import Managed
from c2jax.build.control import merge
from c2jax.build.errors import BuildError
from c2jax.build.execution.plans import ExecutionStep, execution_step
from c2jax.build.net import Net
from c2jax.build.scopes import SEPARATOR, net_prefix


class NetBuilder(Managed):
    """Inside it, `ops.Relu(x)` adds to its current net, and `ops.loop`, `ops.If` and so on open nested blocks.

    With `_use_control_ops`, the result is a single net, whose branches and loops are operators.
    `initial_scope` lists blobs from elsewhere that such operators may write.
    """

    _only_once = False  # a step with a stop blob otherwise repeats until it is stopped

    def __init__(
        self,
        name: str | None = None,
        initial_scope: Iterable[Any] | None = None,
        _stop_blob_required: bool = False,
        _stop_blob: BlobReference | None = None,
        _fullname: str | None = None,
        _use_control_ops: bool = False,
    ) -> None:
        self._parent: NetBuilder | None = NetBuilder.current(required=False)
        self.name = _fullname or SEPARATOR.join(filter(None, [self._parent and self._parent.name, name]))
        self._use_control_ops: bool = _use_control_ops or bool(self._parent and self._parent._use_control_ops)
        self._stop_blob, self._stop_blob_required = _stop_blob, _stop_blob_required
        self._scope = set(map(str, initial_scope or ()))
        self._children: list[Any] = []
        self._net: Net | None = None
        self._frozen = False
        self._tokens: list[Token[str]] = []
        self._last_if: Any = None  # for an Else to complete

    def __str__(self) -> str:
        return self.name or "Un-named NetBuilder"

    def __enter__(self) -> Self:
        self._begin()
        self._tokens.append(net_prefix.set(self.name))
        return super().__enter__()

    def __exit__(self, *exception: Any) -> None:
        try:
            if exception[0] is None:
                self._end()
        finally:
            net_prefix.reset(self._tokens.pop())
            super().__exit__(*exception)
        if exception[0] is None:
            self.freeze()
            self._deliver()

    def _begin(self) -> None:
        """A hook for subclasses, called before the block opens. Operators still go to the parent."""

    def _end(self) -> None:
        """A hook for subclasses, called before the block closes. Operators still go to the block."""
        if self._stop_blob_required and self._stop_blob is None:
            raise BuildError("This loop would never end. Give it a number of iterations, or call ops.stop_if in it.")
        if self._use_control_ops and len(self._children) > 1:
            self._children = [self.merge_nets(self._children, self._parent._visible() if self._parent else ())]

    def _deliver(self) -> None:
        """A hook for subclasses, called after the block has closed, to add it to its parent."""

    def add(self, child: Any) -> Any:
        """Append a net, a step or a builder. A net becomes the current one."""
        if self._frozen:
            raise BuildError(f"{self} is finished, so nothing can be added to it.")
        if self._use_control_ops and not isinstance(child, Net):
            raise BuildError("Only nets fit inside an If or While operator. Use ops.IfNet and ops.WhileNet here.")
        self._children.append(child)
        self._net = child if isinstance(child, Net) else None
        return child

    def current_net(self, name: str | None = None) -> Net:
        """The net that operators go to. A name starts a new one."""
        if self._net is None or name is not None:
            return self.add(Net(name or ("" if net_prefix.get() else "net")))
        return self._net

    def stop_blob(self) -> BlobReference:
        """The blob that ends this block. Its first net clears it, since the block may run again."""
        if self._use_control_ops:
            raise BuildError("An If or While operator cannot be left early. Put the test in its condition.")
        if self._stop_blob is None:
            if self.current_net() is not self._children[0]:
                self._children.insert(0, Net("stop_blob_init"))
            first = self._children[0]
            self._stop_blob = first.Const(False, BlobReference(first.NextName("stop_blob")))
        return self._stop_blob

    def stop_if(self, blob: Any) -> None:
        """Leave this block here if the blob is true."""
        stop = self.stop_blob()
        self.current_net().Or([stop, blob], stop)
        self._net = None  # a step looks at its stop blob between nets

    def freeze(self) -> None:
        self._frozen, self._net = True, None

    def get(self) -> list[Any]:
        """The nets, steps and builders, in order."""
        self.freeze()
        return self._children

    def as_step(self, name: str | None = None) -> ExecutionStep:
        stop = self._stop_blob
        once = True if self._only_once and stop is not None else None
        return execution_step(name or self.name, self.get(), should_stop_blob=stop, only_once=once)

    @staticmethod
    def merge_nets(nets_or_builders: Iterable[Any], outer_blob_names: Iterable[Any]) -> Net | None:
        """One net for all of them. Its external outputs are the outer blobs that it writes."""
        nets = [net for each in nets_or_builders for net in (each.get() if isinstance(each, NetBuilder) else [each])]
        if not nets:
            return None
        merged, outer = merge("merged", nets), set(map(str, outer_blob_names))
        proto = merged.Proto()
        proto.external_output[:] = dict.fromkeys(name for op in proto.op for name in op.output if name in outer)
        return merged

    def _used(self) -> set[str]:
        nets = [net for c in self._children for net in (c.Nets() if isinstance(c, ExecutionStep) else [c])]
        return self._scope.union(*(c._used() if isinstance(c, NetBuilder) else c.UsedBlobNames() for c in nets))

    def _visible(self) -> set[str]:
        """The blobs that a block opened here can write to the outside."""
        return self._used() | (self._parent._visible() if self._parent else set())
