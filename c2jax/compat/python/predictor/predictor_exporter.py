"""`caffe2.python.predictor.predictor_exporter`: a model, with its nets and parameters, in one database."""

import os
from pathlib import Path
from typing import Any

from c2jax.build.deploy.predictors import PredictorExportMeta, describe_predictor, get_predictor_exporter_helper
from c2jax.build.net import Net
from c2jax.build.scopes import CurrentDeviceScope
from c2jax.compat import current
from c2jax.compat.python import core, workspace
from c2jax.compat.python.predictor import predictor_py_utils as utils
from c2jax.compat.python.predictor import serde
from c2jax.compat.python.predictor_constants import predictor_constants
from c2jax.errors import FormatError, listing
from c2jax.io.checkpoints import read_checkpoint, write_checkpoint
from c2jax.io.databases import DBReader
from c2jax.io.metanets import set_model_info, to_first_match_dict
from c2jax.io.predictors import CONSTANTS, meta_net_def
from c2jax.proto import DeviceOption
from c2jax.proto.metanet_pb2 import MetaNetDef
from c2jax.workspace import read, unwrap

__all__ = [
    "PredictorExportMeta",
    "core",
    "get_meta_net_def",
    "get_predictor_exporter_helper",
    "load_from_db",
    "predictor_constants",
    "prepare_prediction_net",
    "save_to_db",
    "serde",
    "set_model_info",
    "utils",
]


def get_meta_net_def(
    predictor_export_meta: PredictorExportMeta, ws: Any = None, db_type: str | None = None
) -> MetaNetDef:
    return describe_predictor(predictor_export_meta, ws or workspace)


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
    nets = to_first_match_dict(load_from_db(filename, db_type, device_option).nets)
    roles = CONSTANTS.GLOBAL_INIT_NET_TYPE, CONSTANTS.PREDICT_INIT_NET_TYPE, CONSTANTS.PREDICT_NET_TYPE
    if not nets.keys() >= set(roles):
        raise FormatError(f"{filename} has the nets {listing(nets)}. For a named model, use load_from_db and GetNet.")
    *inits, predict = (nets[role] for role in roles)
    for init in inits:
        workspace.RunNetOnce(init)
    net = Net(predict)
    workspace.CreateNet(net)
    return net
