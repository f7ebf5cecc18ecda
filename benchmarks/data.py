"""Seeded parameters and batches, which are the same in every process and every version of NumPy."""

from __future__ import annotations

import zlib
from collections.abc import Sequence

import numpy as np

TABLES, TABLE_ROWS, TABLE_WIDTH, IDS_PER_BAG = 26, 150_000, 64, 10
LSTM_STEPS, LSTM_WIDTH = 50, 256
LEARNING_RATE, MOMENTUM = 0.01, 0.9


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

    count, make = {
        "lenet": (4, lambda: {"data": floats(size, 1, 28, 28), "label": labels(10)}),
        "resnet20": (4, lambda: {"data": floats(size, 3, 32, 32), "label": labels(10)}),
        "lstm": (4, sequences),
        "dlrm": (16, clicks),
    }[model]
    return [make() for _ in range(count)]
