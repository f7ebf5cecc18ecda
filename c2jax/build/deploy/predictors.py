"""The nets of a predictor file, made from a description of what to export.

Shapes come from a `ws` that has `HasBlob` and `FetchBlob`, as the module `caffe2.python.workspace` does.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from c2jax.build.core.operators import CreateOperator
from c2jax.build.errors import ModelError
from c2jax.build.net import Net
from c2jax.errors import MissingBlobError, listing
from c2jax.io import metanets
from c2jax.io.metanets import get_comp_name
from c2jax.io.predictors import CONSTANTS, with_statistics
from c2jax.ir.netdefs import net_of
from c2jax.proto import NetDef
from c2jax.proto.metanet_pb2 import MetaNetDef


class _Fields(NamedTuple):
    predict_net: Any
    parameters: list[str]
    inputs: list[str]
    outputs: list[str]
    shapes: dict[str, Sequence[int]]
    name: str
    extra_init_net: Any
    global_init_net: Any
    net_type: str | None
    num_workers: int | None
    trainer_prefix: str | None


class PredictorExportMeta(_Fields):
    """What to export. SpatialBN's running statistics count as parameters, listed or not."""

    def __new__(
        cls,
        predict_net: Any,
        parameters: Iterable[Any],
        inputs: Iterable[Any],
        outputs: Iterable[Any],
        shapes: Mapping[Any, Sequence[int]] | None = None,
        name: str = "",
        extra_init_net: Any = None,
        global_init_net: Any = None,
        net_type: str | None = None,
        num_workers: int | None = None,
        trainer_prefix: str | None = None,
    ) -> Self:
        stored, fed, results = ([str(blob) for blob in blobs] for blobs in (parameters, inputs, outputs))
        if len(set(fed)) < len(fed):
            raise ModelError(f"The inputs {listing(fed)} name a blob twice.")
        if both := [blob for blob in stored if blob in fed or blob in results]:
            raise ModelError(f"A parameter cannot be an input or an output too. Remove {listing(both)} from one list.")
        net = predict_net.Proto() if hasattr(predict_net, "Proto") else predict_net
        stored = with_statistics(net, stored, [*fed, *results]) if isinstance(net, NetDef) else stored
        sizes = {str(blob): shape for blob, shape in (shapes or {}).items()}
        rest = name, extra_init_net, global_init_net, net_type, num_workers, trainer_prefix
        return super().__new__(cls, net, stored, fed, results, sizes, *rest)

    def inputs_name(self) -> str:
        return get_comp_name(CONSTANTS.INPUTS_BLOB_TYPE, self.name)

    def outputs_name(self) -> str:
        return get_comp_name(CONSTANTS.OUTPUTS_BLOB_TYPE, self.name)

    def parameters_name(self) -> str:
        return get_comp_name(CONSTANTS.PARAMETERS_BLOB_TYPE, self.name)

    def global_init_name(self) -> str:
        return get_comp_name(CONSTANTS.GLOBAL_INIT_NET_TYPE, self.name)

    def predict_init_name(self) -> str:
        return get_comp_name(CONSTANTS.PREDICT_INIT_NET_TYPE, self.name)

    def predict_net_name(self) -> str:
        return get_comp_name(CONSTANTS.PREDICT_NET_TYPE, self.name)

    def train_init_plan_name(self) -> str:
        return self._plan_name(CONSTANTS.TRAIN_INIT_PLAN_TYPE)

    def train_plan_name(self) -> str:
        return self._plan_name(CONSTANTS.TRAIN_PLAN_TYPE)

    def _plan_name(self, role: str) -> str:
        return "_".join(filter(None, [self.trainer_prefix, role, self.name]))


def get_predictor_exporter_helper(submodelNetName: str) -> PredictorExportMeta:
    """An empty description, good for the keys of a model with this name."""
    return PredictorExportMeta(Net(submodelNetName), [], [], [], name=submodelNetName)


def create_predict_net(predictor_export_meta: Any) -> NetDef:
    meta = predictor_export_meta
    source = meta.predict_net
    return NetDef(
        name=Net(source.name or "predict").Proto().name,
        op=source.op,
        arg=source.arg,
        partition_info=source.partition_info,
        type=meta.net_type,
        num_workers=meta.num_workers,
        external_input=[*meta.inputs, *meta.parameters],
        external_output=meta.outputs,
    )


def create_predict_init_net(ws: Any, predictor_export_meta: Any) -> NetDef:
    """Zeros for each input and output, in the shape given for it or else the one it has in `ws`."""
    meta = predictor_export_meta
    net = NetDef(name="predict-init", external_input=[*meta.inputs, *meta.outputs])
    for name in net.external_input:
        if name not in meta.shapes and not ws.HasBlob(name):
            raise MissingBlobError(f"Blob {name!r} is not in the workspace. Run the net once, or give it in `shapes`.")
        shape = meta.shapes[name] if name in meta.shapes else np.shape(ws.FetchBlob(name))
        op = CreateOperator("ConstantFill", [], [], shape=shape, value=0.0)
        op.output.append(name)  # as it is, whatever the name scope
        op.ClearField("device_option")
        net.op.append(op)
    if meta.extra_init_net:
        net.op.extend(net_of(meta.extra_init_net).op)
    return net


def describe_predictor(meta: PredictorExportMeta, ws: Any) -> MetaNetDef:
    """The three nets and the three lists of blobs that a predictor file holds."""
    result = MetaNetDef()
    reader = [CONSTANTS.PREDICTOR_DBREADER]
    global_init = NetDef(name="global-init", external_input=reader, external_output=meta.parameters)
    global_init.op.add(type="Load", input=reader, output=meta.parameters)
    global_init.op.extend(net_of(meta.global_init_net).op if meta.global_init_net else ())
    metanets.AddNet(result, meta.predict_init_name(), create_predict_init_net(ws, meta))
    metanets.AddNet(result, meta.global_init_name(), global_init)
    metanets.AddNet(result, meta.predict_net_name(), create_predict_net(meta))
    metanets.AddBlobs(result, meta.parameters_name(), meta.parameters)
    metanets.AddBlobs(result, meta.inputs_name(), meta.inputs)
    metanets.AddBlobs(result, meta.outputs_name(), meta.outputs)
    return result
