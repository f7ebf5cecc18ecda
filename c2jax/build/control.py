"""Loops and branches between nets, made of execution steps and their stop blobs.

A condition is a bool blob, or a net whose last external output is one. Such a net runs before each test.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from c2jax.build.blobs import BlobReference
from c2jax.build.errors import BuildError
from c2jax.build.execution.plans import ExecutionStep, as_list, scoped_execution_step
from c2jax.build.net import Net

__all__ = [
    "BoolNet",
    "CombineConditions",
    "Do",
    "DoParallel",
    "DoUntil",
    "DoWhile",
    "For",
    "GetConditionBlobFromNet",
    "If",
    "IfNot",
    "MergeConditionNets",
    "NotNet",
    "Switch",
    "SwitchNot",
    "Until",
    "While",
]


def GetConditionBlobFromNet(condition_net: Net) -> BlobReference:
    if not condition_net.external_outputs:
        raise BuildError(f"Net {condition_net.Name()!r} is a condition, so it needs AddExternalOutput(a bool blob).")
    return condition_net.external_outputs[-1]


def BoolNet(*blobs_with_bool_value: Any) -> Net:
    """A net that sets blobs, from pairs of a blob and a bool."""
    net = Net("bool_net")
    for blob, value in _spread(blobs_with_bool_value):
        net.AddExternalOutput(net.Const(bool(value), blob))
    return net


def NotNet(condition_blob_or_net: Any) -> tuple[Net, BlobReference]:
    """A net that negates a condition, and its result. It does not run a condition that is a net."""
    net = Net("not_net")
    net.AddExternalOutput(result := net.Not(_blob(condition_blob_or_net)))
    return net, result


def CombineConditions(name: str, condition_nets: Sequence[Net], relation: str) -> Net | None:
    """A net that joins the results of the conditions with the operator `relation`, such as "And"."""
    return _join(Net(name), condition_nets, relation) if condition_nets else None


def MergeConditionNets(name: str, condition_nets: Sequence[Net] | Net, relation: str) -> Net | None:
    """As `CombineConditions`, in a net that also computes the conditions."""
    nets = as_list(condition_nets)
    if len(nets) <= 1:
        return nets[0] if nets else None
    merged = merge(name, nets)
    del merged.Proto().external_output[:]
    return _join(merged, nets, relation)


def merge(name: str, nets: Sequence[Net]) -> Net:
    """One net with the operators and the attributes of all."""
    merged = Net(name)
    for net in nets:
        merged.AppendNet(net)
        inherit_attributes(merged, net)
    return merged


def inherit_attributes(heir: Net, net: Net) -> None:
    for key, values in net._attr_dict.items():
        heir._attr_dict[key].extend(values)


def Do(name: str, *nets_or_steps: Any) -> ExecutionStep:
    """Run them once, in order."""
    parts = _spread(nets_or_steps)
    return parts[0] if len(parts) == 1 and isinstance(parts[0], ExecutionStep) else _step(name, "Do", parts)


def DoParallel(name: str, *nets_or_steps: Any) -> ExecutionStep:
    """Run them once, side by side."""
    return _step(name, "DoParallel", [Do(name, part) for part in _spread(nets_or_steps)], concurrent_substeps=True)


def For(name: str, nets_or_steps: Any, iter_num: int) -> ExecutionStep:
    return _step(name, "For", nets_or_steps, num_iter=iter_num)


def While(name: str, condition_blob_or_net: Any, nets_or_steps: Any) -> ExecutionStep:
    return _test_first(name, "While", condition_blob_or_net, False, nets_or_steps)


def Until(name: str, condition_blob_or_net: Any, nets_or_steps: Any) -> ExecutionStep:
    return _test_first(name, "Until", condition_blob_or_net, True, nets_or_steps)


def DoWhile(name: str, condition_blob_or_net: Any, nets_or_steps: Any) -> ExecutionStep:
    return _test_last(name, "DoWhile", condition_blob_or_net, False, nets_or_steps)


def DoUntil(name: str, condition_blob_or_net: Any, nets_or_steps: Any) -> ExecutionStep:
    return _test_last(name, "DoUntil", condition_blob_or_net, True, nets_or_steps)


def Switch(name: str, *conditions: Any) -> ExecutionStep:
    """From pairs of a condition and what to run: run every one whose condition holds when its turn comes."""
    return _step(name, "Switch", [If(name, *pair) for pair in _spread(conditions)])


def SwitchNot(name: str, *conditions: Any) -> ExecutionStep:
    return _step(name, "SwitchNot", [IfNot(name, *pair) for pair in _spread(conditions)])


def If(
    name: str, condition_blob_or_net: Any, true_nets_or_steps: Any, false_nets_or_steps: Any = None
) -> ExecutionStep:
    return _branch(name, "If", condition_blob_or_net, True, true_nets_or_steps, false_nets_or_steps)


def IfNot(
    name: str, condition_blob_or_net: Any, true_nets_or_steps: Any, false_nets_or_steps: Any = None
) -> ExecutionStep:
    return _branch(name, "IfNot", condition_blob_or_net, False, true_nets_or_steps, false_nets_or_steps)


def _branch(name: str, kind: str, condition: Any, wanted: bool, first: Any, second: Any) -> ExecutionStep:
    """As in Caffe2, the blob is read again for the second branch, so a first that flips it sets off both."""
    step = _test_first(name, kind, condition, not wanted, first, only_once=True)
    if not second:
        return step
    return _step(name, kind, [step, _test_first(name, kind, _blob(condition), wanted, second, only_once=True)])


def _test_first(name: str, kind: str, condition: Any, stops_on: bool, body: Any, **options: Any) -> ExecutionStep:
    test, stop = _test(name, condition, stops_on)
    return _step(name, kind, [test, *as_list(body)], should_stop_blob=stop, **options)


def _test_last(name: str, kind: str, condition: Any, stops_on: bool, body: Any) -> ExecutionStep:
    test, stop = _test(name, condition, stops_on)
    loop = _step(name, kind, [*as_list(body), test], should_stop_blob=stop)
    return _step(name, kind, [BoolNet((stop, False)), loop])  # it is still true if the loop ran before


def _test(name: str, condition: Any, value: bool) -> tuple[ExecutionStep, BlobReference]:
    """A step that tells whether the condition equals `value`, and the new blob that it answers in."""
    net = Net(f"{name}/test")
    answer = (net.Copy if value else net.Not)(_blob(condition))
    return _step(name, "test", [condition, net] if isinstance(condition, Net) else net), answer


def _step(name: str, kind: str, parts: Any, **options: Any) -> ExecutionStep:
    return scoped_execution_step(f"{name}/{kind}", parts, **options)


def _blob(condition: Any) -> BlobReference:
    return GetConditionBlobFromNet(condition) if isinstance(condition, Net) else BlobReference(condition)


def _join(net: Net, conditions: Sequence[Net], relation: str) -> Net:
    first, *others = map(_blob, conditions)
    net.AddExternalOutput(reduce(lambda a, b: getattr(net, relation)([a, b]), others, net.Copy(first)))
    return net


def _spread(arguments: Sequence[Any]) -> list[Any]:
    """Several arguments, or one list of them."""
    return arguments[0] if len(arguments) == 1 and isinstance(arguments[0], list) else list(arguments)
