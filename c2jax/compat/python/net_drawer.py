"""`caffe2.python.net_drawer`."""

from c2jax.display.graphviz import (
    BLOB_STYLE,
    OP_STYLE,
    GetBlobNodeProducer,
    GetGraphInJson,
    GetGraphPngSafe,
    GetOperatorMapForPlan,
    GetOpNodeProducer,
    GetPlanGraph,
    GetPydotGraph,
    GetPydotGraphMinimal,
)

__all__ = [
    "BLOB_STYLE",
    "OP_STYLE",
    "GetBlobNodeProducer",
    "GetGraphInJson",
    "GetGraphPngSafe",
    "GetOpNodeProducer",
    "GetOperatorMapForPlan",
    "GetPlanGraph",
    "GetPydotGraph",
    "GetPydotGraphMinimal",
]
