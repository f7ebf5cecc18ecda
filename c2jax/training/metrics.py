"""Metrics that are no mean over batches, and so need the whole evaluation set at once."""

from collections.abc import Callable
from typing import Any

import numpy as np

from c2jax.errors import Error


class Metric:
    """`function` of some blobs, each joined over all batches of the evaluation data. It gives one number.

    `Metric(sklearn.metrics.average_precision_score, "label", "click")` is named after its function.
    """

    def __init__(self, function: Callable[..., Any], *blobs: Any, name: str | None = None) -> None:
        if not callable(function) or not blobs:
            raise TypeError("Metric takes a function, and then the names of the blobs to pass to it.")
        self.function, self.blobs = function, tuple(map(str, blobs))
        self.name = name or getattr(function, "__name__", "metric")

    def __repr__(self) -> str:
        return f"Metric({self.name!r}, of={list(self.blobs)})"


def AUC(scores: Any, labels: Any = "label", weights: Any = None, *, name: str = "auc") -> Metric:
    """The area under the ROC curve, for labels of 0 and 1. Of two columns of scores, the second counts."""
    return Metric(_area, scores, labels, *([] if weights is None else [weights]), name=name)


def _area(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None) -> float:
    """The chance that a positive outranks a negative, with ties counting half. NaN if either kind is absent."""
    labels = labels.ravel()
    scores = scores[:, 1] if scores.shape == (len(labels), 2) else scores.ravel()
    weights = np.ones(len(labels)) if weights is None else weights.ravel().astype(np.float64)
    if not len(scores) == len(labels) == len(weights):
        raise Error(
            f"AUC takes a score and a weight for each of {len(labels)} labels, not {len(scores)} and {len(weights)}."
        )
    if not (known := np.isin(labels, (0, 1))).all():
        raise Error(f"AUC takes labels of 0 and 1, but one is {labels[~known][0]}.")
    ranks = np.unique(scores, return_inverse=True)[1]
    positives, negatives = (np.bincount(ranks, weights * (labels == kind)) for kind in (1, 0))
    if np.isnan(scores).any() or not (pairs := positives.sum() * negatives.sum()):
        return np.nan
    return float(positives @ (np.cumsum(negatives) - negatives / 2) / pairs)
