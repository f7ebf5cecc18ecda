"""Rewrites that change a net in place. Folded weights go into the current workspace, under new names."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from c2jax.compat import current
from c2jax.compat.transforms import TRANSFORMS
from c2jax.compat.transforms.fusion import fold_normalization, fuse_convolutions
from c2jax.errors import near
from c2jax.ir.netdefs import free_blobs, net_of
from c2jax.proto import NetDef

__all__ = ["Transformer", "addNNPACK", "fuseConvBN", "fuseNNPACKConvRelu", "optimizeForMKLDNN"]


class Transformer:
    """Each transformation is a method: `Transformer().FuseConvBN(net)`."""

    @classmethod
    def runTransform(cls, transform_name: str, net: Any) -> None:
        _apply(_named(transform_name), net)

    def __getattr__(self, transform_name: str) -> Callable[[Any], None]:
        return partial(_apply, _named(transform_name))


def addNNPACK(net: Any) -> None:
    _apply(TRANSFORMS["AddNNPACK"], net)


def fuseNNPACKConvRelu(net: Any) -> None:
    _apply(TRANSFORMS["FuseNNPACKConvRelu"], net)


def fuseConvBN(net: Any) -> None:
    """Fold each test-mode SpatialBN and each AffineChannel into the Conv before it."""
    _apply(_folded, net)


def optimizeForMKLDNN(net: Any, training_mode: bool = False) -> None:
    """Fold normalization into Conv, then fuse Conv with Sum and Relu. Training needs them apart."""
    if not training_mode:
        _apply(lambda proto: fuse_convolutions(_folded(proto)), net)


def _folded(net: NetDef) -> NetDef:
    ws = current.snapshot()
    arrays = {name: ws.fetch(name) for name in free_blobs(net) if name in ws}
    tensors = {name: value for name, value in arrays.items() if isinstance(value, np.ndarray)}
    folded, weights = fold_normalization(net, tensors, also_taken=list(ws))
    current.commit(ws | weights)
    return folded


def _named(name: str) -> Callable[[NetDef], NetDef]:
    known = {**TRANSFORMS, "FuseConvBN": _folded}
    if name not in known:
        raise AttributeError(f"There is no transformation {name!r}{near(name, known)}. There are: {', '.join(known)}.")
    return known[name]


def _apply(rewrite: Callable[[NetDef], NetDef], net: Any) -> None:
    rewritten = rewrite(net_of(net))
    net_of(net).CopyFrom(rewritten)
