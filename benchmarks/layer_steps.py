"""Time the ways to train a layer model, against the size of its table, on batches whose lists vary.

python benchmarks/layer_steps.py
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import optax
from flax import nnx

import c2jax
from c2jax import layers
from c2jax.build.optimizer import AdagradOptimizer
from c2jax.build.schema import List, Struct

WIDTH, BATCH, FIRST, STEPS = 32, 256, 20, 100


def clicks(rows: int) -> layers.LayerModelHelper:
    model = layers.LayerModelHelper("clicks", Struct(("tags", List(np.int64))), Struct(("label", np.float32)))
    model.default_optimizer = AdagradOptimizer(0.1)
    hashed = model.SparseFeatureHash(model.input_feature_schema.tags, modulo=rows)
    model.output_schema = logit = model.FC(model.SparseLookup(hashed, WIDTH, "Sum"), 1)
    model.add_loss(model.BatchLRLoss(Struct(("logit", logit), ("label", model.trainer_extra_schema.label))))
    return model


def batch(rng: np.random.Generator) -> dict[str, Any]:
    lengths = rng.integers(11, size=BATCH)
    return {"tags": {"lengths": lengths, "values": rng.integers(2**62, size=lengths.sum())}, "label": lengths % 2}


@nnx.jit
def dense_step(model: Any, optimizer: nnx.Optimizer, batch: Any) -> Any:
    loss, grads = nnx.value_and_grad(lambda model: model.objective(batch))(model)
    optimizer.update(model, grads)
    return loss


def by_optax(step: Callable[..., Any]) -> Callable[..., None]:
    def run(model: Any, batches: Any) -> None:
        optimizer = nnx.Optimizer(model, optax.adagrad(0.1), wrt=nnx.Param)
        for each in batches:
            float(step(model, optimizer, each))

    return run


WAYS = {
    "train": lambda model, batches: c2jax.train(model, lambda epoch: batches, progress=False),
    "sparse_step": by_optax(layers.sparse_step),
    "nnx.grad": by_optax(lambda model, optimizer, each: dense_step(model, optimizer, model.prepare(each))),
}


def main() -> None:
    rng = np.random.default_rng(0)
    batches = [batch(rng) for _ in range(FIRST + STEPS)]
    for name, way in WAYS.items():
        for rows in 10**3, 10**6:
            times: list[float] = []
            way(clicks(rows), (times.append(time.perf_counter()) or each for each in batches))
            first, later = times[FIRST] - times[0], np.median(np.diff(times[FIRST:]))
            print(f"{name}, {rows:,} rows: {first:.2f} s for the first {FIRST} steps, then {later * 1e3:.2f} ms a step")


if __name__ == "__main__":
    main()
