"""What a process sees of the thread pool. Its size is fixed at the first kernel, so each scene takes a process.

`python -m tests.backends.cpu.pooled SCENE` prints JSON.
"""

import hashlib
import json
import multiprocessing
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np

import c2jax
from c2jax.backends.cpu import library
from c2jax.build import ModelHelper, brew, optimizer
from c2jax.compat.python import rnn_cell
from tests.nets import net, normal, op

LAYERS = net(op("Conv", "x w", "h", kernel=3), op("Relu", "h", "h"), op("FC", "h v b", "y"), outputs="y")
PARAMS = {"w": normal(32, 16, 3, 3), "v": normal(40, 32 * 30 * 30), "b": normal(40)}
X = normal(4, 16, 32, 32)


def workers():
    """The folders in which Linux describes the pool's threads."""
    found = []
    for task in Path("/proc/self/task").glob("*"):
        with suppress(OSError):  # some other thread has ended
            found += [task] * ((task / "comm").read_text() == "c2jax\n")
    return found


def digest(x):
    return hashlib.sha256(np.asarray(x).tobytes()).hexdigest()[:16]


def tower(model, is_test):
    x = brew.relu(model, brew.conv(model, "x", "stem", 16, 32, 3, pad=1), "stem")
    x = brew.conv(model, x, "depthwise", 32, 32, 3, stride=2, pad=1, group=32)
    x = brew.relu(model, brew.spatial_bn(model, x, "normed", 32, is_test=is_test), "normed")
    x = brew.conv(model, brew.conv(model, x, "pointwise", 32, 48, 1), "grouped", 48, 24, 3, pad=1, group=2)
    x = brew.max_pool(model, brew.conv_transpose(model, x, "larger", 24, 20, 2, stride=2), "max", kernel=3, stride=2)
    return brew.fc(model, brew.average_pool(model, x, "mean", kernel=3, stride=3), "image", 20 * 5 * 5, 64)


def bits():
    """A digest of each blob, after two training steps and a prediction."""
    model, predictor = ModelHelper("train"), ModelHelper("predict")
    model.AddParameter(table := model.param_init_net.UniformFill([], "table", shape=[500, 64]))
    bag = model.net.SparseLengthsSum([table, "ids", "lengths"], "bag")
    states = rnn_cell.LSTM(model, "words", "steps", None, 48, 64, "lstm")[0]
    total = model.net.Sum([tower(model, False), bag, model.net.ReduceFrontSum(states, "text")], "total")
    model.AddGradientOperators([model.net.AveragedLoss(model.net.Sqr(total, "squares"), "loss")])
    optimizer.build_adagrad(model, 0.001)
    lengths, ids = np.full(4, 2000, np.int32), np.random.default_rng(0).integers(500, size=8000)
    batch = {"x": X, "ids": ids, "lengths": lengths, "words": normal(6, 4, 48), "steps": np.int32([6, 2, 6, 5])}
    ws = c2jax.run(model.param_init_net, c2jax.Workspace(seed=0)) | batch
    for _ in range(2):
        ws = c2jax.run(model.net, ws)
    tower(predictor, True)
    predict = c2jax.Model(predictor.net.Proto(), {str(name): ws[name] for name in map(str, predictor.GetAllParams())})
    blobs = {name: x for name in ws if "mutex" not in name and isinstance(x := ws.fetch(name), np.ndarray)}
    blobs["answer"] = predict(X, outputs=["image"])["image"]
    return {"workers": len(workers()), "blobs": {name: digest(x) for name, x in blobs.items()}}


def on_one_core():
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    digest(c2jax.Model(LAYERS, PARAMS)(X))
    return {"threads": library.threads(), "workers": len(workers())}


def concurrent():
    """More callers than the pool has room for, each with inputs of its own."""
    model, inputs = c2jax.Model(LAYERS, PARAMS), [X + i for i in range(12)] * 4
    with ThreadPoolExecutor(12) as callers:
        together = list(callers.map(lambda x: digest(model(x)), inputs))
    return {"together": together, "in turn": [digest(model(x)) for x in inputs]}


def idle():
    """How often each worker has had a core and for how long, at two times after the last call."""

    def activity():
        time.sleep(0.5)
        return [[(task / "status").read_text().partition("voluntary")[2], _stat(task)] for task in workers()]

    digest(c2jax.Model(LAYERS, PARAMS)(X))
    return [activity(), activity()]


def _stat(task):
    state, *others = (task / "stat").read_text().rpartition(")")[2].split()
    return [state, *others[10:12]]  # user and system time


def forked():
    """A child runs a net with the kernels that its parent loaded. The parent then does, on both sides of a fork."""

    def answer():
        return [digest(c2jax.Model(LAYERS, PARAMS)(X)), len(workers())]

    def in_child(work):
        context = multiprocessing.get_context("fork")
        queue = context.Queue()
        context.Process(target=lambda: queue.put(work()), daemon=True).start()
        return queue.get(timeout=200)

    library.active()
    return {"child": in_child(answer), "parent": answer(), "later child": in_child(workers), "parent again": answer()}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]]()))
