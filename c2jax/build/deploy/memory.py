"""Caffe2 saves memory by giving one name to blobs whose lives do not overlap.

XLA does that with buffers, whatever their names. So the optimizers here return a copy of the net as it is, in which
every blob can still be fetched. The functions that measure, rename and compare nets do their work.
"""

import enum
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from c2jax.build.core import rewrite
from c2jax.ir.netdefs import net_of
from c2jax.proto import DeviceOption, NetDef, OperatorDef
from c2jax.values import DTYPES

__all__ = [
    "AssignmentAlgorithm",
    "LiveRange",
    "Optimization",
    "Statistics",
    "apply_assignments",
    "compute_blob_assignments",
    "compute_ranges",
    "estimate_memory_usage",
    "get_memory_usage",
    "get_updated_ranges",
    "optimize_inference_fast",
    "optimize_inference_for_dag",
    "optimize_interference",
    "release_blobs_when_used",
    "share_grad_blobs",
    "topological_sort_traversal",
    "topological_sort_traversal_longest_path",
    "verify_graph_equality",
    "verify_inplace_blobs",
]


class LiveRange(NamedTuple):
    """The operator that first writes a blob, the one that last reads it, and its bytes. Each may be None."""

    defined: Any
    used: Any
    size: Any


Assignments = Sequence[Sequence[tuple[str, LiveRange]]]
"""For each buffer, the blobs that share it."""


class Optimization(NamedTuple):
    net: NetDef
    assignments: Assignments
    blob_assignments: dict[str, str]


class Statistics(NamedTuple):
    baseline_nbytes: int
    optimized_nbytes: int


class AssignmentAlgorithm(enum.Enum):
    GREEDY = 0
    DYNAMIC_PROGRAMMING = 1


def share_grad_blobs(
    net: Any,
    losses: Any,
    param_grads: Any,
    namescope: str,
    dont_share_blobs: Any = None,
    share_activations: bool = False,
    blob_shapes: Any = None,
) -> NetDef:
    return deepcopy(net_of(net))


def optimize_inference_for_dag(net: Any, input_blobs: Any, namescope: str = "") -> NetDef:
    return deepcopy(net_of(net))


def optimize_inference_fast(net: Any, static_blobs: Any) -> NetDef:
    return deepcopy(net_of(net))


def release_blobs_when_used(netproto: Any, dont_free_blobs: Any, selector_fun: Any = None) -> NetDef:
    return deepcopy(net_of(netproto))


def optimize_interference(
    net: Any,
    static_blobs: Any,
    ordering_function: Callable[..., Any] | None = None,
    blob_sizes: Mapping[str, int] | None = None,
    algo: AssignmentAlgorithm = AssignmentAlgorithm.GREEDY,
) -> Optimization:
    """The net, with each blob alone in its group."""
    net = deepcopy(net_of(net))
    ranges = get_updated_ranges(compute_ranges(net.op, blob_sizes).items())
    return Optimization(net, [[each] for each in ranges], {})


def topological_sort_traversal(g: Any) -> list[int]:
    """An order for a graph whose nodes are the indices of a net's operators: the one that they have in the net."""
    return sorted(g)


topological_sort_traversal_longest_path = topological_sort_traversal


def compute_ranges(
    linearized_ops: Iterable[OperatorDef], blob_sizes: Mapping[str, int] | None = None
) -> dict[str, LiveRange]:
    ops = list(enumerate(linearized_ops))
    defined = {name: index for index, op in reversed(ops) for name in op.output}
    used = {name: index for index, op in ops for name in op.input}
    sizes = blob_sizes or {}
    return {
        name: LiveRange(defined.get(name), used.get(name), sizes.get(name))
        for _, op in ops
        for name in (*op.input, *op.output)
    }


def get_updated_ranges(
    ranges: Iterable[tuple[str, LiveRange]], max_live: int | None = None
) -> list[tuple[str, LiveRange]]:
    """The ranges without None: inputs live from before the start, outputs until `max_live`, and unknown sizes are 1."""
    ranges = list(ranges)
    end = 1 + max((life.used or 0 for _, life in ranges), default=0) if max_live is None else max_live
    defaults = (-1, end, 1)
    return [
        (name, LiveRange(*(b if a is None else a for a, b in zip(life, defaults, strict=True))))
        for name, life in ranges
    ]


def get_memory_usage(assignments: Assignments) -> int:
    return sum(max(life.size for _, life in group) for group in assignments)


def compute_blob_assignments(assignments: Assignments) -> dict[str, str]:
    """The new name of each blob that shares a buffer: that of the last in its group."""
    return {name: group[-1][0] for group in assignments if len(group) > 1 for name, _ in group}


def apply_assignments(net: NetDef, blob_assignments: Mapping[str, str]) -> None:
    for op in net.op:
        rewrite.rename_operator(op, lambda name: blob_assignments.get(name, name))


def estimate_memory_usage(
    protos: Iterable[NetDef], shapes: Mapping[str, Sequence[int]], types: Mapping[str, int], devicescope: DeviceOption
) -> tuple[int, int, Counter[str]]:
    """The bytes of the blobs that the nets write on a device: at the end, at most, and by type of operator."""
    live: dict[str, int] = {}
    total, peak, by_type = 0, 0, Counter[str]()
    device = devicescope.device_type, devicescope.device_id
    for op in (op for net in protos for op in net.op):
        if (op.device_option.device_type, op.device_option.device_id) != device:
            continue
        for name in op.output:
            if op.type == "Free":
                total -= live.pop(name, 0)
            elif name not in live and name in shapes and op.type != "Alias":
                live[name] = math.prod(shapes[name]) * np.dtype(DTYPES[types[name]]).itemsize
                total += live[name]
                by_type[op.type] += live[name]
        peak = max(peak, total)
    return total, peak, by_type


def verify_graph_equality(net_a: NetDef, net_b: NetDef) -> bool:
    """Whether the nets have the same operators, wired the same way, whatever the names of their blobs."""

    def wiring(net: NetDef) -> list[Any]:
        ssa, _ = rewrite.get_ssa(net)
        writers = rewrite.get_output_producers(ssa)
        sources = ([writers.get(version) for version in reads] for reads, _ in ssa)
        return [(op.type, op.engine, op.device_option, each) for op, each in zip(net.op, sources, strict=True)]

    return wiring(net_a) == wiring(net_b)


def verify_inplace_blobs(net_a: NetDef, net_b: NetDef) -> bool:
    """Whether the same inputs of the same operators are overwritten in both nets."""

    def overwritten(net: NetDef) -> list[Any]:
        return [(op.type, [name in op.output for name in op.input]) for op in net.op]

    return overwritten(net_a) == overwritten(net_b)
