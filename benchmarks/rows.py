"""The rows of the tables: what is raced, and against whom."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import data
from benchmarks.race import Entry, Race, once

CAFFE2, IDEEP, ONNX_RUNTIME, PYTORCH, SCRIPT = "Caffe2", "IDEEP", "ONNX Runtime", "PyTorch", "c2jax as Caffe2"
OPENVINO, PYTHON_311 = "OpenVINO", "Python 3.11"  # the second is c2jax there
MODELS = {"resnet50": "ResNet-50", "mobilenet_v2": "MobileNetV2", "squeezenet": "SqueezeNet 1.1"}


@dataclass(frozen=True)
class Field:
    """The peers that take part, each with its Python, and a folder for the models."""

    pythons: Mapping[str, str]
    scratch: Path

    def peers(self, entries: Mapping[str, tuple[str, Mapping[str, Any]]]) -> dict[str, Entry]:
        # IDEEP's fused convolutions give wrong answers with AVX-512 on some processors.
        return {
            name: Entry(*entry, self.pythons[name], if_wrong={"DNNL_MAX_CPU_ISA": "AVX2"} if name == IDEEP else {})
            for name, entry in entries.items()
            if name in self.pythons
        }

    def files(self, model: str) -> dict[str, Any]:
        folder = self.scratch / model
        _write(folder, Entry("write_model", {"model": model, "folder": str(folder)}))
        return {"folder": str(folder), "inputs": str(folder / "inputs.npz")}

    def int8_files(self, model: str) -> dict[str, Any]:
        floats, folder = self.files(model), self.scratch / f"{model}_int8"
        _write(folder, Entry("write_int8", floats | {"new_folder": str(folder)}))
        return floats | {"folder": str(folder)}


def _write(folder: Path, writer: Entry) -> None:
    if not (folder / "predict_net.pb").exists():
        folder.mkdir(exist_ok=True)
        once(writer)


class Row(NamedTuple):
    table: str
    title: str
    race: Callable[[Field], Race]
    most_rounds: int | None = None


def predicting(
    field: Field, files: Mapping[str, Any], outputs: Sequence[str], batch: int | None, tolerance: float, **own: Any
) -> Race:
    """The first of `outputs` is compared."""
    asked = {"inputs": files["inputs"], "outputs": outputs}
    both, onnx = {**files, **asked, "batch": batch}, field.scratch / f"{Path(files['folder']).name}.onnx"
    if field.pythons.keys() & {ONNX_RUNTIME, OPENVINO} and not onnx.exists():
        once(Entry("write_onnx", {**files, **asked, "onnx": str(onnx)}))
    exported = asked | {"onnx": str(onnx), "batch": batch}
    peers = {
        CAFFE2: ("caffe2_predict", both),
        IDEEP: ("caffe2_predict", both | {"ideep": True}),
        ONNX_RUNTIME: ("onnxruntime_predict", exported),
        OPENVINO: ("openvino_predict", exported),
        PYTHON_311: ("c2jax_predict", both | own),
    }
    return Race({"c2jax": Entry("c2jax_predict", both | own), **field.peers(peers)}, tolerance)


def _only(field: Field, *peers: str) -> Field:
    return Field({name: python for name, python in field.pythons.items() if name in peers}, field.scratch)


def _inference(model: str, batch: int, field: Field) -> Race:
    return predicting(field, field.files(model), ["prob"], batch, 1e-4)


def _bfloat16(field: Field) -> Race:
    fast = _only(field, IDEEP, ONNX_RUNTIME, OPENVINO)
    return predicting(fast, field.files("resnet50"), ["prob"], 1, 0.02, precision="bfloat16")


def _int8(model: str, field: Field) -> Race:
    """Engines round differently, and each layer passes on a difference of one level."""
    return predicting(_only(field, ONNX_RUNTIME, OPENVINO, PYTHON_311), field.int8_files(model), ["prob"], 1, 0.05)


def _training(model: str, batch: int, field: Field) -> Race:
    settings = {"model": model, "batch": batch}
    peers = {CAFFE2: ("caffe2_train", settings), PYTHON_311: ("c2jax_train", settings)}
    # The recommenders must first meet all of their batches, whose lists differ in length.
    if not (batches := {"dlrm": 16, "towers": 32}.get(model)):
        peers[PYTORCH] = "torch_train", settings
    own = {"c2jax": Entry("c2jax_train", settings), SCRIPT: Entry("script_train", settings)}
    return Race(own | field.peers(peers), 1e-3, calls=batches or 4)


def _gpu_inference(model: str, batch: int, precision: str, field: Field) -> Race:
    settings = field.files(model) | {"outputs": ["prob"], "batch": batch, "precision": precision}
    entries = {"c2jax": Entry("c2jax_predict", settings), **field.peers({PYTORCH: ("torch_predict", settings)})}
    return _on_gpu(Race(entries, 1e-4 if precision == "float32" else 0.05))


def _gpu_training(model: str, batch: int, field: Field) -> Race:
    return _on_gpu(_training(model, batch, _only(field, PYTORCH)))


def _on_gpu(race: Race) -> Race:
    return replace(race, entries={name: replace(entry, gpu=True) for name, entry in race.entries.items()})


def _first_answer(field: Field) -> Race:
    return Race(predicting(_only(field, CAFFE2), field.files("resnet50"), ["prob"], 1, 1e-4).entries, fresh=True)


def _new_shapes(script: str, field: Field) -> Race:
    settings = {"script": script} | ({"folder": field.files("resnet50")["folder"]} if script == "photos" else {})
    peers = field.peers({CAFFE2: ("new_shapes", settings | {"on_c2jax": False})})
    return Race({"c2jax": Entry("new_shapes", settings | {"on_c2jax": True}), **peers}, 1e-3, calls=5)


def _call(field: Field) -> Race:
    return Race({name: Entry("small_call", {"bare": name != "c2jax"}) for name in ("c2jax", "a bare jitted call")})


def _size(field: Field) -> Race:
    sizes = {"c2jax": 5000, "500 operators": 500}
    return Race({name: Entry("first_run", {"operators": n}) for name, n in sizes.items()}, None)


def _blobs(field: Field) -> Race:
    counts = {"c2jax": 10_000, "1,000 blobs": 1000}
    return Race({name: Entry("one_operator", {"blobs": n}) for name, n in counts.items()}, calls=3)


def _names(field: Field) -> Race:
    return Race(
        {name: Entry("renamed_net", {"fresh": name == "c2jax"}) for name in ("c2jax", "the same names")}, calls=3
    )


_TABLES_GB = data.TABLES * data.TABLE_ROWS * data.TABLE_WIDTH * 4 / 1e9
ROWS = {
    **{
        f"{model}-{batch}": Row("inference", f"{title}, batch {batch}", partial(_inference, model, batch))
        for batch in (1, 8)
        for model, title in MODELS.items()
    },
    "bfloat16": Row("inference", "ResNet-50 in bfloat16, batch 1", _bfloat16),
    **{
        f"{model}-int8": Row("inference", f"{MODELS[model]} in int8, batch 1", partial(_int8, model))
        for model in ("resnet50", "mobilenet_v2")
    },
    "lenet": Row("training", "LeNet, batch 64", partial(_training, "lenet", 64)),
    "resnet20": Row("training", "ResNet-20, batch 64", partial(_training, "resnet20", 64)),
    "separable": Row("training", "Depthwise-separable convolutions, batch 32", partial(_training, "separable", 32)),
    "grouped": Row("training", "Grouped convolutions, batch 16", partial(_training, "grouped", 16)),
    "volumes": Row("training", "Strided 3-D convolutions, batch 4", partial(_training, "volumes", 4)),
    "lstm": Row("training", f"LSTM, 2 layers of {data.LSTM_WIDTH}, batch 32", partial(_training, "lstm", 32)),
    "dlrm": Row("training", f"DLRM, {_TABLES_GB:.1f} GB of tables, batch 256", partial(_training, "dlrm", 256)),
    "towers": Row("training", "Two towers over lists of changing length, batch 512", partial(_training, "towers", 512)),
    "first": Row("overhead", "ResNet-50's first answer", _first_answer, 3),
    "photos": Row("overhead", "ResNet-50 on an image of a new size", partial(_new_shapes, "photos"), 5),
    "sentences": Row("overhead", "An LSTM's training step on a new shape", partial(_new_shapes, "sentences"), 5),
    "operators": Row("overhead", "One operator on a new shape", partial(_new_shapes, "operators"), 5),
    "call": Row("overhead", "A cached call of 10 operators among 1,000 blobs", _call, 5),
    "size": Row("overhead", "The first `RunNet` of 5,000 operators", _size, 3),
    "blobs": Row("overhead", "`RunNet` of one operator among 10,000 blobs", _blobs, 5),
    "names": Row("overhead", "`RunNetOnce` of 10 operators under fresh blob names", _names, 5),
    **{
        f"gpu-{model}-{batch}{'-bfloat16' * (precision != 'float32')}": Row(
            "gpu", f"{MODELS[model]} in {precision}, batch {batch}", partial(_gpu_inference, model, batch, precision)
        )
        for model, batch, precision in [
            ("resnet50", 1, "float32"),
            ("resnet50", 32, "float32"),
            ("resnet50", 32, "bfloat16"),
            ("mobilenet_v2", 1, "float32"),
        ]
    },
    **{
        f"gpu-{model}": Row("gpu", f"Training {title}, batch {batch}", partial(_gpu_training, model, batch))
        for model, title, batch in [("resnet20", "ResNet-20", 64), ("lstm", "the LSTM", 32), ("dlrm", "DLRM", 256)]
    },
}
