"""Checks that an operator or a net gives the same answers under several device options."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from c2jax.ir.netdefs import net_of
from c2jax.proto import DeviceOption, NetDef, OperatorDef
from c2jax.runtime.run import run
from c2jax.testing.running import assert_close, feed, on_device
from c2jax.workspace import Workspace


class DeviceChecker:
    """Each check prints what differs from the run under the first option, and returns whether nothing does."""

    def __init__(self, threshold: float, device_options: Sequence[DeviceOption]) -> None:
        self._threshold, self._device_options = threshold, device_options

    def CheckSimple(
        self, op: OperatorDef, inputs: Sequence[Any], outputs_to_check: Sequence[int], input_device_options: Any = None
    ) -> bool:
        return self._agree(NetDef(op=[op]), feed(op.input, inputs), [op.output[i] for i in outputs_to_check])

    def CheckNet(
        self,
        net: Any,
        inputs: Mapping[Any, Any] | None = None,
        blobs_to_check: Sequence[Any] | None = None,
        ignore: Collection[Any] | None = None,
    ) -> bool:
        """Compare `blobs_to_check`, or else all that the net writes, except those in `ignore`."""
        net, ignored = net_of(net), set(map(str, ignore or ()))
        names = [name for op in net.op for name in op.output] if blobs_to_check is None else map(str, blobs_to_check)
        return self._agree(net, Workspace(inputs or {}), [name for name in names if name not in ignored])

    def _agree(self, net: NetDef, ws: Workspace, names: Sequence[str]) -> bool:
        first, *others = (
            run(NetDef(name=net.name, op=[on_device(op, option).op[0] for op in net.op]), ws)
            for option in self._device_options
        )
        agree = True
        for number, other in enumerate(others, 1):
            for name in dict.fromkeys(names):
                what = f"Blob {name!r} differs between device options 0 and {number}."
                try:
                    assert_close(other.fetch(name), first.fetch(name), self._threshold, self._threshold, what)
                except AssertionError as difference:
                    print(difference)
                    agree = False
        return agree
