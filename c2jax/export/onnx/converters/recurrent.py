"""RecurrentNetwork as a Loop, which carries the rows that its links see, and collects those that they write.

A Scan would need no Gather, but ONNX Runtime's cannot take an empty sequence.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from c2jax.control.recurrent import Recurrence
from c2jax.control.subnets import Subnet
from c2jax.export.onnx.builder import END, Builder, Converter, Tensor
from c2jax.export.onnx.converters.control import Blobs, Inline, carry
from c2jax.ir.graph import Node, Var


def recurrent_network(g: Builder, inline: Inline, node: Node, blobs: Blobs, wanted: Sequence[str]) -> Blobs:
    net = Recurrence(node.site, node.arguments["wiring"], Subnet(node.subgraphs["step_net"]))
    sequence = blobs[node.site.inputs[0]]
    steps, feedback = g.dim(sequence, 0), net.loop.feedback
    buffers = {name: blobs[net.source(name)] for name in [*net.entry, *net.wiring.states]}
    buffers |= {name: _state_buffer(g, buffers[name], sequence) for name in net.wiring.states}
    initial = {var: _row(g, buffers[name], [i]) for name, rows in net.entry.items() for i, var in enumerate(rows[:-1])}
    initial |= {Var(name): blobs[name] for name in net.updated}
    ends = [*(feedback[var] for var in initial), *(rows[0] for _, rows in net.written.values())]

    def step(number: Tensor, go: Tensor, *carried: Tensor) -> Sequence[Tensor]:
        t = g.vector(number)
        inputs = {Var(name): blobs[name] for name in net.outer if name in blobs}
        inputs[Var(net.wiring.timestep)] = _typed(g.cast(t, np.int32), (1,))
        inputs |= {rows[-1]: _row(g, buffers[name], t + (len(rows) - 1)) for name, rows in net.entry.items()}
        results = inline(net.loop.nodes, inputs | dict(zip(initial, carried, strict=True)), ends)
        return [go, *(results[var] for var in ends)]

    results = carry(g, steps, None, list(initial.values()), step)
    last, collected = dict(zip(initial, results, strict=False)), results[len(initial) :]
    for (name, (first, rows)), stacked in zip(net.written.items(), collected, strict=True):
        old = buffers[name]
        ahead = [last[var] for var in net.entry[name][first:-1]]  # the rest of the last step's window
        made = g.reshape(stacked, steps, g("Shape", old, start=1))
        after = g("Slice", old, steps + (first + len(rows) - 1), [END])
        buffers[name] = _typed(g("Concat", g("Slice", old, [0], [first]), made, *ahead, after, axis=0), old.shape)
    outputs = buffers | {name: last[Var(name)] for name in net.updated}
    for output, (name, first) in net.wiring.aliases.items():
        buffer = buffers.get(name) or blobs[name]
        outputs[output] = _typed(g("Slice", buffer, [first], [END]), buffer.shape)
    return outputs


def _typed(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    return replace(x, shape=shape, example=np.zeros(shape, x.dtype))


def _row(g: Builder, buffer: Tensor, index: Tensor | Sequence[int]) -> Tensor:
    return _typed(g("Gather", buffer, index), (1, *buffer.shape[1:]))


def _state_buffer(g: Builder, initial: Tensor, sequence: Tensor) -> Tensor:
    """The initial rows, of which a vector is one for the whole batch, and then a row of zeros for each step."""
    rows = g("Expand", initial, g.join([1], g.dim(sequence, 1), [1]))
    buffer = g("Pad", rows, g.join([0], g.dim(sequence, 0)), None, [0])
    return _typed(buffer, (1, sequence.shape[1], initial.shape[-1]))


def _split_rows(g: Builder, value: Tensor, like: Tensor, *, outputs: Sequence[Tensor]) -> Sequence[Tensor]:
    rows = g.reshape(value, [len(outputs)], g("Shape", like, start=1))
    return [rows] if len(outputs) == 1 else [g("Gather", rows, [i]) for i in range(len(outputs))]


LINKS: dict[str, Converter] = {
    "JoinRows": lambda g, *rows: g("Concat", *rows, axis=0) if rows[1:] else rows[0],
    "SplitRows": _split_rows,
}
"""For the nodes that a `Recurrence` puts around its step net."""
