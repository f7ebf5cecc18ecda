"""What each contestant does. An entry takes a row's settings and returns one call's work, which gives an answer.

Where each call needs setting up off the clock, the entry yields the calls instead.
Each runs in a process of its own and imports only its own library, so that counts towards its first answer.
"""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import data


def _as_caffe2() -> None:
    import c2jax.compat

    c2jax.compat.install()


def _inputs(path: str, batch: int | None) -> dict[str, np.ndarray]:
    """The examples repeat, if the batch is larger than the file."""
    return {name: np.resize(x, (batch, *x.shape[1:])) if batch else x for name, x in np.load(path).items()}


def write_model(*, model: str, folder: str) -> Callable[[], Any]:
    _as_caffe2()
    from benchmarks import models

    np.savez(Path(folder, "inputs.npz"), data=data.uniform("data", (8, 3, 224, 224), -2, 2))
    return lambda: models.save(model, Path(folder))


def write_int8(*, folder: str, inputs: str, new_folder: str) -> Callable[[], Any]:
    from benchmarks import quantized

    return partial(quantized.save, folder, _inputs(inputs, None)["data"], new_folder)


def write_onnx(*, folder: str, inputs: str, outputs: list[str], onnx: str) -> Callable[[], Any]:
    import c2jax

    def export() -> None:
        c2jax.export_onnx(c2jax.load_model(folder), onnx, _inputs(inputs, 1), outputs)

    return export


def c2jax_predict(
    *, folder: str, inputs: str, outputs: list[str], batch: int | None, precision: Any = "float32"
) -> Callable[[], Any]:
    import c2jax

    model, fed = c2jax.load_model(folder, precision=precision), _inputs(inputs, batch)

    def predict() -> np.ndarray:
        results = model(fed, outputs=outputs)
        return next(iter([np.asarray(results[name]) for name in outputs]))

    return predict


def caffe2_predict(
    *, folder: str, inputs: str, outputs: list[str], batch: int | None, ideep: bool = False
) -> Callable[[], Any]:
    from caffe2.proto import caffe2_pb2
    from caffe2.python import core, transformations, workspace

    predict_file, init_file = sorted(Path(folder).glob("*.pb"), key=lambda path: "init" in path.name)
    net, fed = core.Net(caffe2_pb2.NetDef.FromString(predict_file.read_bytes())), _inputs(inputs, batch)
    device = core.DeviceOption(caffe2_pb2.IDEEP if ideep else caffe2_pb2.CPU)
    workspace.RunNetOnce(init_file.read_bytes())
    for name in workspace.Blobs() if ideep else ():
        workspace.FeedBlob(name, workspace.FetchBlob(name), device)
    for name, value in fed.items():
        workspace.FeedBlob(name, value, device)
    if ideep:
        for op in net.Proto().op:
            op.device_option.CopyFrom(device)
        transformations.optimizeForMKLDNN(net)
    workspace.CreateNet(net)

    def predict() -> np.ndarray:
        for name, value in fed.items():
            workspace.FeedBlob(name, value, device)
        workspace.RunNet(net)
        return workspace.FetchBlobs(outputs)[0]

    return predict


def onnxruntime_predict(*, onnx: str, inputs: str, outputs: list[str], batch: int | None) -> Callable[[], Any]:
    import onnxruntime

    options, fed = onnxruntime.SessionOptions(), _inputs(inputs, batch)
    options.intra_op_num_threads = cores()  # it would count the whole machine's
    session = onnxruntime.InferenceSession(onnx, options, ["CPUExecutionProvider"])
    return lambda: session.run(outputs, fed)[0]


def openvino_predict(*, onnx: str, inputs: str, outputs: list[str], batch: int | None) -> Callable[[], Any]:
    import openvino

    core, fed = openvino.Core(), _inputs(inputs, batch)
    model = core.read_model(onnx)
    model.reshape({name: list(x.shape) for name, x in fed.items()})
    # It would choose bfloat16 where the processor has it, and one thread for two that share a core.
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": cores(), "ENABLE_HYPER_THREADING": True}
    request = core.compile_model(model, "CPU", {"PERFORMANCE_HINT": "LATENCY", **settings}).create_infer_request()
    return lambda: request.infer(fed, share_inputs=True)[outputs[0]]


def torch_predict(*, folder: str, inputs: str, outputs: list[str], batch: int, precision: str) -> Callable[[], Any]:
    from benchmarks import eager

    return partial(eager.predictor(Path(folder), outputs[0], precision), _inputs(inputs, batch))


def c2jax_train(*, model: str, batch: int) -> Callable[[], Any]:
    _as_caffe2()
    import c2jax
    from benchmarks import models

    m, ws = models.build(model), c2jax.Workspace()
    for name, value in models.take_weights(m):
        ws |= {name: value}
    ws = c2jax.run(m.param_init_net, ws)

    def step(fed: dict[str, np.ndarray]) -> np.ndarray:
        nonlocal ws
        ws = c2jax.run(m.net, ws | fed, keep=["loss"], donate=True)
        return ws.fetch("loss")

    return _cycle(step, model, batch)


