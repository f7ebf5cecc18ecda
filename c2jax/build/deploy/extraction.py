"""Cuts the part that predicts out of a model's net."""

from collections.abc import Iterable, Mapping
from itertools import takewhile
from typing import Any

from c2jax.build.core.rewrite import rename_operator
from c2jax.build.errors import ModelError
from c2jax.build.net import Net
from c2jax.errors import listing
from c2jax.ir.netdefs import all_operators, is_backward
from c2jax.proto.caffe2_pb2 import DeviceOption, NetDef

__all__ = ["ExtractPredictorNet"]


def ExtractPredictorNet(
    net_proto: NetDef,
    input_blobs: Iterable[Any],
    output_blobs: Iterable[Any],
    device: DeviceOption | None = None,
    renames: Mapping[Any, Any] | None = None,
    disabled_inputs: Iterable[Any] | None = None,
) -> tuple[Net, list[str]]:
    """The forward operators from `input_blobs` to `output_blobs`, and the names of the parameters that they read.

    Operators that depend on `disabled_inputs`, or on what was computed before the inputs (labels, say), are left out.
    """
    inputs, outputs = [str(blob) for blob in input_blobs], [str(blob) for blob in output_blobs]
    new_names = {str(old): str(new) for old, new in (renames or {}).items()}

    def renamed(names: Iterable[str]) -> list[str]:
        return [new_names.get(name, name) for name in names]

    forward = list(takewhile(lambda op: not is_backward(op), net_proto.op))
    readers = [i for i, op in enumerate(forward) if set(op.input) & set(inputs)]
    writers = [i for i, op in enumerate(forward) if set(op.output) & set(outputs)]
    if not readers:
        raise ModelError(f"no operator of net {net_proto.name!r} reads {listing(inputs)}")

    given = {*inputs, *net_proto.external_input} - {str(blob) for blob in disabled_inputs or ()}
    computed: set[str] = set()
    parameters: dict[str, None] = {}
    net = NetDef(name=f"{net_proto.name}_predict")
    for op in forward[readers[0] : max(writers, default=0) + 1]:
        if not all(name in given or name in computed for name in op.input):
            continue
        if any(arg.name == "is_test" and arg.i == 0 for arg in op.arg):
            raise ModelError(
                f"{op.type} writing {op.output[0]!r} has is_test=0; extract from a model built for testing"
            )
        parameters |= {name: None for name in op.input if name not in computed and name not in inputs}
        computed.update(op.output)
        net.op.append(op)
        rename_operator(net.op[-1], lambda name: new_names.get(name, name))
        for arg in list(net.op[-1].arg):
            if arg.name == "backward_step_net":
                net.op[-1].arg.remove(arg)
    if device is not None:
        for op in all_operators(net):
            op.device_option.CopyFrom(device)
    if lost := [name for name in outputs if name not in computed and name not in inputs]:
        raise ModelError(f"{listing(lost)} cannot be computed from {listing(inputs)} in net {net_proto.name!r}")
    net.external_input.extend(renamed([*inputs, *parameters]))
    net.external_output.extend(renamed(outputs))
    return Net(net), renamed(parameters)
