"""Runs under real Caffe2: `oracle.py FIRST COUNT` writes a pickled case for each of those seeds to standard output."""

import multiprocessing
import os
import pickle
import re
import sys

import detours
import numpy as np
import steps
from caffe2.proto.caffe2_pb2 import NetDef
from caffe2.python import core, workspace
from cases import Answer, Backward, Case, dense_gradient, largest, plain_names, seed_of
from draft import Draft

ROUNDING = 4e-7  # relative
LOSE_NAN = "Max|Min|TopK|Cast"  # what Caffe2 makes of a NaN depends on where it stands


def draw(seed):
    """A net of 4 to 10 operators, or a few more if its last step is long."""
    d = Draft(seed)
    d.order, kind = d.choice(["NCHW", "NCHW", "NHWC"]), d.random.random()
    opening, menu, rows = [], steps.ON_IMAGES * 4 + steps.ON_ANY, d.choice([1, 2, 3]) * d.chance(0.98)
    if kind < 0.025:  # large enough for kernels to divide an image among threads
        opening, menu, d.channels = [steps.conv_3x3], steps.ON_IMAGES, [4, 8]
        shape = steps.laid_out(d.order, d.choice([3, 4, 6]), 3, (d.integer(200, 220), d.integer(200, 220)))
    elif kind < 0.1:  # wide enough for oneDNN's convolutions to take their blocked forms
        opening, d.channels = [steps.conv_3x3], [16, 17, 24]
        shape = steps.laid_out(d.order, rows, d.choice(d.channels), (d.integer(12, 19), d.integer(12, 19)))
    elif kind < 0.2:  # large enough for oneDNN's matrix products, and square so that any axis can pass for another
        opening, d.channels = [d.choice([steps.dense, steps.product]), steps.activation], [256]
        menu, shape = [steps.dense, steps.activation, steps.relu, steps.binary, steps.total, steps.transpose], [256] * 2
    elif kind < 0.65:
        opening = [steps.conv_block] * d.chance(0.5)
        size = [d.integer(1, 9) for _ in range(d.choice([1, 2, 2, 2, 2, 2, 3]))]
        shape = steps.laid_out(d.order, rows, d.choice(d.channels), size)
    else:
        menu, shape = steps.ON_ANY, [d.integer(1, 6) for _ in range(d.integer(1, 4))]
    d.results.append(d.input(*shape))
    length = d.integer(4, 9)
    for step in [*opening, *(d.choice(menu) for _ in range(200))]:
        if len(d.ops) < length:
            with d.attempt():
                step(d)
    return d


def run(ops, blobs):
    workspace.ResetWorkspace()
    for name, value in blobs.items():
        workspace.FeedBlob(name, value)
    workspace.RunNetOnce(NetDef(name="random", op=ops))


def answers(d, ops, blobs, fetch):
    """What `fetch` finds after a run. A run on inputs that are nudged shows how much of that is rounding."""
    run(ops, blobs)
    exact = fetch()
    floats = {name: x for name, x in blobs.items() if x.dtype == np.float32}
    nudged = {
        n: np.asarray(x * (1 + ROUNDING * d.numbers.standard_normal(x.shape)), x.dtype) for n, x in floats.items()
    }
    run(ops, {**blobs, **nudged})
    return {name: Answer(exact[name], largest(1.0 * exact[name] - y)) for name, y in fetch().items()}


def gradients(d, ops, seeds, fed):
    """A net with the backward pass that Caffe2 writes for it, and what that gives for the blobs that are fed."""
    ends = [core.CreateOperator("Scale", y, f"{y}_end") for y in seeds]  # or a seed is lost if its blob has readers
    net = core.Net(NetDef(name="random", op=[*ops, *ends]))
    found = plain_names(net.AddGradientOperators({f"{y}_end": seed_of(y) for y in seeds}))
    found = {name: found[name] for name in fed if name in found and fed[name].dtype == np.float32}
    values = answers(
        d,
        net.Proto().op,
        {**fed, **{seed_of(y): value for y, value in seeds.items()}},
        lambda: {name: dense_gradient(workspace.FetchBlob, blobs, fed[name]) for name, blobs in found.items()},
    )
    if any(answer.value.shape != fed[name].shape for name, answer in values.items()):
        raise ValueError("a gradient has the wrong shape, as after a Split with an unused output")
    return Backward(net.Proto().SerializeToString(), found, values)


def record(seed):
    d = draw(seed)
    read = {name for op in d.ops for name in op.input}
    written = [name for op in d.ops for name in op.output]
    outputs = [name for name in d.results if name in written and (name not in read or d.chance(0.1))]
    ops, renamed = d.reusing_names(outputs)
    net = NetDef(name="random", op=ops, external_output=[renamed.get(name, name) for name in outputs])
    inputs, weights = ({name: d.values[name] for name in each if name in read} for each in (d.inputs, d.weights))
    data = [x for x in inputs.values() if x.dtype == np.float32 and x.size]
    if odd := data and d.chance(0.3) and not any(re.search(LOSE_NAN, op.type) for op in ops):
        data[0].flat[d.integer(0, data[0].size - 1)] = d.choice([np.nan, np.inf, -np.inf])
    fed = {**inputs, **weights}
    blobs = answers(d, ops, fed, lambda: {name: workspace.FetchBlob(name) for op in ops for name in op.output})
    case = Case(seed, net.SerializeToString(), inputs, weights, blobs)
    if odd or max(d.values[name].size for name in written) > 5 * 10**4:  # some value is bound to lie on a kink
        return case
    seeds = {name: np.asarray(d.numbers.standard_normal(d.shape(name)), np.float32) for name in outputs}
    case.cotangents = {renamed.get(name, name): value for name, value in seeds.items()}
    try:
        case.gradients = gradients(d, detours.rewritten(d.ops, d.values), seeds, fed).gradients
        overwrites = any(op.type == "Mul" and op.output[0] in op.input for op in ops)  # what its gradient reads
        if not overwrites and not any(detours.has_wrong_gradient(op, d.values) for op in d.ops):
            case.backward = gradients(d, ops, case.cotangents, fed)
    except Exception as error:  # Caffe2 raises every kind
        print(f"Net {seed} lacks a backward pass: {error}", file=sys.stderr)
    return case


def send(seed, pipe):
    pipe.write(pickle.dumps(record(seed)))
    pipe.flush()


def main(first, count):
    with open(os.dup(1), "wb") as pipe:
        os.dup2(2, 1)  # Caffe2 prints some of its complaints
        for seed in range(first, first + count):  # each in a fork, because some nets make Caffe2 crash
            child = multiprocessing.get_context("fork").Process(target=send, args=[seed, pipe])
            child.start()
            child.join()
            if child.exitcode:
                print(f"Net {seed} is left out: Caffe2 ended with status {child.exitcode}.", file=sys.stderr)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
