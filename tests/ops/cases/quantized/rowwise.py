from functools import partial

import numpy as np

from tests.ops.cases import case, floats, ints


def as_bytes(column):
    return np.ascontiguousarray(column).view(np.uint8)


def fuse(x, bits=8, dtype=np.float32, fake=False):
    x, top = x.astype(np.float32), np.float32(2**bits - 1)
    bias = x.min(-1, keepdims=True).astype(dtype)
    scale = ((x.max(-1, keepdims=True) - bias) / top).astype(dtype)
    levels = np.round((x - bias) / scale).clip(0, top).astype(np.uint8)
    if fake:
        scale, bias, bits = scale.astype(np.float32), bias.astype(np.float32), 8
    packed = sum(levels[..., i :: 8 // bits] << i * bits for i in range(8 // bits))
    return np.concatenate([packed, as_bytes(scale), as_bytes(bias)], -1)


def restore(fused, bits=8, dtype=np.float32):
    size = 2 * np.dtype(dtype).itemsize
    scale, bias = np.split(fused[..., -size:].copy().view(dtype).astype(np.float32), 2, -1)
    levels = np.stack([fused[..., :-size] >> shift & 2**bits - 1 for shift in range(0, 8, bits)], -1)
    return levels.reshape(*fused.shape[:-1], -1) * scale + bias


def halves(rng):
    return floats(3, 4)(rng).astype(np.float16)


def table(**stored):
    return lambda rng: fuse(floats(5, 4)(rng), **stored)


def unfused(levels, scale_bias):
    return levels * scale_bias[:, :1] + scale_bias[:, 1:]


def bag(reduced, rows_of):
    def want(data, *rest):
        weights, indices, lengths, *last = rest if "Weighted" in reduced else (np.ones(len(rest[0])), *rest)
        runs = np.split(rows_of(data, *last)[indices] * weights[:, None], np.cumsum(lengths)[:-1])
        return np.array([run.sum(0) / (max(len(run), 1) if "Mean" in reduced else 1) for run in runs])

    return want


def pruned(data, mapping, **stored):
    return restore(data, **stored)[mapping] * (mapping[:, None] >= 0)


def bags(name, data, rows_of, *last, reducers=("Sum", "Mean", "WeightedSum")):
    for reduced in reducers:
        weights = [floats(6)] * ("Weighted" in reduced)
        inputs = (data, *weights, np.int64([4, 0, 1, 3, 3, 2]), np.int32([2, 0, 4]), *last)
        yield case(f"SparseLengths{reduced}{name}", *inputs, want=bag(reduced, rows_of))


MAPPING = np.int32([2, -1, 0, 4, -1])
RANDOM_ROW = np.uint8([[2, 1, 0, 0, 0, 0, 0, 0, 64, 64, 228, 40]])  # as Caffe2 stores 0, 0.5, ... 3 in 2 bits

CASES = [
    case("GatherFused8BitRowwise", table(), ints(3), want=lambda data, ids: restore(data)[ids]),
    case(
        "FloatToRowwiseQuantized8Bits",
        np.float32([[1, 1.5, 3.5, 256], [7, 7, 7, 7]]),
        want=lambda _: ([[0, 1, 3, 255], [0, 0, 0, 0]], [[1, 1], [1, 7]]),
    ),
    case("Rowwise8BitQuantizedToFloat", ints(5, 3, high=256, dtype=np.uint8), floats(5, 2), want=unfused),
    case(
        "FloatToFusedRandRowwiseQuantized",
        np.arange(7, dtype=np.float32)[None] / 2,
        want=lambda _: RANDOM_ROW,
        bitwidth=2,
        random=False,
    ),
    case("FusedRandRowwiseQuantizedToFloat", RANDOM_ROW, want=lambda _: np.float32([[0, 0, 1, 2, 2, 2, 3]])),
    case("ByteWeightDequant", np.uint8([0, 51, 255]), want=lambda _: np.float32([[-3, -1.8, 3]]), shape=(1, 3)),
    case("QuantDecode", floats(5), ints(2, 3, dtype=np.uint8), ints(4), want=lambda book, a, b: (book[a], book[b])),
    case(
        "SparseLengthsSumSparseLookup",
        np.int64([4, 0, 1, 3]),
        np.int32([2, 0, 1, 1]),
        MAPPING,
        floats(4),
        want=lambda *inputs: ([2, 4], [1, 0, 0, 1], inputs[3][[1, 3]]),
    ),
    *bags(
        "8BitsRowwise",
        ints(5, 3, high=256, dtype=np.uint8),
        unfused,
        floats(5, 2),
        reducers=("Sum", "Mean", "WeightedSum", "WeightedMean"),
    ),
]

for name, half, stored in [
    ("Fused8BitRowwiseQuantized", "HalfFloat", {}),
    ("Fused8BitRowwiseQuantizedHalfScaleBias", "HalfFloat", {"dtype": np.float16}),
    ("Fused4BitRowwiseQuantized", "Half", {"bits": 4, "dtype": np.float16}),
    ("Fused2BitRowwiseQuantized", "Half", {"bits": 2, "dtype": np.float16}),
]:
    for kind, x in ("Float", floats(2, 3, 4)), (half, halves):
        CASES.append(case(f"{kind}To{name}", x, want=partial(fuse, **stored)))
        CASES.append(case(f"{name}To{kind}", table(**stored), want=partial(restore, **stored)))
        if "bits" in stored:
            CASES.append(case(f"{kind}To{name.replace('Bit', 'BitFake')}", x, want=partial(fuse, **stored, fake=True)))
    if "HalfScaleBias" not in name:
        bits = stored.get("bits", 8)
        CASES += bags(f"Fused{bits}BitRowwise", table(**stored), partial(restore, **stored))
        CASES += bags(f"{bits}BitRowwiseSparse", table(**stored), partial(pruned, **stored), MAPPING)
