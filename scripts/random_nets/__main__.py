"""Compare c2jax with real Caffe2 on random nets.

    python scripts/random_nets CAFFE2_PYTHON --count 100

CAFFE2_PYTHON is a Python that has real Caffe2 (torch 1.10.2). It runs `oracle.py`, which draws the nets.
"""

import argparse
import os
import pickle
import subprocess
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import jax
import numpy as np
from cases import dense_gradient, largest, plain_names, seed_of

import c2jax
from c2jax.autodiff.surrogates import with_caffe2_gradients
from c2jax.build import Net
from c2jax.compat.transforms.elimination import eliminate_common_subexpressions, eliminate_dead_code
from c2jax.compat.transforms.fusion import fold_normalization, fuse_convolutions
from c2jax.ir.link import link
from c2jax.proto import NetDef

RELATIVE, ABSOLUTE, NOISES = 1e-4, 1e-5, 10  # the three terms of the tolerance


def as_written(case, net):
    return c2jax.run(net, case.inputs | case.weights), case.blobs


def as_model(case, net):
    found = c2jax.Model(net, case.weights)(case.inputs)
    return found, {name: case.blobs[name] for name in net.external_output}


def as_users_operator(case, net):
    """The whole net inside one operator of a user's, where c2jax cannot see its steps."""
    floats = {name: x for name, x in (case.inputs | case.weights).items() if x.dtype == np.float32}
    if not net.external_output or any(node.host or node.traits.static for node in link(net).nodes):
        return None
    function = partial(c2jax.as_function(net), key=jax.random.key(0))
    c2jax.operator("Whole")(
        lambda *xs: tuple(function(case.inputs | case.weights | dict(zip(floats, xs, strict=True))).values())
    )
    whole = NetDef(op=[{"type": "Whole", "input": floats, "output": net.external_output}])
    return c2jax.run(whole, floats), {name: case.blobs[name] for name in net.external_output}


def rewritten(case, net):
    """After the rewrites that scripts ask for by name, if those change the net."""
    made, weights = fold_normalization(eliminate_common_subexpressions(net), case.weights)
    made = eliminate_dead_code(fuse_convolutions(made))
    if made == net:
        return None
    found = c2jax.run(made, case.inputs | case.weights | weights, keep=net.external_output)
    return found, {name: case.blobs[name] for name in net.external_output}


def gradients(case, net):
    if not case.gradients:
        return None
    net = with_caffe2_gradients(net)  # which are not the true ones at a tied maximum
    return c2jax.gradients(net, case.inputs | case.weights, case.cotangents, list(case.gradients)), case.gradients


def caffe2_backward(case, net):
    if not case.backward:
        return None
    return trained(case, NetDef.FromString(case.backward.net), case.backward.names), case.backward.gradients


def own_backward(case, net):
    if not case.gradients:
        return None
    built = Net(net)
    found = built.AddGradientOperators({name: seed_of(name) for name in case.cotangents})
    return trained(case, built.Proto(), plain_names(found)), case.gradients


def trained(case, net, blobs):
    fed = case.inputs | case.weights
    after = c2jax.run(net, fed | {seed_of(name): value for name, value in case.cotangents.items()})
    return {x: dense_gradient(after.fetch, blobs[x], fed[x]) for x in fed if x in blobs}


def differences(found, expected):
    for name, answer in expected.items():
        if name not in found:
            yield f"{name} is missing"
            continue
        got, want = found.fetch(name) if isinstance(found, c2jax.Workspace) else np.asarray(found[name]), answer.value
        if (got.shape, got.dtype) != (want.shape, want.dtype):
            yield f"{name} is {got.dtype}{list(got.shape)}, and Caffe2's is {want.dtype}{list(want.shape)}"
            continue
        if (strays := (np.isfinite(got) != np.isfinite(want)).sum()) > 0:
            yield f"{name} has {strays} values of which only c2jax's or only Caffe2's is finite"
        with np.errstate(invalid="ignore"):
            gap, size = largest(np.asarray(1.0 * got - want)), largest(want)
        if not gap <= RELATIVE * size + ABSOLUTE + NOISES * answer.noise:
            yield f"{name} is off by {gap:.3g}, where its largest value is {size:.3g}"


def faults(case, checks):
    """What each check finds wrong, for those that apply to this net."""
    net, found = NetDef.FromString(case.net), {}
    for check in checks:
        try:
            if pair := check(case, net):
                found[check.__name__] = list(differences(*pair))
        except Exception as error:
            found[check.__name__] = [repr(error)]
    return found


def tally(tried, agreed):
    return ", ".join(f"{check} {agreed[check]} of {count}" for check, count in sorted(tried.items()))


def listing(case):
    net = NetDef.FromString(case.net)
    yield ", ".join(f"{name}{list(value.shape)}" for name, value in (case.inputs | case.weights).items())
    for op in net.op:
        arguments = {a.name: value for a in op.arg for _, value in a.ListFields()[1:]}
        results = ", ".join(op.output)
        yield f"{results} = {op.type}({', '.join([*op.input, *(f'{k}={v}' for k, v in arguments.items())])})"
    yield f"outputs: {', '.join(net.external_output)}"


def cases(python, first, count, log):
    command = [python, Path(__file__).with_name("oracle.py"), str(first), str(count)]
    alone = os.environ | {"OMP_NUM_THREADS": "1"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, env=alone) as oracle:
        while oracle.stdout.peek(1):
            yield pickle.load(oracle.stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("python", metavar="CAFFE2_PYTHON")
    parser.add_argument("--seed", type=int, default=0, help="of the first net; the others count up from it")
    parser.add_argument("--count", type=int, default=100, help="of seeds; a net that Caffe2 fails on is left out")
    parser.add_argument("--all-checks", action="store_true", help="run both backward nets for every net")
    parser.add_argument("--verbose", action="store_true", help="show Caffe2's messages")
    options = parser.parse_args()
    tried, agreed = Counter(), Counter()
    log = None if options.verbose else subprocess.DEVNULL
    for done, case in enumerate(cases(options.python, options.seed, options.count, log), 1):
        share = [[caffe2_backward], [own_backward], [caffe2_backward], []][case.seed % 4]
        backward = [caffe2_backward, own_backward] if options.all_checks else share
        found = faults(case, [as_written, as_model, as_users_operator, rewritten, gradients, *backward])
        tried.update(found.keys())
        agreed.update(check for check, each in found.items() if not each)
        if lines := [f"{check}: {fault}" for check, each in found.items() for fault in each]:
            print(f"Net {case.seed}", *listing(case), *lines, sep="\n    ", flush=True)
        if done % 50 == 0:
            print(f"Up to net {case.seed}: {tally(tried, agreed)}", flush=True)
            jax.clear_caches()  # thousands of live executables exhaust the process's memory maps
    if not tried:
        sys.exit("Caffe2 made no nets. Use --verbose to see why.")
    print(f"In all: {tally(tried, agreed)}")
    sys.exit(tried != agreed)


if __name__ == "__main__":
    main()
