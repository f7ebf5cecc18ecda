"""A model and its weights as one serialized `jax.export.Exported`, which JAX runs without c2jax."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import export
from jax.experimental import checkify

from c2jax import limits
from c2jax.errors import BlobError, OperatorError
from c2jax.export.checking import Check, batched_inputs, check_answers
from c2jax.export.cuts import Cut, as_array
from c2jax.export.extras import import_extra
from c2jax.export.staging import staged
from c2jax.model import Model
from c2jax.runtime.function import as_function
from c2jax.runtime.graph import rule_for
from c2jax.values import Int8Tensor, is_strings

PLATFORMS = "cpu", "cuda", "tpu"
MOST_BYTES = 2**31 - 2**26  # of weights: a flat buffer ends at 2 GB


def require_traceable(cut: Cut) -> None:
    untraced = [node for node in cut.nodes if node.host or not rule_for(node.site.type)]
    cut.refuse("StableHLO", {node: "it runs on the host" if node.host else "c2jax lacks it" for node in untraced})


def export_stablehlo(
    model: Model,
    path: Path,
    example_inputs: Mapping[str, Any],
    outputs: Iterable[str] | None = None,
    *,
    tolerance: float | None = None,
) -> Check:
    """The function takes a dict of inputs and gives a dict. It is in JAX's 32-bit mode, unless weights are float64."""
    import_extra("flatbuffers")
    cut = Cut(model, outputs)
    require_traceable(cut)
    fed = cut.admit(example_inputs)
    params = {name: cut.params[name] for name in cut.free if name in cut.params and name not in fed}
    if strings := [name for name, x in (fed | params).items() if is_strings(x)]:
        raise BlobError(f"Blob {strings[0]!r} holds strings, which StableHLO lacks. Export to ONNX instead.")
    if sum(as_array(x).nbytes for x in params.values()) > MOST_BYTES:
        raise BlobError("The weights exceed the 2 GB that such a file holds. Export to ONNX or safetensors instead.")
    cut.answers(fed)  # raises if the examples do not suit the net
    function, batched = as_function(cut.net), batched_inputs(cut, fed)

    def net(inputs: Mapping[str, Any]) -> dict[str, Any]:
        # Range checks cannot be serialized. With no kind of error asked for, checkify takes them out.
        _, results = checkify.checkify(lambda fed: function({**params, **fed}), frozenset())(inputs)
        return {name: y.data if isinstance(y, Int8Tensor) else y for name, y in results.items()}

    with staged(path) as draft:
        with jax.enable_x64(cut.wide), limits.enforced(False):
            exported, fixed_by = _lower(jax.jit(net), fed, batched)
        draft.write_bytes(exported.serialize())
        loaded = export.deserialize(bytearray(draft.read_bytes()))

        def run(inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
            with jax.enable_x64(cut.wide):
                return jax.tree.map(np.asarray, loaded.call(dict(inputs)))

        check = check_answers(cut, fed, run, () if fixed_by else batched, tolerance)
    return check.noting(f"The batch size is fixed, because of {fixed_by}.") if fixed_by else check


def _lower(function: Any, fed: Mapping[str, np.ndarray], batched: Sequence[str]) -> tuple[export.Exported, str]:
    """Export with a symbolic batch size. If JAX cannot trace that, fix the size and name the operator at fault.

    Each input gets a size of its own, as images and their boxes need. Failing that, those that are equally long
    in the example share one, as the two sides of an Add must.
    """

    def attempt(sizes: Mapping[str, str]) -> export.Exported:
        scope, dtype = export.SymbolicScope(), jax.dtypes.canonicalize_dtype
        shapes = {n: export.symbolic_shape(f"{size}, ...", scope=scope, like=fed[n].shape) for n, size in sizes.items()}
        specs = {name: jax.ShapeDtypeStruct(shapes.get(name, x.shape), dtype(x.dtype)) for name, x in fed.items()}
        return export.export(function, platforms=PLATFORMS)(specs)

    for labels in range(len(batched)), [len(fed[name]) for name in batched]:
        try:
            return attempt({name: f"n{label}" for name, label in zip(batched, labels, strict=True)}), ""
        except OperatorError as error:
            cause = str(error).partition(" -> ")[0]
    return attempt({}), cause
