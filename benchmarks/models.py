"""The models, written against `caffe2.python`, which is real Caffe2 or c2jax according to the process."""

from __future__ import annotations

import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from caffe2.python import brew, core, model_helper, optimizer, rnn_cell  # type: ignore[import-not-found]

from benchmarks import data


def conv(m: Any, x: Any, name: str, inputs: int, outputs: int, kernel: int, stride: int = 1, **more: Any) -> Any:
    return brew.conv(m, x, name, inputs, outputs, kernel, stride=stride, **{"pad": kernel // 2, **more})


def normed(m: Any, x: Any, name: str, inputs: int, outputs: int, *window: int, test: bool = True, **more: Any) -> Any:
    x = conv(m, x, name, inputs, outputs, *window, no_bias=True, **more)
    return brew.spatial_bn(m, x, name + "_bn", outputs, is_test=test)


def relu(m: Any, x: Any) -> Any:
    return m.net.Relu(x, x)


def classifier(m: Any, x: Any, width: int, classes: int) -> Any:
    return brew.fc(m, m.net.AveragePool(x, "pooled", global_pooling=True), "logits", width, classes)


def resnet50(m: Any) -> None:
    x, width = relu(m, normed(m, "data", "stem", 3, 64, 7, 2)), 64
    x = m.net.MaxPool(x, "pool", kernel=3, stride=2, pad=1)
    for stage, blocks in enumerate([3, 4, 6, 3]):
        for block in range(blocks):
            name, inner, stride = f"res{stage}_{block}", 64 << stage, 2 if stage and not block else 1
            y = relu(m, normed(m, x, name + "_a", width, inner, 1))
            y = relu(m, normed(m, y, name + "_b", inner, inner, 3, stride))
            x = x if block else normed(m, x, name + "_skip", width, 4 * inner, 1, stride)
            y = normed(m, y, name + "_last", inner, 4 * inner, 1)
            x, width = relu(m, m.net.Sum([y, x], name)), 4 * inner
    m.net.Softmax(classifier(m, x, width, 1000), "prob")


def mobilenet_v2(m: Any) -> None:
    """With plain Relu, as Caffe2's published one has."""
    x, width = relu(m, normed(m, "data", "stem", 3, 32, 3, 2)), 32
    stages = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    for stage, (outputs, blocks, stride) in enumerate(stages):
        for block in range(blocks):
            name, inner = f"block{stage}_{block}", 6 * width if stage else width
            y = relu(m, normed(m, x, name + "_wide", width, inner, 1)) if stage else x
            y = relu(m, normed(m, y, name + "_depthwise", inner, inner, 3, 1 if block else stride, group=inner))
            y = normed(m, y, name + ("_last" if block else "_narrow"), inner, outputs, 1)
            x, width = m.net.Sum([y, x], name) if block else y, outputs
    m.net.Softmax(classifier(m, relu(m, normed(m, x, "head", width, 1280, 1)), 1280, 1000), "prob")


def squeezenet(m: Any) -> None:
    """Version 1.1."""
    x, width = relu(m, conv(m, "data", "stem", 3, 64, 3, 2, pad=0)), 64
    for fire, inner in enumerate([16, 16, 32, 32, 48, 48, 64, 64]):
        x = m.net.MaxPool(x, f"pool{fire}", kernel=3, stride=2) if fire in (0, 2, 4) else x
        x = relu(m, conv(m, x, f"squeeze{fire}", width, inner, 1))
        halves = [relu(m, conv(m, x, f"expand{fire}_{kernel}", inner, 4 * inner, kernel)) for kernel in (1, 3)]
        x, width = brew.concat(m, halves, f"fire{fire}"), 8 * inner
    x = relu(m, conv(m, x, "head", width, 1000, 1))
    m.net.Softmax(m.net.AveragePool(x, "logits", global_pooling=True), "prob")


def random_net(operators: int, seed: int, prefix: str = "") -> tuple[Any, dict[str, np.ndarray]]:
    """Cheap operators that each write a new blob, and the blobs to feed.

    Types and operands are drawn at random, so the net has no period that a cache could exploit. Each operator reads
    the result of the one before, so none is dead or repeats another.
    """
    draw, net = random.Random(seed), core.Net("random")
    results, fed = [f"{prefix}x"], {f"{prefix}x": data.weight("x", (4, 8))}
    bounded = list(results)  # as second operands, these keep every value finite
    for i in range(operators):
        kind = draw.choice(["FC", "Relu", "Tanh", "Sigmoid", "Scale", "Add", "Mul", "Sum"])
        operands = draw.choices(bounded[-8:], k={"Add": 1, "Mul": 1, "Sum": 2}.get(kind, 0))
        if kind == "FC":
            layer = draw.randrange(16)
            shapes = {f"w{layer}": (8, 8), f"b{layer}": (8,)}
            fed.update({prefix + name: data.weight(name, shape) for name, shape in shapes.items()})
            operands = [prefix + name for name in shapes]
        arguments = {"scale": draw.uniform(0.5, 1.5)} if kind == "Scale" else {}
        results.append(getattr(net, kind)([results[-1], *operands], f"{prefix}h{i}", **arguments))
        if kind in ("Tanh", "Sigmoid"):
            bounded.append(results[-1])
    return net, fed


def lenet(m: Any) -> None:
    x = m.net.MaxPool(conv(m, "data", "conv1", 1, 20, 5, pad=0), "pool1", kernel=2, stride=2)
    x = m.net.MaxPool(conv(m, x, "conv2", 20, 50, 5, pad=0), "pool2", kernel=2, stride=2)
    _classify(m, brew.fc(m, relu(m, brew.fc(m, x, "hidden", 800, 500)), "logits", 500, 10))


def resnet20(m: Any) -> None:
    x, width = relu(m, normed(m, "data", "stem", 3, 16, 3, test=False)), 16
    for block in range(9):
        name, outputs = f"res{block}", 16 << block // 3
        stride = outputs // width
        y = relu(m, normed(m, x, name + "_a", width, outputs, 3, stride, test=False))
        y = normed(m, y, name + "_b", outputs, outputs, 3, test=False)
        x = x if stride == 1 else normed(m, x, name + "_skip", width, outputs, 1, stride, test=False)
        x, width = relu(m, m.net.Sum([y, x], name)), outputs
    _classify(m, classifier(m, x, width, 10))


def stack(m: Any) -> None:
    (width, *size), layers = data.STACKS[m.name]
    x = "data"
    for i, (outputs, kernel, stride, group) in enumerate(layers):
        window = {"strides": [stride] * len(size), "pads": [kernel // 2] * 2 * len(size), "group": group}
        x = brew.conv_nd(m, x, f"conv{i}", width, outputs, [kernel] * len(size), no_bias=True, **window)
        x, width = relu(m, brew.spatial_bn(m, x, f"conv{i}_bn", outputs, is_test=False)), outputs
    _classify(m, classifier(m, x, width, 10))


def lstm(m: Any) -> None:
    y = rnn_cell.LSTM(m, "data", "lengths", None, data.LSTM_WIDTH, [data.LSTM_WIDTH] * 2, "lstm")[0]
    errors = m.net.SquaredL2Distance([y, "target"], "errors")
    _descend(m, m.net.Scale(m.net.AveragedLoss(errors, "total"), "loss", scale=1 / data.LSTM_WIDTH))


def dlrm(m: Any) -> None:
    """Embedding bags and a dense feature, the dot products of all their pairs, and Adagrad."""

    features = [_layers(m, "data", "bottom", 13, 512, 256, data.TABLE_WIDTH)]
    features += [_bag(m, i, data.TABLE_ROWS, data.TABLE_WIDTH) for i in range(data.TABLES)]
    stacked = m.net.Concat(features, ["stacked", "stacked_parts"], axis=1, add_axis=1)[0]
    products = m.net.Flatten(m.net.BatchMatMul([stacked, stacked], "products", trans_b=1), "flat")
    below = np.flatnonzero(np.tri(len(features), k=-1))
    pairs = m.param_init_net.GivenTensorIntFill([], "pairs", shape=[len(below)], values=below.tolist())
    dots = m.net.Scale(m.net.BatchGather([products, pairs], "dots"), "scaled", scale=1 / data.TABLE_WIDTH)
    x = m.net.Concat([features[0], dots], ["joined", "joined_parts"], axis=1)[0]
    _predict_clicks(m, brew.fc(m, _layers(m, x, "top", data.TABLE_WIDTH + len(below), 512, 256), "logits", 256, 1))


def towers(m: Any) -> None:
    """Half of the bags describe a user, and half an item. The score is the dot product of the two towers' tops."""
    bags, tops = [_bag(m, i, data.FIELD_ROWS, data.FIELD_WIDTH) for i in range(data.FIELDS)], []
    for side, half in ("user", bags[::2]), ("item", bags[1::2]):
        x = m.net.Concat(half, [side, side + "_parts"], axis=1)[0]
        tops.append(brew.fc(m, _layers(m, x, side, len(half) * data.FIELD_WIDTH, 128), side + "_top", 128, 32))
    scores = m.net.Scale(m.net.DotProduct(tops, "dots"), "scores", scale=1 / 32)
    _predict_clicks(m, m.net.ExpandDims(scores, "logits", dims=[1]))


def _bag(m: Any, i: int, *shape: int) -> Any:
    table = m.param_init_net.XavierFill([], f"table{i}", shape=shape)
    m.AddParameter(table)
    return m.net.SparseLengthsSum([table, f"ids{i}", f"lengths{i}"], f"bag{i}")


def _layers(m: Any, x: Any, name: str, *widths: int) -> Any:
    for i in range(1, len(widths)):
        x = relu(m, brew.fc(m, x, f"{name}{i}", widths[i - 1], widths[i]))
    return x


def _predict_clicks(m: Any, logits: Any) -> None:
    m.AddGradientOperators([m.net.AveragedLoss(m.net.SigmoidCrossEntropyWithLogits([logits, "label"], "each"), "loss")])
    optimizer.build_adagrad(m, data.LEARNING_RATE / 10)


def _classify(m: Any, logits: Any) -> None:
    _descend(m, m.net.SoftmaxWithLoss([logits, "label"], ["prob", "loss"])[1])


def _descend(m: Any, loss: Any) -> None:
    m.AddGradientOperators([loss])
    optimizer.build_sgd(m, data.LEARNING_RATE, momentum=data.MOMENTUM, nesterov=True)


def build(name: str) -> Any:
    m = model_helper.ModelHelper(name, arg_scope={"order": "NCHW", "use_cudnn": False})
    (stack if name in data.STACKS else globals()[name])(m)
    return m


def take_weights(m: Any) -> Iterator[tuple[str, np.ndarray]]:
    """Remove the random fills from the init net, and give seeded values for them, one at a time."""
    init = m.param_init_net.Proto()
    for op in [op for op in init.op if op.type == "XavierFill"]:
        yield op.output[0], data.weight(op.output[0], _shape(op))
        init.op.remove(op)


def save(name: str, folder: Path) -> None:
    """Write a model as the model zoo would, with made-up weights and statistics."""
    m, init = build(name), core.Net("init")
    for op in m.param_init_net.Proto().op:
        blob, shape = op.output[0], _shape(op)
        if blob.endswith(("_bn_s", "_bn_riv")):  # a residual branch adds little, or activations would explode
            values = data.uniform(blob, shape, 0.8, 1.2) / (4 if blob.endswith("_last_bn_s") else 1)
        else:
            values = data.weight(blob, shape) / (8 if blob in ("logits_w", "head_w") else 1)
        init.GivenTensorFill([], blob, shape=shape, values=values)
    m.net.AddExternalOutput("prob")
    (folder / "init_net.pb").write_bytes(init.Proto().SerializeToString())
    (folder / "predict_net.pb").write_bytes(m.net.Proto().SerializeToString())


def _shape(fill: Any) -> list[int]:
    return next(list(argument.ints) for argument in fill.arg if argument.name == "shape")
