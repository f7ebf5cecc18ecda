"""Count the bytes that a training step sends between devices, from the collectives in its compiled program.

python benchmarks/collectives.py resnet50 8

The step is compiled from shapes alone, for virtual CPU devices, and never run.
"""

import argparse
import math
import re
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise

import jax
import numpy as np

import c2jax
from c2jax.backends.sharded.meshes import Spreader
from c2jax.backends.sharded.placement import target_for
from c2jax.build import brew, optimizer
from c2jax.build.model_helper import ModelHelper
from c2jax.compat.python.models import resnet
from c2jax.devices import by_rows, everywhere
from c2jax.ir.graph import Var
from c2jax.ir.link import link
from c2jax.kernels.target import targeting
from c2jax.runtime.prepare import prepare
from c2jax.runtime.segment import Segment

Shape = jax.ShapeDtypeStruct

# What one of n devices sends in a ring, for each byte of a collective's result.
RING = {
    "all-reduce": lambda n: 2 * (n - 1) / n,
    "all-gather": lambda n: (n - 1) / n,
    "all-to-all": lambda n: (n - 1) / n,
    "reduce-scatter": lambda n: n - 1,
    "collective-permute": lambda n: 1,
}


def resnet50(devices):
    """32 images for each device, and momentum SGD."""
    model, size = ModelHelper("resnet50", arg_scope={"order": "NCHW"}), 32 * devices
    loss = resnet.create_resnet50(model, "x", num_input_channels=3, num_labels=1000, label="label", no_bias=True)[1]
    model.AddGradientOperators([loss])
    optimizer.build_sgd(model, 0.1, momentum=0.9)
    return model, {"x": Shape((size, 3, 224, 224), np.float32), "label": Shape((size,), np.int32)}, []


def dlrm(devices, count=26, rows=2**14, width=64, ids=20):
    """A batch of 2048 in all, bags of 20 ids, dot interactions, and Adagrad. What is sent does not grow with `rows`."""
    model, size = ModelHelper("dlrm"), 2048
    batch = {"x": Shape((size, 13), np.float32), "label": Shape((size,), np.int32)}

    def layers(x, name, *widths):
        for i, (before, after) in enumerate(pairwise(widths)):
            x = brew.relu(model, brew.fc(model, x, f"{name}{i}", before, after), f"{name}{i}_relu")
        return x

    features, tables = [layers("x", "bottom", 13, 512, 256, width)], [f"table{i}" for i in range(count)]
    for name in tables:
        model.AddParameter(model.param_init_net.UniformFill([], name, shape=[rows, width]))
        features.append(model.net.SparseLengthsSum([name, f"{name}_ids", f"{name}_lengths"], f"{name}_pooled"))
        batch |= {f"{name}_ids": Shape((size * ids,), np.int32), f"{name}_lengths": Shape((size,), np.int32)}
    stacked = model.net.Concat(features, ["stacked", "stacked_sizes"], axis=1, add_axis=1)[0]
    dots = model.net.Flatten(model.net.BatchMatMul([stacked, stacked], "dots", trans_b=1), "flat")
    joined = model.net.Concat([features[0], dots], ["joined", "joined_sizes"], axis=1)[0]
    top = layers(joined, "top", width + (count + 1) ** 2, 512, 256)
    model.net.SoftmaxWithLoss([brew.fc(model, top, "logits", 256, 2), "label"], ["prob", "loss"])
    model.AddGradientOperators(["loss"])
    optimizer.build_adagrad(model, 0.1)
    return model, batch, tables


def compile_step(model, batch, tables, mesh):
    """The program that `c2jax.train` would run."""
    init, graph = model.param_init_net.Proto(), link(model.net.Proto())
    target = target_for(mesh=mesh, split=[*batch, *tables])
    with jax.enable_x64(True):
        made = c2jax.as_function(init, [name for op in init.op for name in op.output])
        shapes = jax.eval_shape(lambda key: made({}, key=key), jax.random.key(0)) | batch
        given, spreader = {var: shapes[var.name] for var in graph.inputs}, Spreader(graph.nodes)
        divided = spreader.named(given, target.split) - spreader.lists
        arrays: dict[Var, Shape] = {var: x for var, x in given.items() if isinstance(x, Shape)}
        layouts = {var: (by_rows if var in divided else everywhere)(target.mesh) for var in arrays}
        given |= {var: Shape(x.shape, x.dtype, sharding=layouts[var]) for var, x in arrays.items()}
        step = replace(graph, outputs=(graph.var("loss"), *graph.updates.values()))
        segment = Segment(prepare(step, given, target=target).graph, step.updates)
        with targeting(target):
            inputs = [[given[var] for var in group] for group in (segment.donated, segment.traced)]
            return segment.executable(given)[1].jitted.lower(*inputs).compile()


def collectives(compiled):
    """For each kind of collective, the bytes in the result of each. None of these nets has one inside a loop."""
    found = defaultdict(list)
    for result, kind in re.findall(rf" = (.*?) ({'|'.join(RING)})\(", compiled.as_text()):
        arrays = re.findall(r"(?:pred|[a-z]+(\d+))\[([\d,]*)\]", result)
        sizes = [int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", dims))) for bits, dims in arrays]
        found[kind].append(sum(sizes))
    return found


def peak_bytes(compiled):
    """What one device holds during a step."""
    used = compiled.memory_analysis()
    return used.argument_size_in_bytes + used.output_size_in_bytes - used.alias_size_in_bytes + used.temp_size_in_bytes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["resnet50", "dlrm"])
    parser.add_argument("devices", type=int)
    name, devices = vars(parser.parse_args()).values()
    jax.config.update("jax_num_cpu_devices", devices)
    mesh = jax.make_mesh((devices,), ("batch",), devices=jax.devices("cpu"))
    compiled = compile_step(*{"resnet50": resnet50, "dlrm": dlrm}[name](devices), mesh)
    for kind, sizes in collectives(compiled).items():
        results, sent = sum(sizes) / 1e6, sum(sizes) * RING[kind](devices) / 1e6
        print(f"{len(sizes)} {kind}: {results:.2f} MB of results. In a ring each device would send {sent:.2f} MB.")
    print(f"Each device holds {peak_bytes(compiled) / 1e9:.2f} GB.")


if __name__ == "__main__":
    main()
