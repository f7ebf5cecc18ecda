"""List where c2jax refuses, or answers otherwise, when the recorded cases are varied in ways that real Caffe2 takes.

    C2JAX_MODE=eager python scripts/vary_cases CONFORMANCE CAFFE2_PYTHON [OPERATOR...] [-v]

The variations are of dtypes, ranks, empty sizes, values, arguments, the numbers of inputs and outputs, and writing in
place. Where a case has gradients, the backward net that Caffe2 writes for each variation is run too.
Caffe2 checks little, so an answer counts only if it is the same whatever fresh memory holds. Even so, some of its
answers come from reading out of bounds or reinterpreting bytes: judge each line before following it.
"""

import argparse
import pickle
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import jax
import numpy as np

import c2jax
from c2jax.ir.signature import argument_value
from c2jax.values import describe


def verdict(compare, net, inputs, outputs, rules):
    try:
        after = c2jax.run(net, c2jax.Workspace(inputs))
    except c2jax.OperatorError as error:
        return "refused", str(error).split(": ", 1)[-1]
    try:
        for name, want in outputs.items():
            compare(name, after.fetch(name), want, rules, 1e-4)
    except AssertionError as error:
        return "different", " ".join(str(error).split())
    return "same", ""


def shown(op, inputs):
    arguments = [f"{each.name}={argument_value(each)!r:.40}" for each in op.arg]
    text = ", ".join([*(describe(inputs[name]) if name in inputs else name for name in op.input[:8]), *arguments])
    return " ".join(text.split())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("conformance", type=Path, help="the folder with recorded.py and its cases")
    parser.add_argument("python", help="a Python that has real Caffe2")
    parser.add_argument("operators", nargs="*")
    parser.add_argument("--cases", type=int, default=3, help="how many to vary for each operator")
    parser.add_argument("--answers", type=Path, help="a folder that keeps Caffe2's answers for the next time")
    parser.add_argument("-v", "--verbose", action="store_true", help="also print the inputs and Caffe2's outputs")
    args = parser.parse_intermixed_args()
    sys.path.append(str(args.conformance))
    from recorded import compare

    operators = args.operators or sorted(path.name.split(".")[0] for path in args.conformance.glob("cases/*.json.gz"))
    counts = Counter()
    with ExitStack() as stack, warnings.catch_warnings(action="ignore"), np.printoptions(threshold=40, precision=4):
        folder = args.answers or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.mkdir(exist_ok=True)
        if missing := [name for name in operators if not (folder / f"{name}.pickle").exists()]:
            command = [args.python, Path(__file__).with_name("oracle.py"), args.conformance, folder, str(args.cases)]
            with (folder / "caffe2.log").open("w") as log:  # it complains of everything that it refuses
                subprocess.run([*command, *missing], check=True, stdout=log, stderr=log)
        for operator in operators:
            for label, data, inputs, outputs, rules in pickle.loads((folder / f"{operator}.pickle").read_bytes()):
                net = c2jax.load_net(data)
                kind, why = verdict(compare, net, inputs, outputs, rules)
                counts[kind] += 1
                if kind != "same":
                    print(
                        kind,
                        operator,
                        label,
                        shown(next((op for op in net.op if op.type == operator), net.op[-1]), inputs),
                        why[:200],
                        sep="\t",
                        flush=True,
                    )
                    if args.verbose:
                        print(f"  inputs {inputs}\n  Caffe2 {outputs}")
            jax.clear_caches()  # thousands of live executables exhaust the process's memory maps
    print(", ".join(f"{counts[kind]} {kind}" for kind in ("same", "refused", "different")))


if __name__ == "__main__":
    main()
