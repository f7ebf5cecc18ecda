"""Adding a RecurrentNetwork operator to a net."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from c2jax.build.blobs import BlobReference, ScopedName
from c2jax.build.core.arguments import MakeArgument
from c2jax.build.errors import BuildError
from c2jax.build.net import Net
from c2jax.errors import listing
from c2jax.ir.netdefs import free_blobs
from c2jax.proto import OperatorDef


def recurrent_net(
    net: Net,
    cell_net: Net,
    inputs: Sequence[tuple[Any, Any]],
    initial_cell_inputs: Sequence[tuple[Any, Any]],
    links: Mapping[Any, Any],
    timestep: Any = None,
    scope: str | None = None,
    outputs_with_grads: Iterable[int] = (0,),
    recompute_blobs_on_backward: Any = None,
    forward_only: bool = False,
) -> tuple[BlobReference, ...]:
    """Run `cell_net` for each step. For each state, the result has its values at all steps and at the last.

    `inputs` pairs a blob of the cell with the sequence that it steps through, and `initial_cell_inputs` pairs a
    state as the cell reads it with its first value. `links` maps that blob to the one with the state's next value.
    """
    prefix, step = f"{net.Name()}/recurrent" if scope is None else scope, cell_net.Proto()
    sequences, firsts = ({str(inner): str(outer) for inner, outer in pairs} for pairs in (inputs, initial_cell_inputs))
    nexts, clock = {str(old): str(new) for old, new in links.items()}, str(timestep or "timestep")
    if not sequences:
        raise BuildError("A recurrent net needs an input sequence, which tells the number of steps.")
    if unlinked := [name for name in firsts if name not in nexts or not cell_net.BlobIsDefined(nexts[name])]:
        raise BuildError(f"`links` must map {listing(unlinked)} to a blob of net {step.name!r}.")
    read = dict.fromkeys([*step.external_input, *free_blobs(step)])
    shared = [name for name in read if name not in (*sequences, *firsts, clock)]
    buffers = {name: f"{prefix}/{name}_states" for name in firsts}
    rows = [row for name in firsts for row in [(name, buffers[name], 0), (nexts[name], buffers[name], 1)]]
    internal, external, offsets = zip(*rows, *((inner, outer, 0) for inner, outer in sequences.items()), strict=True)
    results = [f"{nexts[name]}_{part}" for name in firsts for part in ("all", "last")]
    net.RecurrentNetwork(
        list(map(BlobReference, [*sequences.values(), *firsts.values(), *shared])),
        list(map(BlobReference, [*results, ScopedName(f"{prefix}/step_workspaces")])),
        step_net=step,
        timestep=clock,
        recurrent_states=list(buffers.values()),
        initial_recurrent_state_ids=[len(sequences) + i for i in range(len(firsts))],
        link_internal=internal,
        link_external=external,
        link_offset=offsets,
        alias_src=[buffer for buffer in buffers.values() for _ in range(2)],
        alias_dst=results,
        alias_offset=[1, -1] * len(firsts),
        outputs_with_grads=None if forward_only else list(outputs_with_grads),
        enable_rnn_executor=1,
    )
    return tuple(BlobReference(name, net) for name in results)


def set_rnn_executor_config(
    rnn_op: OperatorDef, num_threads: int | None = None, max_cuda_streams: int | None = None
) -> None:
    """Store settings for Caffe2's executor. They have no effect here."""
    settings = {"num_threads": num_threads, "max_cuda_streams": max_cuda_streams}
    rnn_op.arg.extend(MakeArgument(f"rnn_executor.{key}", n) for key, n in settings.items() if n is not None)
