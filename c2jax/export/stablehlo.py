"""A model and its weights as one serialized `jax.export.Exported`, which JAX runs without c2jax."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import export
from jax.experimental import checkify

from c2jax import limits
from c2jax.errors import BlobError, OperatorError, listing
from c2jax.export.axes import Axes, Axis, DynamicAxes, check_sizes
from c2jax.export.checking import Check, Checker
from c2jax.export.extras import import_extra
from c2jax.export.staging import staged
from c2jax.export.subgraphs import Subgraph, as_array, is_random
from c2jax.features.layout import Layout
from c2jax.ir.table import find
from c2jax.model import Model
from c2jax.runtime.function import as_function
from c2jax.values import Int8Tensor, is_strings

PLATFORMS = "cpu", "cuda", "tpu"
MOST_BYTES = 2**31 - 2**26  # of weights: a flat buffer ends at 2 GB


def require_traceable(subgraph: Subgraph) -> None:
    untraced = [node for node in subgraph.nodes if node.host or not find(node.site.type)]
    subgraph.refuse("StableHLO", {node: "it runs on the host" if node.host else "c2jax lacks it" for node in untraced})


def export_stablehlo(
    model: Model,
    path: Path,
    example_inputs: Mapping[str, Any],
    outputs: Iterable[str] | None = None,
    *,
    dynamic_axes: DynamicAxes | None = None,
    tolerance: float | None = None,
) -> Check:
    """The function takes a dict of inputs and gives a dict. If the net draws random numbers, it takes a key too.

    The batch and a recurrent net's steps are symbolic where they can be. The `dynamic_axes` must be.
    """
    import_extra("flatbuffers")
    subgraph = Subgraph(model, outputs)
    require_traceable(subgraph)
    fed = subgraph.examples(example_inputs)
    params = {name: subgraph.params[name] for name in subgraph.free if name in subgraph.params and name not in fed}
    if strings := [name for name, x in (fed | params).items() if is_strings(x)]:
        raise BlobError(f"Blob {strings[0]!r} holds strings, which StableHLO lacks. Export to ONNX instead.")
    if sum(as_array(x).nbytes for x in params.values()) > MOST_BYTES:
        raise BlobError("The weights exceed the 2 GB that such a file holds. Export to ONNX or safetensors instead.")
    subgraph.answers(fed)  # raises if the examples do not suit the net
    axes = Axes.of(subgraph, fed, dynamic_axes)
    asked = _asked_for(axes, fed, dynamic_axes or {})
    lists = (Layout.stored_in(model.net) or Layout()).ragged
    key = [jax.random.key(0)] if any(map(is_random, subgraph.nodes)) else []

    def checked(part: Subgraph, inputs: Mapping[str, Any], *key: jax.Array) -> tuple[list[Any], dict[str, jax.Array]]:
        """Whether each of the net's checks failed, and its results."""
        function = partial(as_function(part.net), key=key[0] if key else None)
        error, results = checkify.checkify(lambda fed: function({**params, **fed}))(inputs)
        return [*error._pred.values()], {n: y.data if isinstance(y, Int8Tensor) else y for n, y in results.items()}

    def net(inputs: Mapping[str, Any], *key: jax.Array) -> dict[str, jax.Array]:
        failures, results = checked(subgraph, inputs, *key)
        unmarked = [name for name, y in results.items() if y.dtype.kind in "bu"]
        if failures and unmarked and checked(Subgraph(model, unmarked), inputs, *key)[0]:
            raise BlobError(
                f"StableHLO cannot raise an error for a bad input, and {listing(unmarked)} cannot hold NaN to show it. "
                "Export to ONNX, or end the net at floats with --blob."
            )
        return {name: _poisoned(y, failures) if name not in unmarked else y for name, y in results.items()}

    with staged(path) as temporary:
        with jax.enable_x64(True), limits.enforced(False), subgraph.rounding(fed):
            exported, fixed_by = _lower(jax.jit(net), fed, axes, asked, lists, key)
        temporary.write_bytes(exported.serialize())
        loaded = export.deserialize(bytearray(temporary.read_bytes()))

        def run(inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
            with jax.enable_x64(True):
                return jax.tree.map(np.asarray, loaded.call(dict(inputs), *key))

        checker, free = Checker(subgraph, fed, run, tolerance), asked if fixed_by else axes
        check = check_sizes(checker, free, checker.on_larger_batch(free.batch, checker.on_examples()))
    if fixed_by:
        check = check.noting(f"The batch size is fixed, because of {fixed_by}.")
    if wide := [name for name, x in fed.items() if x.itemsize == 8]:
        check = check.noting(f"Call it under jax.enable_x64(True), because of the 64-bit inputs {listing(wide)}.")
    return check.noting("Pass a jax.random.key as its second argument.") if key else check


def _asked_for(axes: Axes, fed: Mapping[str, np.ndarray], dynamic_axes: DynamicAxes) -> Axes:
    stated = {(str(name), axis % fed[str(name)].ndim) for name, listed in dynamic_axes.items() for axis in listed}
    return Axes({}, {axis: label for axis, label in axes.labels.items() if axis in stated})


def _poisoned(y: jax.Array, failures: Sequence[jax.Array]) -> jax.Array:
    """After a failed check, NaN or the lowest integer: a file for plain JAX cannot call back to raise an error."""
    mark = np.iinfo(y.dtype).min if y.dtype.kind == "i" else np.nan
    return jnp.where(jnp.stack(failures).any(), np.array(mark, y.dtype), y) if failures else y


def _lower(
    function: Any,
    fed: Mapping[str, np.ndarray],
    axes: Axes,
    asked: Axes,
    lists: Mapping[str, str],
    key: Sequence[jax.Array],
) -> tuple[export.Exported, str]:
    """Export with symbolic `axes`. If JAX cannot trace that, keep those `asked` for and name the operator at fault.

    Each input gets a batch size of its own, as images and their boxes need. Failing that, those that are equally long
    in the example share one, as the two sides of an Add must, unless `lists` gives them different lengths.
    """

    def attempt(labels: Mapping[Axis, Hashable]) -> export.Exported:
        names = {label: _symbol(label, index) for index, label in enumerate(dict.fromkeys(labels.values()))}
        scope, specs = export.SymbolicScope(), {}
        for name, x in fed.items():
            sizes = [names[labels[name, axis]] if (name, axis) in labels else str(n) for axis, n in enumerate(x.shape)]
            specs[name] = jax.ShapeDtypeStruct(export.symbolic_shape(", ".join(sizes), scope=scope), x.dtype)
        return export.export(function, platforms=PLATFORMS)(specs, *key)

    shared = {
        (name, axis): (axes.batch.get(name) == axis, lists.get(name), fed[name].shape[axis])
        for name, axis in axes.labels
    }
    for labels in axes.labels, {**shared, **asked.named}:
        try:
            return attempt(labels), ""
        except OperatorError as error:
            cause = str(error).partition(" -> ")[0]
    return attempt(asked.named), cause


def _symbol(label: Hashable, index: int) -> str:
    """A blob's name may have characters that a dimension's cannot."""
    is_valid = isinstance(label, str) and re.fullmatch(r"(?!(mod|floordiv|max|min|n\d+)$)[A-Za-z]\w*", label, re.ASCII)
    return str(label) if is_valid else f"n{index}"
