"""Runs under real Caffe2: `oracle.py CONFORMANCE FOLDER COUNT OPERATOR...` pickles its answers into the folder."""

import base64
import ctypes
import gzip
import json
import multiprocessing
import pickle
import resource
import signal
import sys
from pathlib import Path

import numpy as np
from caffe2.proto.caffe2_pb2 import NetDef
from caffe2.python import core, workspace
from variations import variations

M_PERTURB = -6  # has glibc fill the memory that it hands out or takes back
MOST_ELEMENTS = 10**5


def run(net, inputs, wanted, junk):
    ctypes.CDLL(None).mallopt(M_PERTURB, junk)
    workspace.ResetWorkspace()
    for name, value in inputs.items():
        workspace.FeedBlob(name, value)
    workspace.C.run_net_once(net.SerializeToString())
    fetched = {name: workspace.FetchBlob(name) for name in wanted}
    return {name: x for name, x in fetched.items() if isinstance(x, np.ndarray) and x.size <= MOST_ELEMENTS}


def answer(net, inputs, wanted, random):
    """The outputs, unless Caffe2 refuses, or they depend on what its memory held."""
    try:
        first, second = (run(net, inputs, wanted, junk) for junk in (0x3D, 0xC1))
        for name, x in first.items():
            np.testing.assert_equal(*((y.shape if name in random else y) for y in (x, second[name])))
    except Exception:  # Caffe2 raises every kind
        return None
    return first


def backward(net, inputs, outputs, seeded):
    """The net with the backward pass that Caffe2 writes for it, its inputs, and the dense gradients of those."""
    seeds = {name: np.cos(np.arange(x.size) + 1).astype(x.dtype).reshape(x.shape) for name, x in outputs.items()}
    whole = core.Net(net)
    try:
        found = whole.AddGradientOperators({name: f"{name}@d" for name in seeded if name in seeds})
    except Exception:
        return None
    wanted = [str(blob) for name, blob in found.items() if name in inputs and not isinstance(blob, core.GradientSlice)]
    return whole.Proto(), {**inputs, **{f"{name}@d": x for name, x in seeds.items()}}, wanted


def work(jobs, pipe):
    resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for job in jobs:
        signal.alarm(2)
        pipe.send(answer(*job))


def answers(jobs):
    """In a fork, and after a crash in another from the next job on."""
    found = []
    while len(found) < len(jobs):
        receiver, sender = multiprocessing.Pipe(duplex=False)
        child = multiprocessing.get_context("fork").Process(target=work, args=[jobs[len(found) :], sender])
        child.start()
        sender.close()
        try:
            while len(found) < len(jobs):
                found.append(receiver.recv())
        except EOFError:
            found.append(None)
        child.join()
    return found


def answered(jobs, rules):
    """A row for each job that has an answer."""
    found = answers([(*job, rules["random"]) for job in jobs.values()])
    pairs = zip(jobs.items(), found)  # noqa: B905  (Python 3.8)
    return [
        (label, net.SerializeToString(), fed, outputs, rules) for (label, (net, fed, _)), outputs in pairs if outputs
    ]


def chosen(cases, decode, count):
    """Small cases that differ in their arguments, counts and ranks, those with the most arguments first."""
    kinds = {}
    for case in cases:
        net, inputs = NetDef.FromString(base64.b64decode(case["net"])), decode(case["inputs"])
        op = net.op[-1]
        if all(0 < x.size <= MOST_ELEMENTS for x in inputs.values()):
            kind = len(op.arg), len(op.input), len(op.output), *sorted(each.name for each in op.arg)
            richness = sum(size > 1 for x in inputs.values() for size in x.shape)
            kinds.setdefault(kind, []).append((richness, case, net, inputs))
    ranked = [sorted(kinds[kind], key=lambda each: -each[0]) for kind in sorted(kinds, reverse=True)]
    return [each[rank][1:] for rank in range(count) for each in ranked if rank < len(each)][:count]


def main(conformance, folder, count, *operators):
    sys.path.append(conformance)
    from recorded import decode

    for operator in operators:
        cases, rows = json.loads(gzip.decompress(Path(conformance, "cases", f"{operator}.json.gz").read_bytes())), []
        for case, *recorded in chosen(cases, decode, int(count)):
            rules = {key: case[key] for key in ("random", "step", "tolerance") if key in case}
            jobs = {label: (net, inputs, net.op[-1].output) for label, net, inputs in variations(*recorded)}
            forward = answered(jobs, rules)
            rows += forward
            if case.get("gradient_blobs") and not case["random"]:
                seeded = case["cotangents"]
                jobs = {f"backward, {row[0]}": backward(*jobs[row[0]][:2], row[3], seeded) for row in forward}
                rows += answered({label: job for label, job in jobs.items() if job}, {"tolerance": 1e-3, **rules})
        Path(folder, f"{operator}.pickle").write_bytes(pickle.dumps(rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
