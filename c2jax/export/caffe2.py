"""Caffe2's own formats: an init net beside a predict net, binary or text, or a predictor minidb."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from google.protobuf import text_format

from c2jax.errors import BlobError
from c2jax.export.checking import Check, Checker, check_arrays
from c2jax.export.staging import staged
from c2jax.export.subgraphs import Subgraph
from c2jax.io.predictors import fill_size, given_fill, stubs, write_predictor
from c2jax.ir.netdefs import all_operators, unknown_operators
from c2jax.model import Model, load_model
from c2jax.proto import NetDef
from c2jax.values import Value

MOST_BYTES = 2**31 - 2**20  # of weights: a protocol buffer ends at 2 GB


def export_caffe2(
    model: Model,
    path: Path,
    example_inputs: Mapping[str, Any] | None,
    outputs: Iterable[str] | None = None,
    *,
    kind: str,
    tolerance: float | None = None,
) -> Check:
    """`kind` is "pb", "pbtxt" or "minidb". These hold any operator, so a net that cannot be run is still written."""
    subgraph = Subgraph(model, outputs) if outputs else Subgraph.whole(model)
    net = subgraph.net if outputs else model.net
    params = {name: x for name, x in subgraph.params.items() if name in subgraph.free or not outputs}
    inputs = subgraph.inputs if outputs else model.inputs
    net.external_input[:] = dict.fromkeys([*inputs, *net.external_input, *params])
    with staged(path, folder=kind != "minidb") as temporary:
        if kind == "minidb":
            write_predictor(temporary, net, params, inputs, outputs or model.outputs)
            files = [temporary]
        else:
            files = net_files(temporary, kind)
            for file, each in zip(files, [_init_net(net, params, inputs), net], strict=True):
                data = each.SerializeToString() if kind == "pb" else text_format.MessageToBytes(each, as_utf8=True)
                file.write_bytes(data)
        allowed = {op.type for op in all_operators(net)}  # they are all the model's own
        loaded, subgraph = load_model(*files, inputs=inputs, allow=allowed), Subgraph(model, outputs)
        if example_inputs is not None and not unknown_operators(subgraph.net):
            fed = subgraph.admit(example_inputs)
            return Checker(subgraph, fed, Subgraph(loaded, subgraph.outputs).answers, tolerance).on_examples()
        check = check_arrays({name: x for name, x in params.items() if hasattr(x, "shape")}, loaded.params, 1e-6)
        lack = "an example of each input" if example_inputs is None else "operators that c2jax lacks"
        return check.noting(f"Only the weights were compared: running the net takes {lack}.")


def net_files(folder: Path, extension: str) -> list[Path]:
    return [folder / f"{role}_net.{extension}" for role in ("init", "predict")]


def _init_net(net: NetDef, params: Mapping[str, Value], inputs: Iterable[str]) -> NetDef:
    if sum(map(fill_size, params.values())) > MOST_BYTES:
        raise BlobError("The weights exceed the 2 GB that an init net holds. Use --to minidb.")
    init = stubs(f"{net.name}_init", inputs)
    init.op.extend(given_fill(name, x) for name, x in params.items())
    return init
