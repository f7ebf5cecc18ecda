"""The models as one would write them in eager PyTorch, with the same parameters."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks import data

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
torch.backends.cudnn.benchmark = True
torch.backends.cudnn.allow_tf32 = False


def seeded(name: str, layer: nn.Conv2d | nn.Linear) -> nn.Module:
    layer.weight.data = torch.from_numpy(data.weight(name + "_w", layer.weight.shape))
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


def normed(name: str, inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(seeded(name, conv), nn.BatchNorm2d(outputs))


class Classifier(nn.Module):
    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)

    def forward(self, data: Tensor, label: Tensor) -> Tensor:
        return functional.cross_entropy(self.layers(data), label.long())


def lenet() -> nn.Module:
    return Classifier(
        *(seeded("conv1", nn.Conv2d(1, 20, 5)), nn.MaxPool2d(2)),
        *(seeded("conv2", nn.Conv2d(20, 50, 5)), nn.MaxPool2d(2), nn.Flatten()),
        *(seeded("hidden", nn.Linear(800, 500)), nn.ReLU(inplace=True)),
        seeded("logits", nn.Linear(500, 10)),
    )


class Block(nn.Module):
    def __init__(self, name: str, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        first, second = normed(name + "_a", inputs, outputs, 3, stride), normed(name + "_b", outputs, outputs, 3)
        self.branch = nn.Sequential(first, nn.ReLU(inplace=True), second)
        self.skip = nn.Identity() if stride == 1 else normed(name + "_skip", inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return (self.branch(x) + self.skip(x)).relu_()


def resnet20() -> nn.Module:
    return Classifier(
        *(normed("stem", 3, 16, 3), nn.ReLU(inplace=True)),
        *(Block(f"res{i}", 16 << max(i - 1, 0) // 3, 16 << i // 3) for i in range(9)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), seeded("logits", nn.Linear(64, 10))),
    )


def stack(model: str) -> nn.Module:
    (width, *size), layers = data.STACKS[model]
    conv, norm, pool = (getattr(nn, f"{kind}{len(size)}d") for kind in ("Conv", "BatchNorm", "AdaptiveAvgPool"))
    modules = []
    for i, (outputs, kernel, stride, groups) in enumerate(layers):
        layer = conv(width, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
        modules += [seeded(f"conv{i}", layer), norm(outputs), nn.ReLU(inplace=True)]
        width = outputs
    return Classifier(*modules, pool(1), nn.Flatten(), seeded("logits", nn.Linear(width, 10)))


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(data.LSTM_WIDTH, data.LSTM_WIDTH, 2)
        for name, parameter in self.lstm.named_parameters():
            kind, source, layer = name.split("_")
            blob = f"lstm/layer_{layer[1:]}/{'i2h' if source == 'ih' else 'gates_t'}_w"
            values = data.weight(blob.replace("layer_0/i2h", "i2h"), parameter.shape) * (kind == "weight")
            gates = values.reshape(4, -1)[[0, 1, 3, 2]]  # Caffe2 has the output gate third
            parameter.data = torch.from_numpy(gates.reshape(values.shape))
        self.start = nn.Parameter(torch.zeros(2, 2, 1, data.LSTM_WIDTH))  # Caffe2 learns the first states

    def forward(self, data: Tensor, target: Tensor, lengths: Tensor) -> Tensor:
        y = self.lstm(data, tuple(self.start.repeat(1, 1, len(lengths), 1)))[0]
        return functional.mse_loss(y, target, reduction="sum") / (2 * len(data) * data.shape[2])


def trainer(model: str) -> Callable[[dict[str, np.ndarray]], np.ndarray]:
    module = (
        stack(model) if model in data.STACKS else {"lenet": lenet, "resnet20": resnet20, "lstm": Recurrent}[model]()
    ).to(DEVICE)
    optimizer = torch.optim.SGD(module.parameters(), data.LEARNING_RATE, data.MOMENTUM, nesterov=True)

    def step(batch: dict[str, np.ndarray]) -> np.ndarray:
        optimizer.zero_grad()
        loss = module(**{name: torch.from_numpy(value).to(DEVICE) for name, value in batch.items()})
        loss.backward()
        optimizer.step()
        return loss.numpy(force=True)

    return step


LAYERS: dict[str, Callable[..., Tensor]] = {
    "Conv": lambda *xs, stride, pad, group=1, **_: functional.conv2d(*xs, stride=stride, padding=pad, groups=group),
    "SpatialBN": lambda x, scale, bias, mean, var, **_: functional.batch_norm(x, mean, var, scale, bias),
    "Relu": torch.relu_,
    "Sum": torch.add,
    "MaxPool": lambda x, kernel, stride, pad=0: functional.max_pool2d(x, kernel, stride, pad),
    "AveragePool": lambda x, global_pooling: x.mean((2, 3)),
    "FC": lambda *xs, **_: functional.linear(*xs),
    "Softmax": lambda x: x.float().softmax(1),
}


def predictor(folder: Path, output: str, precision: str) -> Callable[[dict[str, np.ndarray]], np.ndarray]:
    """ResNet-50 or MobileNetV2, channels-last in bfloat16, as PyTorch advises."""
    import c2jax

    def placed(array: Any) -> Tensor:
        tensor = torch.from_numpy(array).to(DEVICE).to(getattr(torch, precision))
        return tensor.to(memory_format=torch.channels_last) if tensor.ndim == 4 and precision != "float32" else tensor

    model = c2jax.load_model(folder, device="cpu")
    weights = {name: placed(np.array(value)) for name, value in model.params.items()}
    steps = [(LAYERS[op.type], [*op.input], op.output[0], {a.name: a.i for a in op.arg}) for op in model.net.op]

    @torch.inference_mode()
    def predict(fed: dict[str, np.ndarray]) -> np.ndarray:
        blobs = weights | {name: placed(value) for name, value in fed.items()}
        for layer, inputs, result, arguments in steps:
            blobs[result] = layer(*(blobs[name] for name in inputs), **arguments)
        return blobs[output].numpy(force=True)

    return predict
