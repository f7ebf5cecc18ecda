"""`caffe2.python.predictor.predictor_py_utils`."""

# ruff: noqa: F401

from c2jax.build.deploy.predictors import create_predict_init_net, create_predict_net
from c2jax.io.metanets import (
    AddBlobs,
    AddNet,
    AddPlan,
    GetApplicationSpecificInfo,
    GetApplicationSpecificInfoDict,
    GetArgumentByName,
    GetBlobs,
    GetBlobsByTypePrefix,
    GetBlobsOrder,
    GetNet,
    GetNetOriginal,
    GetPlan,
    GetPlanOriginal,
    ReplaceBlobs,
    SetAOTConfig,
    SetBlobsOrder,
    SetPreLoadBlobs,
    SetRequestOnlyEmbeddings,
    SetTensorBoundShapes,
    get_comp_name,
    to_first_match_dict,
)