def caffe2_train(*, model: str, batch: int) -> Callable[[], Any]:
    from caffe2.python import workspace

    from benchmarks import models

    m = models.build(model)
    for name, value in itertools.chain(models.take_weights(m), data.batches(model, batch)[0].items()):
        workspace.FeedBlob(name, value)
    workspace.RunNetOnce(m.param_init_net)
    workspace.CreateNet(m.net)

    def step(fed: dict[str, np.ndarray]) -> np.ndarray:
        for name, value in fed.items():
            workspace.FeedBlob(name, value)
        workspace.RunNet(m.net)
        return workspace.FetchBlob("loss")

    return _cycle(step, model, batch)


def script_train(*, model: str, batch: int) -> Callable[[], Any]:
    """Caffe2's own script on c2jax."""
    _as_caffe2()
    return caffe2_train(model=model, batch=batch)


def torch_train(*, model: str, batch: int) -> Callable[[], Any]:
    from benchmarks import eager

    return _cycle(eager.trainer(model), model, batch)


def _cycle(step: Callable[[dict[str, np.ndarray]], Any], model: str, batch: int) -> Callable[[], Any]:
    batches = itertools.cycle(data.batches(model, batch))
    return lambda: step(next(batches))


def small_call(*, bare: bool) -> Callable[[], Any]:
    """Ten operators, in a workspace of 1,000 blobs or as a jitted function of the 11 that they read."""
    import jax

    import c2jax
    from c2jax.proto import NetDef

    net, blobs = NetDef(), {"h0": data.weight("h0", (4, 8))}
    for i in range(5):
        net.op.add(type="FC", input=[f"h{i}", f"w{i}", f"b{i}"], output=[f"z{i}"])
        net.op.add(type="Relu", input=[f"z{i}"], output=[f"h{i + 1}"])
        blobs.update({name: data.weight(name, shape) for name, shape in [(f"w{i}", (8, 8)), (f"b{i}", (8,))]})
    ws = c2jax.Workspace({**blobs, **{f"other{i}": [0.0] for i in range(1000 - len(blobs))}})
    function, read = jax.jit(c2jax.as_function(net, [op.output[0] for op in net.op])), {n: ws[n] for n in blobs}
    return lambda: np.asarray((function(read) if bare else c2jax.run(net, ws))["h5"])


def first_run(*, operators: int) -> Iterator[Callable[[], Any]]:
    """`CreateNet` and one `RunNet`, of a net that the process has never seen.

    The first call, which no round times, takes a short net. It pays what a process pays only once, which would
    otherwise flatter the longer net's ratio.
    """
    _as_caffe2()
    from caffe2.python import workspace

    from benchmarks import models

    def run(net: Any) -> np.ndarray:
        workspace.CreateNet(net)
        workspace.RunNet(net)
        return workspace.FetchBlob(net.Proto().op[-1].output[0])

    for seed in itertools.count():
        net, blobs = models.random_net(operators if seed else 30, seed)
        _start_over(blobs)
        yield partial(run, net)


def one_operator(*, blobs: int) -> Callable[[], Any]:
    """`RunNet` of a Relu, in a workspace of that many blobs."""
    _as_caffe2()
    from caffe2.python import core, workspace

    net = core.Net("one")
    net.Relu("x", "y")
    _start_over({name: data.weight(name, (4, 8)) for name in ["x", *(f"other{i}" for i in range(blobs - 2))]})
    workspace.CreateNet(net)

    def run() -> np.ndarray:
        workspace.RunNet(net)
        return workspace.FetchBlob("y")

    return run


def renamed_net(*, fresh: bool) -> Iterator[Callable[[], Any]]:
    """`RunNetOnce` of the same ten operators, built anew for each call. With `fresh`, no blob name recurs."""
    _as_caffe2()
    from caffe2.python import workspace

    from benchmarks import models

    def run(net: Any) -> np.ndarray:
        workspace.RunNetOnce(net)
        return workspace.FetchBlob(net.Proto().op[-1].output[0])

    for call in itertools.count():
        net, blobs = models.random_net(10, 0, prefix=f"call{call * fresh}/")
        net.Proto().name = "renamed"  # each new Net gets a name of its own
        _start_over(blobs)
        yield partial(run, net)


def new_shapes(*, script: str, on_c2jax: bool, **settings: Any) -> Iterator[Callable[[], Any]]:
    if on_c2jax:
        _as_caffe2()
    from benchmarks import shapes

    yield from getattr(shapes, script)(**settings)


def _start_over(blobs: dict[str, np.ndarray]) -> None:
    from caffe2.python import workspace

    workspace.ResetWorkspace()
    for name, value in blobs.items():
        workspace.FeedBlob(name, value)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
