"""Lower models for CUDA, which needs no GPU, and fail if a form that is meant for a CPU is in them.

usage: python scripts/lower_for_cuda.py FOLDER...

A folder holds the model's nets, and its inputs in a file named `inputs*.npz`.
"""

import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import checkify

import c2jax
from c2jax.ir.analysis import needed
from c2jax.ir.link import link
from c2jax.kernels.target import Target, targeting
from c2jax.proto import NetDef

_CONVOLUTION = r"Conv(\dD|Relu|Fusion|Transpose)?"


def lower(net: NetDef, blobs: Mapping[str, Any], outputs: Sequence[str]) -> str:
    """The StableHLO of a net. Range checks cannot be exported, so checkify takes them out."""
    function = checkify.checkify(c2jax.as_function(net, outputs), frozenset())
    with targeting(Target(platform="gpu")), jax.enable_x64(True):
        return jax.export.export(jax.jit(lambda fed: function(fed)[1]), platforms=["cuda"])(dict(blobs)).mlir_module()


def faults(text: str, net: NetDef, outputs: Sequence[str]) -> list[str]:
    graph = link(net)
    nodes = needed(graph.nodes, map(graph.var, outputs))
    found = [f"it calls {name}" for name in re.findall(r"custom_call @(\S*(?:onednn|ynn|lapack|cpu)[^\s(]*)", text)]
    products = re.findall(r"stablehlo\.(?:dot_general|convolution)\b.*", text)
    if coarse := sum("HIGHEST" not in line and "xf32>" in line for line in products):
        found.append(f"{coarse} float32 products do not ask for full precision")
    wanted = sum(bool(re.fullmatch(_CONVOLUTION, node.site.type)) for node in nodes)
    if (lowered := text.count("stablehlo.convolution")) < wanted:
        found.append(f"only {lowered} of its {wanted} convolutions would go to cuDNN")
    return found


def main(folders: Sequence[str]) -> int:
    failed = False
    for folder in map(Path, folders):
        model = c2jax.load_model(folder)
        text = lower(model.net, {**model.params, **np.load(min(folder.glob("inputs*.npz")))}, model.outputs)
        found = faults(text, model.net, model.outputs)
        print(f"{folder.name}: {'; '.join(found) or 'ok'}")
        failed |= bool(found)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)
