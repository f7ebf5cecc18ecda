"""From a predict net, an init net and the types of the inputs to an ONNX model in memory."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from c2jax.errors import BlobError, MissingBlobError, OperatorError, listing
from c2jax.export.onnx import files
from c2jax.export.onnx.translation import require_converters, translate
from c2jax.export.subgraphs import Subgraph, as_array
from c2jax.ir.netdefs import free_blobs, net_of
from c2jax.ir.roles import real_inputs
from c2jax.model import Model
from c2jax.runtime.run import run
from c2jax.values import Value
from c2jax.workspace import Workspace, unwrap

ValueInfo = Mapping[Any, tuple[int, Sequence[Any]]]
"""An ONNX element type and a shape for each blob. The first dimension may be a name, None or -1."""


def to_model(predict_net: Any, init_net: Any = None, value_info: ValueInfo | None = None) -> onnx.ModelProto:
    """The blobs of `value_info` that the net reads become inputs, even if the init net fills them.

    An input that only the init net describes keeps that value as its default.
    """
    net, filled = net_of(predict_net), _filled(init_net)
    readable = dict.fromkeys([*net.external_input, *free_blobs(net)])
    stated = {str(name): info for name, info in (value_info or {}).items() if str(name) in readable}
    if value_info and not stated:
        raise MissingBlobError(f"Net {net.name!r} reads no {listing(map(str, value_info))}, but {listing(readable)}.")
    defaults = {} if stated else {name: as_array(filled[name]) for name in real_inputs(net, filled) if name in filled}
    examples = defaults | {name: _example(name, info) for name, info in stated.items()}
    fed = {name: examples[name] for name in readable if name in examples}
    subgraph = Subgraph(Model(net, filled, inputs=[name for name in readable if name in fed or name not in filled]))
    try:
        require_converters(subgraph, fed)
    except OperatorError as error:
        raise OperatorError(f"{error}\nHere, the outputs are the net's external_output.") from None
    if missing := [name for name in subgraph.inputs if name not in fed]:
        raise MissingBlobError(
            f"Net {net.name!r} reads {listing(missing)}, for which there is no value info and nothing in the init net. "
            f"Give each in value_info, as in {{{missing[0]!r}: (onnx.TensorProto.FLOAT, (1, 3, 224, 224))}}."
        )
    first = {name: dim for name, (_, shape) in stated.items() for dim in list(shape)[:1] if not _is_size(dim)}
    batch = {(name, 0): dim if isinstance(dim, str) else f"{name}_batch" for name, dim in first.items()}
    model = files.model_of(translate(subgraph, fed, made_up=True), batch)
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in defaults.items())
    files.validate(model)
    return model


def initializers(init_net: Any) -> list[onnx.TensorProto]:
    """The tensors that an init net makes, sorted by name."""
    tensors = {name: as_array(x) for name, x in _filled(init_net).items() if hasattr(x, "shape")}
    return [numpy_helper.from_array(tensors[name], name) for name in sorted(tensors)]


def _filled(init_net: Any) -> Mapping[str, Value]:
    return {} if init_net is None else unwrap(run(net_of(init_net), Workspace())).blobs


def _example(name: str, info: Any) -> np.ndarray:
    """Zeros are valid as ids, and ones as divisors and variances."""
    try:
        element, shape = info
        dtype, dims = helper.tensor_dtype_to_np_dtype(element), list(shape)
    except (KeyError, TypeError, ValueError):
        raise BlobError(
            f"The value info of {name!r} is {info!r:.80}. "
            "It must be an ONNX type and a shape, such as (onnx.TensorProto.FLOAT, (1, 3, 224, 224))."
        ) from None
    if not all(map(_is_size, dims[1:])):
        raise BlobError(f"The value info of {name!r} has the shape {dims}. Only the first dimension may be left open.")
    sizes = [dim if _is_size(dim) else 1 for dim in dims]
    return np.full(sizes, b"" if dtype.kind == "O" else dtype.kind == "f", dtype)


def _is_size(dim: Any) -> bool:
    return isinstance(dim, Integral) and int(dim) >= 0
