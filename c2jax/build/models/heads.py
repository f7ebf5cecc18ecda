"""How a classifier ends."""

from typing import Any

from c2jax.build import brew
from c2jax.build.model_helper import ModelHelper


def softmax_head(model: ModelHelper, logits: Any, label: Any) -> Any:
    """The softmax of `logits`, with the loss if there is a `label`."""
    if label is None:
        return brew.softmax(model, logits, "softmax")
    return model.net.SoftmaxWithLoss([logits, label], ["softmax", "loss"])
