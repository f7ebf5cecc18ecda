"""A trained model as an init net that holds its weights and a predict net, as Caffe2's mobile builds load it."""

from collections.abc import Iterable
from copy import deepcopy
from typing import Any

import numpy as np

from c2jax.io.predictors import given_fill, with_statistics
from c2jax.ir.netdefs import free_blobs, net_of
from c2jax.proto import NetDef


def add_tensor(net: NetDef, name: Any, blob: Any) -> None:
    net.op.append(given_fill(str(name), blob))


def Export(workspace: Any, net: Any, params: Iterable[Any]) -> tuple[NetDef, NetDef]:
    """The init net and the predict net. SpatialBN's running statistics count as parameters, listed or not."""
    init, predict = NetDef(), deepcopy(net_of(net))
    names = with_statistics(predict, [str(param) for param in params])
    for name in names:
        add_tensor(init, name, workspace.FetchBlob(name))
    inputs = [name for name in dict.fromkeys([*predict.external_input, *free_blobs(predict)]) if name not in names]
    for name in inputs:  # Caffe2 refuses to create a net whose inputs do not exist yet
        add_tensor(init, name, np.zeros((1, 1), np.float32))
    unread: dict[str, None] = {}
    for op in predict.op:
        unread = {name: None for name in unread if name not in op.input} | dict.fromkeys(op.output)
    predict.external_input[:] = list(dict.fromkeys([*inputs, *predict.external_input, *free_blobs(predict)]))
    predict.external_output[:] = list(unread)
    return init, predict
