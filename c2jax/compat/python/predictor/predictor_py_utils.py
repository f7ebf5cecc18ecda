"""`caffe2.python.predictor.predictor_py_utils`: the entries of a MetaNetDef."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from c2jax.build.net import Net
from c2jax.build.operators import CreateOperator
from c2jax.errors import MissingBlobError
from c2jax.proto import Argument, NetDef
from c2jax.proto.caffe2_pb2 import AOTConfig, PlanDef, TensorBoundShapes
from c2jax.proto.metanet_pb2 import MetaNetDef
from c2jax.runtime.graph import net_of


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


def get_comp_name(string: str, name: str) -> str:
    return f"{string}_{name}" if name else string


def to_first_match_dict(kv_list: Iterable[Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for entry in kv_list:
        found.setdefault(entry.key, entry.value)
    return found


def GetPlanOriginal(meta_net_def: MetaNetDef, key: str) -> PlanDef | None:
    return to_first_match_dict(meta_net_def.plans).get(key)


def GetNetOriginal(meta_net_def: MetaNetDef, key: str) -> NetDef | None:
    return to_first_match_dict(meta_net_def.nets).get(key)


GetPlan, GetNet = GetPlanOriginal, GetNetOriginal


def GetBlobs(meta_net_def: MetaNetDef, key: str) -> Any:
    return to_first_match_dict(meta_net_def.blobs).get(key, [])


def GetBlobsByTypePrefix(meta_net_def: MetaNetDef, blob_type_prefix: str) -> list[str]:
    entries = [entry for entry in meta_net_def.blobs if entry.key.startswith(blob_type_prefix)]
    return list(dict.fromkeys(name for entry in entries for name in entry.value))


def GetApplicationSpecificInfoDict(meta_net_def: MetaNetDef) -> dict[str, str]:
    return to_first_match_dict(meta_net_def.applicationSpecificInfo)


def GetApplicationSpecificInfo(meta_net_def: MetaNetDef, key: str) -> str | None:
    return GetApplicationSpecificInfoDict(meta_net_def).get(key)


def AddBlobs(meta_net_def: MetaNetDef, blob_name: str, blob_def: Iterable[Any]) -> None:
    entry = next((entry for entry in meta_net_def.blobs if entry.key == blob_name), None)
    (entry or meta_net_def.blobs.add(key=blob_name)).value.extend(map(str, blob_def))


def ReplaceBlobs(meta_net_def: MetaNetDef, blob_name: str, blob_def: Iterable[Any]) -> None:
    names = list(blob_def)
    del GetBlobs(meta_net_def, blob_name)[:]
    AddBlobs(meta_net_def, blob_name, names)


def AddPlan(meta_net_def: MetaNetDef, plan_name: str, plan_def: PlanDef) -> None:
    meta_net_def.plans.add(key=plan_name, value=plan_def)


def AddNet(meta_net_def: MetaNetDef, net_name: str, net_def: NetDef) -> None:
    meta_net_def.nets.add(key=net_name, value=net_def)


def SetBlobsOrder(meta_net_def: MetaNetDef, blobs_order: Iterable[str]) -> None:
    meta_net_def.blobsOrder.extend(blobs_order)


def GetBlobsOrder(meta_net_def: MetaNetDef) -> Any:
    return meta_net_def.blobsOrder


def SetPreLoadBlobs(meta_net_def: MetaNetDef, pre_load_blobs: Iterable[str]) -> None:
    meta_net_def.preLoadBlobs.extend(pre_load_blobs)


def SetRequestOnlyEmbeddings(meta_net_def: MetaNetDef, request_only_embeddings: Iterable[str]) -> None:
    meta_net_def.requestOnlyEmbeddings.extend(request_only_embeddings)


def SetTensorBoundShapes(meta_net_def: MetaNetDef, tensor_bound_shapes: TensorBoundShapes) -> None:
    meta_net_def.tensorBoundShapes.CopyFrom(tensor_bound_shapes)


def SetAOTConfig(meta_net_def: MetaNetDef, aot_config: AOTConfig) -> None:
    meta_net_def.aotConfig.CopyFrom(aot_config)


def GetArgumentByName(net_def: NetDef, arg_name: str) -> Argument | None:
    return next((argument for argument in net_def.arg if argument.name == arg_name), None)
