"""`Net`: a NetDef to which operators are added by calling them."""

import re
import threading
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from functools import partial
from itertools import chain, count
from typing import Any, ClassVar

import numpy as np

from c2jax import proto
from c2jax.build import reruns
from c2jax.build.backward import GradientSlice, backward_pass
from c2jax.build.blobs import BlobReference, ScopedName, as_blobs
from c2jax.build.core import rewrite
from c2jax.build.core.arguments import MakeArgument, caller
from c2jax.build.core.interface import NetInterface
from c2jax.build.core.operators import CreateOperator, IsOperator, registered_operators
from c2jax.build.core.python_ops import token_for
from c2jax.build.errors import BuildError, NoSuchOperatorError
from c2jax.build.scopes import SEPARATOR, net_prefix
from c2jax.display import svg
from c2jax.errors import listing, near
from c2jax.ir.absent import advice
from c2jax.ir.netdefs import all_operators
from c2jax.proto import NetDef, OperatorDef, caffe2_pb2

_FILLS = {"int32": "Int", "int64": "Int64", "bool": "Bool", "str": "String", "bytes": "String", "object": "String"}
_naming = threading.Lock()


@reruns.tracked
class Net(NetInterface):
    """`net.Relu("x", "y")` appends an operator and returns its outputs, and so for every operator type.

    Outputs may be left out, or given as a number, to have them named after the net and the operator.
    """

    # No two nets of a process share a name, so the blobs named after them never clash in one workspace.
    _net_names_used: ClassVar[set[str]] = set()
    _last_suffix: ClassVar[dict[str, int]] = {}

    def __init__(self, name_or_proto: str | NetDef, inplace: bool = False) -> None:
        if isinstance(name_or_proto, NetDef):
            net = name_or_proto if inplace else deepcopy(name_or_proto)
        else:
            net = NetDef(name=name_or_proto)
        net.name = self._get_next_net_name(net.name)
        super().__init__(net)
        self._attr_dict: defaultdict[str, list[Any]] = defaultdict(list)
        self._unnamed = 0
        self._origins: dict[int, str] = {}

    @staticmethod
    def current_prefix() -> str:
        return net_prefix.get()

    @staticmethod
    def _get_next_net_name(basename: str) -> str:
        name = base = SEPARATOR.join(filter(None, [net_prefix.get(), basename]))
        with _naming:
            if Net._is_taken(base):
                suffix = next(n for n in count(Net._last_suffix.get(base, 0) + 1) if not Net._is_taken(f"{base}_{n}"))
                name, Net._last_suffix[base] = f"{base}_{suffix}", suffix
            else:
                Net._net_names_used.add(base)
                Net._last_suffix.pop(base, None)  # scripts clear the names to start afresh
        return name

    @staticmethod
    def _is_taken(name: str) -> bool:
        """Numbered names are not listed one by one, since a script may build a net for each batch."""
        if name in Net._net_names_used:
            return True
        numbered = re.fullmatch(r"(.*)_([1-9][0-9]*)", name)
        return bool(
            numbered and int(numbered[2]) <= Net._last_suffix.get(numbered[1], 0) and Net._is_taken(numbered[1])
        )

    def __str__(self) -> str:
        return self.Name()

    def _repr_html_(self) -> str:
        return svg.net_html(self._net)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *registered_operators()})

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if op_type.startswith("_"):
            raise AttributeError(op_type)
        if not IsOperator(op_type):
            raise NoSuchOperatorError(f"Method {op_type} is not a registered operator{advice(op_type, dir(self))}.")
        return partial(self._CreateAndAddToSelf, op_type)

    def _CreateAndAddToSelf(self, op_type: str, inputs: Any, outputs: Any = None, **kwargs: Any) -> Any:
        inputs = as_blobs(inputs)
        if outputs is None:
            outputs = self.NextName(op_type)
        elif isinstance(outputs, int):
            outputs = [self.NextName(op_type, i) for i in range(outputs)]
        op = CreateOperator(op_type, inputs, outputs, **kwargs)
        for blob in inputs:
            if not self.BlobIsDefined(blob):
                self.AddExternalInput(blob)
        frame = caller()[0]
        self._origins[len(self._net.op)] = f"{frame.f_code.co_filename}:{frame.f_lineno}:{frame.f_code.co_name}"
        self.extend_ops([op])
        results = tuple(BlobReference(name, self) for name in op.output)
        return results[0] if len(results) == 1 else results or None

    def NextName(self, prefix: str | None = None, output_id: int | None = None) -> str:
        """A name, to be scoped, that no operator of this net writes yet."""
        slot = "" if output_id is None else f":{output_id}"
        base = f"{self.Name()}/{prefix}" if prefix else f"{self.Name()}_blob_{self._unnamed}"
        self._unnamed += not prefix
        choices = chain([base + slot], (f"{base}_{i}{slot}" for i in count(2)))
        return next(name for name in choices if not self.BlobIsDefined(ScopedName(name)))

    def Const(self, array: Any, blob_out: Any = None, dtype: Any = None) -> BlobReference:
        """A blob that holds `array`. As in Caffe2, whatever is not int32, int64, bool or text becomes float32."""
        array = np.asarray(array, dtype)
        kind = _FILLS.get(array.dtype.type.__name__.rstrip("_"), "")
        values = array if kind else array.astype(np.float32)
        return self._CreateAndAddToSelf(f"GivenTensor{kind}Fill", [], blob_out or 1, shape=array.shape, values=values)

    def Python(
        self,
        f: Any,
        grad_f: Any = None,
        python_func_type: Any = None,
        pass_workspace: bool = False,
        grad_output_indices: Sequence[int] | None = None,
        grad_input_indices: Sequence[int] | None = None,
    ) -> Callable[..., Any]:
        """An operator that calls `f(inputs, outputs)` on the host: `net.Python(f)(["x"], ["y"])`.

        `grad_f` gets the inputs, the outputs and the outputs' gradients, and writes the inputs' gradients.
        The two lists of indices narrow which gradients it gets and writes.
        """
        return partial(
            self._CreateAndAddToSelf,
            "Python",
            token=token_for(f, grad_f, python_func_type, pass_workspace),
            grad_output_indices=grad_output_indices,
            grad_input_indices=grad_input_indices,
        )

    def LogInfo(self, *msg_or_blobs: Any) -> None:
        """Print each message or blob whenever the net runs."""
        for each in msg_or_blobs:
            text = not isinstance(each, BlobReference)
            self.Print(self.Const(str(each), self.NextName("log")) if text else each, [])

    def AddArgument(self, arg_name: str, arg_value: Any) -> None:
        self._net.arg.append(MakeArgument(arg_name, arg_value))

    def add_attribute(self, name: str, obj: Any) -> None:
        self._attr_dict[name] = [*self._attr_dict[name], obj]  # a new list, so that a rerun can restore the old one

    def get_attributes(self, name: str) -> list[Any]:
        return self._attr_dict.get(name, [])

    def AddGradientOperators(self, ys: Any, skip: int = 0) -> dict[BlobReference, Any]:
        """Append the backward pass of all operators after the first `skip`, and return each blob's gradient.

        `ys` lists the blobs to differentiate, or maps each to the blob that holds its gradient.
        """
        ops, gradients = backward_pass(self._net.op[skip:], ys)
        self.extend_ops(ops)
        return gradients

    def DeduplicateGradientSlices(self, g: GradientSlice, aggregator: str = "sum") -> GradientSlice:
        """The same gradient with each index once, its rows combined by "sum" or "mean"."""
        if aggregator.lower() not in ("sum", "mean"):
            raise ValueError(f"The aggregator must be 'sum' or 'mean', not {aggregator!r}.")
        unique, positions = self.Unique([g.indices], 2)
        combine = getattr(self, f"UnsortedSegment{aggregator.capitalize()}")
        return GradientSlice(unique, combine([g.values, positions], 1))

    def AppendNet(self, net: "Net", device_option: proto.DeviceOption | None = None) -> "Net":
        other = deepcopy(net.Proto())
        for name in other.external_input:
            if not self.BlobIsDefined(name):
                self.AddExternalInput(name)
        self._net.external_output.extend([n for n in other.external_output if n not in self._net.external_output])
        if device_option is not None:
            for op in all_operators(other):
                op.device_option.CopyFrom(device_option)
        self.extend_ops(other.op)
        return self

    def Clone(
        self,
        name: str,
        blob_remap: Mapping[Any, Any] | None = None,
        op_id_mask: Iterable[int] | None = None,
        remap_funcs: Mapping[str, Callable[..., Any]] | None = None,
        keep_schema: bool = True,
        update_external_list: bool = False,
    ) -> "Net":
        """A copy with blobs renamed by `blob_remap`, and only the operators in `op_id_mask`.

        `remap_funcs` maps an operator type to `f(op, prefix, blob_remap)`, which may edit each copy.
        """
        remap = {str(old): str(new) for old, new in (blob_remap or {}).items()}
        net = deepcopy(self._net)
        net.name = name
        if op_id_mask is not None:
            del net.op[:]
            net.op.extend(self._net.op[index] for index in op_id_mask)
        rewrite.rename(net, lambda blob: remap.get(blob, blob))
        for op in net.op:
            if remap_funcs and op.type in remap_funcs:
                remap_funcs[op.type](op, name and name + SEPARATOR, remap)
        if update_external_list:
            net.external_input[:], net.external_output[:] = rewrite.boundary(net.op)
        clone = Net(net, inplace=True)
        if keep_schema:
            clone._copy_records(self, remap)
        clone._attr_dict.update({key: list(values) for key, values in self._attr_dict.items()})
        return clone

    def ClonePartial(
        self, name: str, inputs: Any, outputs: Sequence[Any], remap_funcs: Any = None
    ) -> tuple["Net", list[BlobReference]]:
        """The part that computes `outputs` from `inputs`, with its own blobs under `name/`, and those outputs.

        `inputs` lists blobs, or gives their new names as a mapping or as pairs.
        """
        pairs = inputs.items() if isinstance(inputs, Mapping) else (b if type(b) is tuple else (b, b) for b in inputs)
        given = {str(old): str(new) for old, new in pairs}
        ssa, versions = rewrite.get_ssa(self._net)
        for blob in map(str, [*given, *outputs]):
            if blob not in versions:
                raise BuildError(f"Net {self.Name()!r} has no blob {blob!r}{near(blob, versions)}.")
        path = rewrite.get_op_ids_in_path(ssa, versions, given, outputs)
        if shared := set(path).intersection(rewrite.get_op_ids_in_path(ssa, versions, [], given)):
            raise BuildError(
                f"The inputs do not cut net {self.Name()!r} in two: both they and the outputs need operator "
                f"{min(shared)}, {self._net.op[min(shared)].type}. Give that operator's outputs as inputs instead."
            )
        ops = [self._net.op[index] for index in path]
        outside = {blob: blob for blob in rewrite.boundary(ops)[0] if blob not in given}
        remap = {blob: SEPARATOR.join(filter(None, [name, blob])) for blob in versions} | outside | given
        clone = self.Clone(name, remap, path, remap_funcs, keep_schema=False)
        results = [BlobReference(remap[str(blob)], clone) for blob in outputs]
        clone.Proto().external_input[:] = dict.fromkeys([*given.values(), *outside])
        clone.Proto().external_output[:] = map(str, results)
        return clone, results

    def insert_op_at_idx(self, op: OperatorDef, op_idx: int) -> None:
        self.Proto().op.insert(op_idx, op)
        self._origins = {index + (index >= op_idx): origin for index, origin in self._origins.items()}

    def reroute_tensor(self, tensor: Any, new_producer: OperatorDef, can_modify: Any = None) -> None:
        """Insert `new_producer` where its inputs are ready. The operators in `can_modify` then read its output."""
        tensor, ops = str(tensor), self._net.op
        makers = [index for index, op in enumerate(ops) if set(op.output) & set(new_producer.input)]
        position = max(makers, default=-1) + 1
        for op in ops[position:]:
            if op in (can_modify or ()):
                rewrite.remap_input(op, {tensor: new_producer.output[0]})
        self.insert_op_at_idx(new_producer, position)
        self._net.external_output[:] = [new_producer.output[0] if n == tensor else n for n in self._net.external_output]

    def PopulateProtoWithFileName(self) -> None:
        """Name each operator `file:line:function`, after the code that added it."""
        for index, op in enumerate(self._net.op):
            op.name = self._origins.get(index, op.name)

    def set_rand_seed(self, seed: int = 100, sequence_seed: bool = True, seed_on_op_def: bool = False) -> None:
        """Seed each operator so far: with `seed` plus its index, plus a hash of its definition, or alone."""
        for index, op in enumerate(self._net.op):
            offset = index if sequence_seed else zlib.crc32(op.SerializeToString()) if seed_on_op_def else 0
            op.device_option.random_seed = (seed + offset) % 2**32

    def RunAllOnGPU(self, gpu_id: int = 0, use_cudnn: bool = False) -> None:
        """Marks the NetDef. A script's workspace then runs it on that GPU, if JAX has GPUs."""
        self._mark(proto.DeviceOption(device_type=caffe2_pb2.PROTO_CUDA, device_id=gpu_id))
        for op in all_operators(self._net) if use_cudnn else ():
            op.engine = "CUDNN"

    def RunAllOnMKL(self) -> None:
        self._mark(proto.DeviceOption(device_type=caffe2_pb2.PROTO_MKLDNN))

    def RunAllOnIDEEP(self) -> None:
        self._mark(proto.DeviceOption(device_type=caffe2_pb2.PROTO_IDEEP))

    def _mark(self, device: proto.DeviceOption) -> None:
        for net in [self._net, *(net for op in all_operators(self._net) for net in rewrite.subnets(op))]:
            net.device_option.MergeFrom(device)


def clone_and_bind_net(
    net: Net, name: str, prefix: str, blob_remap: Any = None, inputs: Any = None, keep_schema: bool = True
) -> tuple[Net, dict[str, str]]:
    """A copy whose own blobs start with `prefix` and whose input record is `inputs`, and each blob's new name."""
    remap = {str(old): str(new) for old, new in (blob_remap or {}).items()}
    if inputs is not None:
        if (record := net.input_record()) is None:
            raise BuildError(f"Net {net.Name()!r} has no input record to bind. Call set_input_record first.")
        given = dict(zip(inputs.field_names(), inputs.field_blobs(), strict=True))
        if missing := [field for field in record.field_names() if field not in given]:
            raise BuildError(f"The inputs lack fields that net {net.Name()!r} reads: {listing(missing)}.")
        remap |= {
            str(blob): str(given[key]) for key, blob in zip(record.field_names(), record.field_blobs(), strict=True)
        }
    ssa, versions = rewrite.get_ssa(net)
    outside = rewrite.get_undefined_blobs(ssa)
    remap = {blob: blob if blob in outside else prefix + blob for blob in versions} | remap
    return net.Clone(name, remap, keep_schema=keep_schema), remap
