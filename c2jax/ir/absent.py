"""Caffe2's operators that c2jax leaves out on purpose. Errors and `docs/operators.md` both quote this table."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from c2jax.errors import OperatorError, near
from c2jax.proto import OperatorDef


class Absent(NamedTuple):
    names: str
    reason: str
    instead: str


ABSENT = (
    Absent(
        "Allgather Allreduce Barrier Broadcast CloneCommonWorld CreateCommonWorld DestroyCommonWorld ReceiveTensor "
        "Reduce ReduceScatter SendTensor",
        "It talks to other processes through MPI or Gloo",
        "Pass `mesh` to `c2jax.run`, with `jax.distributed` for several hosts",
    ),
    Absent(
        "FileStoreHandlerCreate StoreAdd StoreGet StoreSet StoreWait",
        "It lets the processes of a Gloo job find each other",
        "Call `jax.distributed.initialize`",
    ),
    Absent(
        "UnsafeCoalesce",
        "It makes blobs share memory, and arrays never change",
        "Remove it, since XLA fuses small operations, or use Concat for a copy",
    ),
    Absent(
        "Crash ThrowChildThreadException",
        "It ends the process, to test Caffe2's own handlers",
        "Use ThrowException",
    ),
    Absent("GetGPUMemoryUsage", "It reads Caffe2's own allocator", "Call `utils.GetGPUMemoryUsageStats()`"),
    Absent("Onnxifi", "It hands a subnet to a vendor's ONNXIFI library", "Run the net as it was before that rewrite"),
    Absent("PythonDLPack", "It lets Python write into a blob's memory", "Use the Python operator, or `c2jax.operator`"),
    Absent("StdDevPut", "It keeps a first value inside the operator", "Use AveragePut on the value and on its square"),
    Absent(
        "rnn_internal_accumulate_gradient_input rnn_internal_apply_link",
        "It serves only the inside of Caffe2's RecurrentNetwork, which is a `lax.scan` here",
        "Use RecurrentNetwork",
    ),
    Absent(
        "Recurrent RecurrentParamGet RecurrentParamSet",
        "It keeps its weights in cuDNN's private layout",
        "Build the net with `rnn_cell.LSTM`",
    ),
    Absent(
        " ".join(
            f"{rows}SparseAdagradFusedWithSparseLengths{reducer}Gradient{approx}"
            for rows in ("", "RowWise")
            for reducer in ("Sum", "Mean", "WeightedSum")
            for approx in ("", "Approx")
        ),
        "It fuses a gradient with its update, which XLA does by itself",
        "Use the gradient operator, then SparseAdagrad or RowWiseSparseAdagrad",
    ),
    Absent(
        "Dequantize Int8BatchMatMul Int8ConvPackWeight Int8DequantizeRowWise Int8ElementwiseLinear Int8FCPackWeight "
        "Int8FCRelu Int8Gather Int8GenQuantParams Int8GroupNorm Int8LSTMUnit Int8Mul Int8SpatialBN Int8SpatialBNRelu "
        "Int8Tanh Quantize",
        "It belongs to the DNNLOWP engine, which packs weights and picks scales at run time",
        "Use the float operator between Int8Dequantize and Int8Quantize, and leave weights unpacked",
    ),
)


def require_stated_scale(op: OperatorDef, arguments: Mapping[str, Any]) -> None:
    """Without `Y_scale`, the default engine takes 1. DNNLOWP takes the range of each batch, which c2jax lacks."""
    defaulted = arguments.get("Y_scale") == 1 and all(argument.name != "Y_scale" for argument in op.arg)
    if defaulted and "DNNLOWP" in str(op.engine) and op.input:
        raise OperatorError("the engine DNNLOWP would pick its scale from each batch; set Y_scale and Y_zero_point")


def advice(op_type: str, known: Iterable[str]) -> str:
    """What a message adds to the name of a lacking operator: why, and what to use, or else the nearest name."""
    found = (f" ({each.reason}. {each.instead})" for each in ABSENT if op_type in each.names.split())
    return next(found, None) or near(op_type, known)
