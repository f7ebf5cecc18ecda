"""The figures in docs/safety.md. It needs Linux, and `large` needs 8 GB of memory and 3 GB of disk.

python benchmarks/robustness.py [hostile] [growth] [large] [steps] [shapes]
"""

import multiprocessing
import pickle
import resource
import struct
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import c2jax
from c2jax.compat.python import core, workspace
from c2jax.proto import NetDef
from c2jax.runtime.heap import resident_bytes

op = core.CreateOperator
X = np.ones((1, 4), np.float32)
WEIGHTS = {"w": np.eye(4, dtype=np.float32), "b": np.zeros(4, np.float32)}


def apart(function, *arguments):
    """In a process of its own, which has imported c2jax and done nothing else."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def resident_mb():
    return resident_bytes() / 1e6


def cost(function, *arguments):
    """Processor time, and the peak of memory, once JAX has started."""
    c2jax.Workspace(WEIGHTS)
    before, start = resident_mb(), time.process_time()
    function(*arguments)
    seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    return f"{seconds:.3f} s, {peak - before:.0f} MB more, {peak:.0f} MB in all"


def chain(length):
    return NetDef(op=[op("Relu", [f"x{i}"], [f"x{i + 1}"]) for i in range(length)])


def nested(depth, width=0):
    whole = inner = NetDef()
    for _ in range(depth):
        inner = inner.op.add(type="If", input=["c"]).arg.add(name="then_net").n
        inner.op.extend(chain(width).op)
    return whole


def blobs(count, size):
    return {f"w{i}": np.full(size, i, np.float32) for i in range(count)}


def write(make, size, path):
    content = make(size)
    if path.suffix == ".minidb":
        c2jax.save_blobs(content, path)
    elif path.suffix == ".pkl":
        path.write_bytes(pickle.dumps(content, 2))
    else:
        path.write_bytes(content.SerializeToString() if path.suffix == ".pb" else str(content).encode())


def refuse(path):
    try:
        c2jax.load_model(path)
    except c2jax.Error as error:
        assert "limit" in str(error), error
    else:
        raise AssertionError(f"{path} was accepted")


def hostile(folder):
    files = {
        "fill.pb": NetDef(op=[op("ConstantFill", [], ["w"], shape=[10**12]), *chain(1).op]).SerializeToString(),
        "record.minidb": struct.pack("<ii", 1, 2**31 - 1) + b"w",
        "ifs.pb": nested(1000).SerializeToString(),
        "ifs.pbtxt": b'op { type: "If" arg { name: "then_net" n { ' * 1000 + b"}}}" * 1000,
    }
    for name, data in files.items():
        (folder / name).write_bytes(data)
        print(f"{name}: refused in {apart(cost, refuse, folder / name)}")


def growth(folder):
    cases = [
        ("operators.pb", chain, 2000),
        ("operators.pbtxt", chain, 2000),
        ("levels of 1,000 operators.pb", partial(nested, width=1000), 2),
        *((f"blobs of 1 MB{kind}", partial(blobs, size=250_000), 100) for kind in (".minidb", ".pkl")),
        *((f"blobs of 16 bytes{kind}", partial(blobs, size=4), 1000) for kind in (".minidb", ".pkl")),
    ]
    for name, make, usual in cases:
        for size in (usual, 10 * usual):
            apart(write, make, size, path := folder / name)
            load = c2jax.load_model if path.suffix.startswith(".pb") else c2jax.load_blobs
            print(f"{size:,} {name}: {apart(cost, load, path)}")
        path.unlink()


def save_ramps(count, size, path):
    c2jax.save_blobs({f"w{i}": np.arange(size, dtype=np.int32).view(np.float32) for i in range(count)}, path)


def load_ramps(count, size, path):
    loaded = c2jax.load_blobs(path)
    assert [value.shape for value in loaded.values()] == [(size,)] * count
    for value in loaded.values():
        for at in range(0, size, 10**7):
            part = np.asarray(value).view(np.int32)[at : at + 10**7]
            assert np.array_equal(part, np.arange(at, at + part.size, dtype=np.int32))


def large(folder):
    for count in (55, 1):
        case = count, 550_000_000 // count, folder / "large.minidb"
        print(f"2.2 GB in {count} tensor(s): saved in {apart(cost, save_ramps, *case)}")
        print(f"2.2 GB in {count} tensor(s): loaded and compared in {apart(cost, load_ramps, *case)}")
        case[-1].unlink()


def caller(way, learns):
    """A function that runs a small net on one batch."""
    net = core.Net("small")
    loss = net.AveragedLoss(net.FC(["x", "w", "b"], "h").Tanh([], "y"), "loss")
    if learns:
        gradients = net.AddGradientOperators([loss])
        for name in WEIGHTS:
            net.WeightedSum([name, "one", gradients[name], "rate"], name)
    start = WEIGHTS | {"x": X, "one": np.float32([1]), "rate": np.float32([-0.01])}
    states = [c2jax.Workspace(start)]
    if way == "Model":
        return c2jax.Model(net, WEIGHTS)
    if way == "run":
        return lambda x: states.append(c2jax.run(net, states.pop() | {"x": x}))
    for name, value in start.items():
        workspace.FeedBlob(name, value)
    workspace.CreateNet(net)
    return lambda x: (workspace.FeedBlob("x", x), workspace.RunNet(net), workspace.FetchBlob("loss"))


def watch(way, learns, count):
    call, marks = caller(way, learns), []
    for step in range(1, count + 1):
        call(X if learns else X.repeat(step, 0))
        marks += [f"{resident_mb():.0f}"] if step % (count // 10) == 0 else []
    return f"MB after each tenth: {' '.join(marks)}"


def steps(folder):
    for way in ("run", "RunNet"):
        print(f"10,000 training steps through {way}: {apart(watch, way, True, 10_000)}")


def shapes(folder):
    for way in ("Model", "run", "RunNet"):
        print(f"1,000 input shapes through {way}: {apart(watch, way, False, 1000)}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (hostile, growth, large, steps, shapes)}
    for name in sys.argv[1:] or parts:
        with TemporaryDirectory() as scratch:
            parts[name](Path(scratch))
