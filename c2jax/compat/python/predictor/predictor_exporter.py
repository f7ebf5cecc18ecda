"""`caffe2.python.predictor.predictor_exporter`: a model, with its nets and parameters, in one database."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from c2jax.build.errors import ModelError
from c2jax.build.net import Net
from c2jax.build.scopes import CurrentDeviceScope
from c2jax.compat import current
from c2jax.compat.python import workspace
from c2jax.compat.python.predictor import predictor_py_utils as utils
from c2jax.errors import FormatError, listing
from c2jax.io.checkpoints import read_checkpoint, write_checkpoint
from c2jax.io.databases import DBReader
from c2jax.io.predictors import CONSTANTS, meta_net_def, with_statistics
from c2jax.proto import DeviceOption, NetDef
from c2jax.proto.metanet_pb2 import MetaNetDef
from c2jax.runtime.graph import net_of
from c2jax.workspace import read, unwrap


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
        return utils.get_comp_name(CONSTANTS.INPUTS_BLOB_TYPE, self.name)

    def outputs_name(self) -> str:
        return utils.get_comp_name(CONSTANTS.OUTPUTS_BLOB_TYPE, self.name)

    def parameters_name(self) -> str:
        return utils.get_comp_name(CONSTANTS.PARAMETERS_BLOB_TYPE, self.name)

    def global_init_name(self) -> str:
        return utils.get_comp_name(CONSTANTS.GLOBAL_INIT_NET_TYPE, self.name)

    def predict_init_name(self) -> str:
        return utils.get_comp_name(CONSTANTS.PREDICT_INIT_NET_TYPE, self.name)

    def predict_net_name(self) -> str:
        return utils.get_comp_name(CONSTANTS.PREDICT_NET_TYPE, self.name)

    def train_init_plan_name(self) -> str:
        return self._plan_name(CONSTANTS.TRAIN_INIT_PLAN_TYPE)

    def train_plan_name(self) -> str:
        return self._plan_name(CONSTANTS.TRAIN_PLAN_TYPE)

    def _plan_name(self, role: str) -> str:
        return "_".join(filter(None, [self.trainer_prefix, role, self.name]))


def get_predictor_exporter_helper(submodelNetName: str) -> PredictorExportMeta:
    """An empty description, good for the keys of a model with this name."""
    return PredictorExportMeta(Net(submodelNetName), [], [], [], name=submodelNetName)


def get_meta_net_def(
    predictor_export_meta: PredictorExportMeta, ws: Any = None, db_type: str | None = None
) -> MetaNetDef:
    meta, result = predictor_export_meta, MetaNetDef()
    reader = [CONSTANTS.PREDICTOR_DBREADER]
    global_init = NetDef(name="global-init", external_input=reader, external_output=meta.parameters)
    global_init.op.add(type="Load", input=reader, output=meta.parameters)
    global_init.op.extend(net_of(meta.global_init_net).op if meta.global_init_net else ())
    utils.AddNet(result, meta.predict_init_name(), utils.create_predict_init_net(ws or workspace, meta))
    utils.AddNet(result, meta.global_init_name(), global_init)
    utils.AddNet(result, meta.predict_net_name(), utils.create_predict_net(meta))
    utils.AddBlobs(result, meta.parameters_name(), meta.parameters)
    utils.AddBlobs(result, meta.inputs_name(), meta.inputs)
    utils.AddBlobs(result, meta.outputs_name(), meta.outputs)
    return result


def set_model_info(meta_net_def: MetaNetDef, project_str: str, model_class_str: str, version: str) -> None:
    info = meta_net_def.modelInfo
    info.project, info.modelClass, info.version = project_str, model_class_str, version


def save_to_db(
    db_type: str, db_destination: str, predictor_export_meta: PredictorExportMeta, use_ideep: bool = False, **hints: Any
) -> None:
    """Write the nets, and the parameters as the current workspace has them."""
    description = get_meta_net_def(predictor_export_meta).SerializeToString()
    blobs = unwrap(current.snapshot()).blobs
    parameters = {name: read(blobs, name) for name in predictor_export_meta.parameters}
    write_checkpoint(Path(db_destination), db_type, {CONSTANTS.META_NET_DEF: description} | parameters, {})
    workspace.FeedBlob(CONSTANTS.META_NET_DEF, description)


def load_from_db(filename: str, db_type: str, device_option: DeviceOption | None = None, **hints: Any) -> MetaNetDef:
    """The file's MetaNetDef. The workspace gets the reader from which the global init net loads the parameters."""
    stored = read_checkpoint(Path(filename), db_type, CONSTANTS.META_NET_DEF.__eq__)
    meta = meta_net_def(Path(filename), stored.blobs)
    reader = DBReader(os.path.abspath(filename), db_type)
    current.commit(current.snapshot() | stored.blobs | {CONSTANTS.PREDICTOR_DBREADER: reader})
    if device := device_option or CurrentDeviceScope():
        for op in (op for entry in meta.nets for op in entry.value.op):
            op.device_option.CopyFrom(device)
    return meta


def prepare_prediction_net(filename: str, db_type: str, device_option: DeviceOption | None = None) -> Net:
    """Load a predictor file into the current workspace, and create its predict net there."""
    nets = utils.to_first_match_dict(load_from_db(filename, db_type, device_option).nets)
    roles = CONSTANTS.GLOBAL_INIT_NET_TYPE, CONSTANTS.PREDICT_INIT_NET_TYPE, CONSTANTS.PREDICT_NET_TYPE
    if not nets.keys() >= set(roles):
        raise FormatError(f"{filename} has the nets {listing(nets)}. For a named model, use load_from_db and GetNet.")
    *inits, predict = (nets[role] for role in roles)
    for init in inits:
        workspace.RunNetOnce(init)
    net = Net(predict)
    workspace.CreateNet(net)
    return net
