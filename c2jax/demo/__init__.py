"""A small digit classifier that Caffe2 trained, its data, and how to fine-tune it.

`c2jax demo` prints what these functions find, and the manual's examples load this folder as a model.
CREDITS.txt has the sources.
"""

from collections.abc import Iterator
from importlib.resources import files
from typing import Any

import jax
import numpy as np

from c2jax.model import Model, load_model
from c2jax.proto import NetDef
from c2jax.runtime.function import as_function

_BATCH, _RATE, _MOMENTUM = 64, 0.01, 0.9


def load_classifier() -> Model:
    return load_model(*((files(__name__) / name).read_bytes() for name in ("init_net.pb", "predict_net.pb")))


def load_digits() -> dict[str, np.ndarray]:
    """`train_images`, `train_labels`, `test_images`, `test_labels`, and Caffe2's `caffe2_prob` for the last."""
    with (files(__name__) / "digits.npz").open("rb") as file, np.load(file) as arrays:
        return {name: x.astype(np.int32 if name.endswith("labels") else np.float32) for name, x in arrays.items()}


def slanted(images: np.ndarray) -> np.ndarray:
    """Digits in a hand that the classifier has never seen: the top leans a pixel right, the bottom one left."""
    rows = [np.roll(images[..., row, :], shift, axis=-1) for row, shift in enumerate([1, 1, 1, 0, 0, -1, -1, -1])]
    return np.stack(rows, axis=-2)


def with_loss(model: Model) -> NetDef:
    """The predict net, and the cross entropy of its scores against the blob "label" as "loss"."""
    net = model.net
    net.op.add(type="SoftmaxWithLoss", input=["logits", "label"], output=["softmax", "loss"])
    return net


def fine_tune(model: Model, images: np.ndarray, labels: np.ndarray, steps: int) -> Iterator[tuple[float, Any]]:
    """The loss and the new parameters of each step of gradient descent with momentum."""
    forward = as_function(with_loss(model), outputs=["loss"])

    @jax.jit
    def step(params: Any, velocity: Any, batch: dict[str, np.ndarray]) -> tuple[Any, Any, Any]:
        loss, grads = jax.value_and_grad(lambda params: forward(params | batch)["loss"])(params)
        velocity = jax.tree.map(lambda v, g: _MOMENTUM * v - _RATE * g, velocity, grads)
        return loss, jax.tree.map(lambda p, v: p + v, params, velocity), velocity

    params = model.params
    velocity = jax.tree.map(np.zeros_like, params)
    for rows in np.random.default_rng(0).integers(len(images), size=(steps, _BATCH)):
        loss, params, velocity = step(params, velocity, {"data": images[rows], "label": labels[rows]})
        yield float(loss), params
