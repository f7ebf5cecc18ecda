"""Measures of a model's quality, which are not trained on."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from c2jax.kernels.segments import total
from c2jax.ops.checks import num_rows, require, require_in_range, require_positive
from c2jax.ops.math.ranking import arg_max
from c2jax.ops.nn.losses import at_labels
from c2jax.ops.registry import operator
from c2jax.ops.tensors import Float, Int, Ints

__all__ = ["accuracy", "ap_meter", "multi_class_accuracy", "perplexity"]

_UNUSED = -1  # the label of a row of history that is not filled yet


@operator("Accuracy", differentiable=False)
def accuracy(predictions: Float, labels: Int, *, top_k: int = 1) -> Array:
    """The share of rows whose label is among the `top_k` highest scores. A tie goes to the lower class."""
    require(predictions.ndim == 2, "its predictions must be a matrix with one row for each example")
    own = at_labels(predictions, labels)[:, None]
    earlier = jnp.arange(predictions.shape[1]) < labels.reshape(own.shape)
    ahead = jnp.where(earlier, predictions >= own, predictions > own).sum(1)
    return (ahead < top_k).mean(dtype=jnp.promote_types(predictions.dtype, jnp.float32))


@operator("MultiClassAccuracy", differentiable=False)
def multi_class_accuracy(predictions: Float, labels: Ints) -> tuple[Array, Array]:
    """The accuracy on each class, which is 0 without examples, and the number of its examples."""
    require(predictions.ndim >= 2, "its predictions must be a matrix with one row for each example")
    require(all(size == 1 for size in predictions.shape[2:]), "its predictions must have one score for each class")
    require(labels.shape == predictions.shape[:1], "it needs {} labels", predictions.shape[0])
    predictions = predictions.reshape(predictions.shape[:2])
    classes, right = predictions.shape[1], arg_max(predictions, keepdims=False) == labels
    require_in_range(labels, classes, "label")
    amounts = total(jnp.ones(labels.shape[0], np.int32), labels, classes)
    accuracies = total(right.astype(np.float32), labels, classes) / jnp.maximum(amounts, 1).astype(np.float32)
    return accuracies.astype(predictions.dtype), amounts


@operator("Perplexity")
def perplexity(probabilities: Float) -> Array:
    """One over the geometric mean of the probabilities that a model gave the true labels."""
    rows = num_rows(probabilities)
    require(probabilities.size == rows, "its input must have one probability for each example")
    return jnp.exp(-jnp.log(probabilities).sum() / max(rows, 1))


@operator("APMeter", differentiable=False, resumes="{}_history")
def ap_meter(
    predictions: Float, labels: Int, history: Array | None = None, *, buffer_size: int = 1000
) -> tuple[Array, Array]:
    """The latest `buffer_size` scores and labels, and each class's average precision on those.

    A net names only the precisions. It keeps the rest in a blob of their name with `_history` added.
    """
    require(predictions.ndim == 2 and labels.shape == predictions.shape, "its inputs must be matrices of one shape")
    require_positive(buffer_size=buffer_size)
    require_in_range(labels, 2, "label")
    shape = (2, buffer_size, predictions.shape[1])
    history = jnp.full(shape, _UNUSED, predictions.dtype) if history is None else history
    require(history.shape == shape, "its history is of another buffer_size or number of classes; remove that blob")
    history = jnp.hstack([history, jnp.stack([predictions, labels.astype(predictions.dtype)])])[:, -buffer_size:]
    scores, truth = history
    order = jnp.argsort(jnp.where(truth == _UNUSED, jnp.inf, -scores), axis=0)
    hits = (jnp.take_along_axis(truth, order, 0) == 1).astype(np.float32)
    precisions = hits.cumsum(0) / jnp.arange(1, buffer_size + 1, dtype=np.float32)[:, None]
    return history, ((precisions * hits).sum(0) / jnp.maximum(hits.sum(0), 1)).astype(predictions.dtype)
