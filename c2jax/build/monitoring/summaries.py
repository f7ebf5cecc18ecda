"""Net modifiers that add a summary of some blobs to a net, and print it now and then."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from c2jax.build import schema
from c2jax.build.blobs import BlobReference
from c2jax.build.clipping import NetModifier
from c2jax.build.errors import ModelError
from c2jax.build.net import Net
from c2jax.build.scopes import DeviceScope
from c2jax.proto import DeviceOption, TensorProto


@dataclass
class _Summary(NetModifier):
    """Each summary is named after its blob, and is printed every `logging_frequency` runs, or never if that is 0."""

    blobs: Iterable[Any]
    logging_frequency: int

    @abstractmethod
    def field_name_suffix(self) -> str: ...

    @abstractmethod
    def _summarize(self, net: Net, blob: BlobReference, out: BlobReference) -> Any:
        """Adds the operators that write `out`, and returns its type as a field of a record."""

    def _part(self, net: Net, blob: BlobReference) -> BlobReference:
        return blob

    def modify_net(
        self,
        net: Net,
        init_net: Net | None = None,
        grad_map: Mapping[Any, Any] | None = None,
        blob_to_device: Mapping[str, DeviceOption] | None = None,
        modify_output_record: bool = False,
    ) -> None:
        for name in map(str, self.blobs):
            if not net.BlobIsDefined(name):
                raise ModelError(f"blob {name!r} is not defined in net {net.Name()!r}, so it cannot be summarized")
            device = (blob_to_device or {}).get(name)
            with nullcontext() if device is None else DeviceScope(device):
                blob = self._part(net, BlobReference(name))
                out = net.NextScopedBlob(blob + self.field_name_suffix())
                dtype = self._summarize(net, blob, out)
                if self.logging_frequency >= 1:
                    net.Print(out, [], every_n=self.logging_frequency)
            if modify_output_record:
                if net.output_record() is None:
                    net.set_output_record(schema.Struct())
                net.AppendOutputRecordField(f"{blob}{self.field_name_suffix()}", schema.Scalar(dtype, out))


def _floats(net: Net, blob: BlobReference) -> Any:
    return net.Cast(blob, net.NextScopedBlob(blob + "_float"), to=TensorProto.FLOAT)


@dataclass
class ComputeNormForBlobs(_Summary):
    """The sum or mean of |x| ** p, over a blob or one row of it. As in LpNorm, no root is taken."""

    p: int = 2
    compute_averaged_norm: bool = False
    row_index: int | None = None

    def __post_init__(self) -> None:
        if self.row_index is not None and self.row_index < 0:
            raise ModelError(f"row_index counts from the first row, so it cannot be {self.row_index}")

    def field_name_suffix(self) -> str:
        return f"{'_averaged' if self.compute_averaged_norm else ''}_l{self.p}_norm"

    def _part(self, net: Net, blob: BlobReference) -> Any:
        if (row := self.row_index) is None:
            return blob
        return net.Slice(blob, net.NextScopedBlob(blob + f"_row_{row}"), starts=[row, 0], ends=[row + 1, -1])

    def _summarize(self, net: Net, blob: BlobReference, out: BlobReference) -> Any:
        net.LpNorm(_floats(net, blob), out, p=self.p, average=self.compute_averaged_norm)
        net.StopGradient(out, net.NextScopedBlob(out + "_stop_gradient"))
        return np.float64, (1,)


@dataclass
class ComputeHistogramForBlobs(_Summary):
    """The share of values in each bucket, with one more at each end for outliers. `accumulate` counts all runs."""

    num_buckets: int = 30
    lower_bound: float = 0.0
    upper_bound: float = 1.0
    accumulate: bool = False

    def __post_init__(self) -> None:
        if self.num_buckets < 1:
            raise ModelError(f"a histogram needs at least one bucket, not {self.num_buckets}")

    def field_name_suffix(self) -> str:
        return f"_{'acc' if self.accumulate else 'curr'}_normalized_hist"

    def _summarize(self, net: Net, blob: BlobReference, out: BlobReference) -> Any:
        latest, total, chosen = (net.NextScopedBlob(blob + f"_{kind}_hist") for kind in ("curr", "acc", "cast"))
        bounds = {"lower_bound": float(self.lower_bound), "upper_bound": float(self.upper_bound)}
        net.AccumulateHistogram(_floats(net, blob), [latest, total], num_buckets=self.num_buckets, **bounds)
        net.NormalizeL1(net.Cast(total if self.accumulate else latest, chosen, to=TensorProto.FLOAT), out)
        return np.float32, (self.num_buckets + 2,)


class ComputeStatisticsForBlobs(_Summary):
    """The minimum, maximum, mean and standard deviation."""

    def field_name_suffix(self) -> str:
        return "_summary"

    def _summarize(self, net: Net, blob: BlobReference, out: BlobReference) -> Any:
        net.Summarize(_floats(net, blob), out, to_file=0)
        return np.float64, (1,)


@dataclass
class GetEntryFromBlobs(_Summary):
    """The entry `[i1, i2]` of a matrix, or the whole row if `i2` is -1."""

    i1: int = 0
    i2: int = 0

    def __post_init__(self) -> None:
        if self.i1 < 0 or self.i2 < -1:
            raise ModelError(f"there is no entry [{self.i1}, {self.i2}]; count from 0, or give i2=-1 for a row")

    def field_name_suffix(self) -> str:
        return f"_{self.i1}_{'all' if self.i2 == -1 else self.i2}"

    def _summarize(self, net: Net, blob: BlobReference, out: BlobReference) -> Any:
        start, end = (0, -1) if self.i2 == -1 else (self.i2, self.i2 + 1)
        row = net.Slice(blob, starts=[self.i1, 0], ends=[self.i1 + 1, -1])
        net.Slice(row, out, starts=[0, start], ends=[-1, end])
        return np.float64
