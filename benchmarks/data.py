"""Seeded parameters and batches, which are the same in every process and every version of NumPy."""

from __future__ import annotations

import zlib
from collections.abc import Sequence

import numpy as np

TABLES, TABLE_ROWS, TABLE_WIDTH, IDS_PER_BAG = 26, 150_000, 64, 10
LSTM_STEPS, LSTM_WIDTH = 50, 256
LEARNING_RATE, MOMENTUM = 0.01, 0.9
FIELDS, FIELD_ROWS, FIELD_WIDTH = 8, 80_000, 48  # of the two-tower recommender

# Classifiers of normalized convolutions: one input's shape, and each layer's channels, kernel, stride and groups.
STACKS = {
    "separable": (
        (3, 64, 64),
        [(24, 3, 2, 1)]
        + [
            layer
            for wide, stride, narrow in [(96, 2, 32), (128, 1, 32), (192, 2, 64), (256, 1, 96)]
            for layer in [(wide, 1, 1, 1), (wide, 3, stride, wide), (narrow, 1, 1, 1)]
        ],
    ),
    "grouped": (
        (3, 32, 32),
        [(64, 3, 1, 1), (64, 3, 1, 8), (128, 1, 1, 1), (128, 3, 2, 16), (256, 1, 1, 4), (256, 3, 2, 32)],
    ),
    "volumes": ((1, 32, 32, 32), [(16, 5, 2, 1), (32, 3, 1, 1), (64, 3, 2, 1), (64, 3, 1, 1), (96, 3, 2, 1)]),
}


def uniform(name: str, shape: Sequence[int], low: float, high: float) -> np.ndarray:
    values = np.random.Generator(np.random.PCG64(zlib.crc32(name.encode()))).random(shape, np.float32)
    values *= high - low
    values += low
    return values


def weight(name: str, shape: Sequence[int]) -> np.ndarray:
    """Scaled so that a signal keeps its size through a Relu."""
    limit = float(np.sqrt(6 / np.prod(shape[1:]))) if len(shape) > 1 else 0.1
    return uniform(name, shape, -limit, limit)


def batches(model: str, size: int) -> list[dict[str, np.ndarray]]:
    """What a training run cycles through. Those of the DLRM touch far more rows than a cache holds."""
    rng = np.random.RandomState(0)

    def floats(*shape: int) -> np.ndarray:
        return rng.uniform(-1, 1, shape).astype(np.float32)

    def labels(classes: int) -> np.ndarray:
        return rng.randint(classes, size=size).astype(np.int32)

    def sequences() -> dict[str, np.ndarray]:
        data, target = floats(2, LSTM_STEPS, size, LSTM_WIDTH)
        return {"data": data, "target": target, "lengths": np.full(size, LSTM_STEPS, np.int32)}

    def clicks() -> dict[str, np.ndarray]:
        batch = {"data": floats(size, 13), "label": labels(2).astype(np.float32)[:, None]}
        for table in range(TABLES):
            lengths = batch[f"lengths{table}"] = rng.poisson(IDS_PER_BAG, size).astype(np.int32)
            batch[f"ids{table}"] = rng.randint(TABLE_ROWS, size=lengths.sum())
        return batch

    def histories() -> dict[str, np.ndarray]:
        """Each list has a mean length of its own in each batch, and some ids are far more common than others."""
        batch = {"label": labels(2).astype(np.float32)[:, None]}
        for field in range(FIELDS):
            lengths = batch[f"lengths{field}"] = rng.geometric(1 / rng.uniform(4, 16), size).astype(np.int32) - 1
            batch[f"ids{field}"] = (FIELD_ROWS * rng.random_sample(lengths.sum()) ** 3).astype(np.int64)
        return batch

    def images() -> dict[str, np.ndarray]:
        shape = STACKS[model][0] if model in STACKS else {"lenet": (1, 28, 28), "resnet20": (3, 32, 32)}[model]
        return {"data": floats(size, *shape), "label": labels(10)}

    count, make = {"lstm": (4, sequences), "dlrm": (16, clicks), "towers": (32, histories)}.get(model, (4, images))
    return [make() for _ in range(count)]
