"""Time a training step of a small recommender against the size of its embedding table, and watch its memory.

python benchmarks/sparse_step.py
"""

import resource
import time

import numpy as np
from google.protobuf import text_format

import c2jax
from c2jax.proto import NetDef

WIDTH, BATCH, IDS_PER_EXAMPLE, ROUNDS, STEPS = 64, 128, 20, 10, 20
ROWS = {"0.1 GB": 2**22 // 10, "1 GB": 2**22}
# Each case is a table, and the table whose range of ids it is fed.
CASES = [("0.1 GB", "0.1 GB"), ("1 GB", "0.1 GB"), ("1 GB", "1 GB")]

STEP = [
    ("SparseLengthsSum", "table ids lengths", "pooled"),
    ("FC", "pooled w b", "logits"),
    ("SoftmaxWithLoss", "logits label", "p loss"),
    ("SoftmaxWithLossGradient", "logits label p one", "logits_grad"),
    ("FCGradient", "pooled w logits_grad", "w_grad b_grad pooled_grad"),
    ("SparseLengthsIndicesInGradientSumGradient", "pooled_grad lengths ids", "rows"),
    ("Adagrad", "w w_moment w_grad lr", "w w_moment"),
    ("SparseAdagrad", "table moment ids rows lr", "table moment"),
]


def start(rows: int) -> c2jax.Workspace:
    shapes = {"table": [rows, WIDTH], "moment": [rows, WIDTH], "w": [2, WIDTH], "w_moment": [2, WIDTH], "b": [2]}
    fills = [
        f'op {{type: "ConstantFill" output: "{name}" arg {{name: "shape" ints: {shape}}} arg {{name: "value" f: 0.1}}}}'
        for name, shape in shapes.items()
    ]
    return c2jax.run(text_format.Parse("".join(fills), NetDef()), {"one": 1.0, "lr": [-0.01]})


def batch(rng: np.random.Generator, rows: int) -> dict[str, np.ndarray]:
    """Uniform ids are the worst case for a large table: every row misses the cache."""
    lengths = rng.poisson(IDS_PER_EXAMPLE, BATCH).astype(np.int32)
    return {"lengths": lengths, "ids": rng.integers(0, rows, lengths.sum()), "label": lengths % 2}


def peak_gb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def main() -> None:
    step = NetDef(op=[{"type": kind, "input": reads.split(), "output": writes.split()} for kind, reads, writes in STEP])
    rng, spaces = np.random.default_rng(0), {name: start(rows) for name, rows in ROWS.items()}
    for ws in spaces.values():
        ws["moment"].block_until_ready()
    before = peak_gb()
    times: dict[tuple[str, str], list[float]] = {case: [] for case in CASES}
    for _ in range(ROUNDS):  # in turns, because a shared machine's speed drifts
        for table, span in CASES:
            for fed in [batch(rng, ROWS[span]) for _ in range(STEPS)]:
                began = time.perf_counter()
                spaces[table] = c2jax.run(step, spaces[table] | fed, keep=["loss"], donate=True)
                spaces[table]["table"].block_until_ready()
                times[table, span].append(time.perf_counter() - began)
    for (table, span), each in times.items():
        ratio = np.median(each) / np.median(times[CASES[0]])
        print(f"{table} table, ids over {span}: {np.median(each) * 1e3:.2f} ms a step, ratio {ratio:.2f}")
    print(f"The steps raised peak memory by {peak_gb() - before:.2f} GB.")


if __name__ == "__main__":
    main()
