"""A model as one predictor file, which holds every dtype exactly and names the inputs and outputs."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from c2jax.errors import BlobError, Error
from c2jax.io.predictors import write_predictor
from c2jax.proto import NetDef
from c2jax.values import Value, is_traced

_IN_A_FOLDER = "model.minidb"


def save(path: Path, net: NetDef, params: Mapping[str, Value], inputs: Sequence[str]) -> None:
    if is_traced(params):
        raise BlobError("The model's weights are being traced. Save it outside jit and grad.")
    if path.suffix.lower() == ".onnx":
        raise Error(f"{path} would not be an ONNX file. c2jax.export_onnx writes those.")
    if path.is_dir():
        if any(each.name != _IN_A_FOLDER and not each.name.startswith(".") for each in path.iterdir()):
            raise Error(f"The folder {path} holds other files, which load_model might take instead. Name a file.")
        path /= _IN_A_FOLDER
    net.external_input[:] = dict.fromkeys([*inputs, *net.external_input, *params])
    path.parent.mkdir(parents=True, exist_ok=True)
    write_predictor(path, net, params, inputs, net.external_output)
