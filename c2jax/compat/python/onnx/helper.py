"""`caffe2.python.onnx.helper`: running, timing and storing nets apart from the current workspace."""

import os
import time
from pathlib import Path
from typing import Any

from c2jax.compat.python.onnx.backend_rep import as_outputs, by_name
from c2jax.compat.python.onnx.workspace import Workspace
from c2jax.io.nets import load_net
from c2jax.proto import NetDef, OperatorDef


def c2_native_run_op(op_def: OperatorDef, inputs: Any) -> tuple[Workspace, tuple[Any, ...]]:
    space = Workspace()
    for name, x in by_name(inputs, op_def.input).items():
        space.FeedBlob(name, x, op_def.device_option)
    space.RunOperatorOnce(op_def)
    return space, as_outputs(op_def.output, space.FetchBlobs(op_def.output))


def c2_native_run_net(
    init_net: NetDef | None, predict_net: NetDef, inputs: Any, debug_arg: Any = None
) -> tuple[Workspace, tuple[Any, ...]]:
    """A list is for the external inputs that the init net leaves out or, if it is not as long, for the first ones."""
    space = Workspace()
    if init_net is not None:
        space.RunNetOnce(init_net)
    names = [name for name in predict_net.external_input if not space.HasBlob(name)]
    count = len(inputs) if isinstance(inputs, list | tuple) else 1
    for name, x in by_name(inputs, predict_net.external_input[:count] if count > len(names) else names).items():
        space.FeedBlob(name, x, predict_net.device_option)
    space.RunNetOnce(predict_net)
    return space, as_outputs(predict_net.external_output, space.FetchBlobs(predict_net.external_output))


def load_caffe2_net(file: str | os.PathLike[str]) -> NetDef:
    return load_net(file)


def save_caffe2_net(net: NetDef, file: str | os.PathLike[str], output_txt: bool = False) -> None:
    """With `output_txt`, the text form goes beside it: `net.pbtxt` for `net.pb`."""
    Path(file).write_bytes(net.SerializeToString())
    if output_txt:
        Path(f"{os.fspath(file)}txt").write_text(str(net), "utf-8")


def benchmark_caffe2_model(
    init_net: NetDef | None,
    predict_net: NetDef,
    warmup_iters: int = 3,
    main_iters: int = 10,
    layer_details: bool = True,
) -> float:
    """The milliseconds of a run. The init net must fill the inputs too."""
    space = Workspace()
    if init_net is not None:
        space.RunNetOnce(init_net)
    space.CreateNet(predict_net)
    return float(space.BenchmarkNet(predict_net.name, warmup_iters, main_iters, layer_details)[0])


def benchmark_pytorch_model(
    model: Any, inputs: Any, training: bool = False, warmup_iters: int = 3, main_iters: int = 10, verbose: bool = False
) -> float:
    """The milliseconds of `model(*inputs)`, in whichever mode the model is."""
    for _ in range(warmup_iters):
        model(*inputs)
    start = time.perf_counter()
    for _ in range(main_iters):
        model(*inputs)
    return 1000 * (time.perf_counter() - start) / max(main_iters, 1)
