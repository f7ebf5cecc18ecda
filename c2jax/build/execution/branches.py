"""Adding If and While operators to a net. Each subnet sits in a Do, which hides the blobs that are its own."""

from collections.abc import Iterable
from typing import Any

from c2jax.build.blobs import BlobReference
from c2jax.build.core.operators import CreateOperator
from c2jax.build.errors import BuildError
from c2jax.build.net import Net
from c2jax.ir.netdefs import free_blobs
from c2jax.proto import NetDef, OperatorDef


def get_external_blob_names(net: Net, lexical_scope: Iterable[Any]) -> tuple[list[str], list[str]]:
    """The blobs that a net reads from outside, and those that it writes and the outside can see."""
    reads = free_blobs(net.Proto())
    visible = {*map(str, lexical_scope), *reads}
    return reads, list(dict.fromkeys(name for op in net.Proto().op for name in op.output if name in visible))


def add_if_op(
    if_net: Net, cond_blob: Any, lexical_scope: Iterable[Any], then_net: Net, else_net: Net | None = None
) -> None:
    """Run one net or the other. Of the blobs that they write, those in `lexical_scope` stay."""
    _add(if_net, "If", cond_blob, list(lexical_scope), then_net=then_net, else_net=else_net)


def add_while_op(
    while_net: Net,
    cond_blob: Any,
    lexical_scope: Iterable[Any],
    loop_body_net: Net,
    condition_body_net: Net | None = None,
) -> None:
    """Run a net while `cond_blob` holds. `condition_body_net` computes that before each trip."""
    if condition_body_net is not None:
        if not any(str(cond_blob) in op.output for op in condition_body_net.Proto().op):
            raise BuildError(f"Net {condition_body_net.Name()!r} does not write the condition, {str(cond_blob)!r}.")
        if not while_net.BlobIsDefined(cond_blob):  # Caffe2 wants every input to exist
            while_net.Const(False, BlobReference(cond_blob))
    scope = [*lexical_scope, cond_blob]
    _add(while_net, "While", cond_blob, scope, loop_net=loop_body_net, cond_net=condition_body_net)


def _add(outer: Net, op_type: str, condition: Any, scope: list[Any], **subnets: Net | None) -> None:
    dos = {name: _do(outer, net, scope, op_type == "While") for name, net in subnets.items() if net is not None}
    inputs = dict.fromkeys([str(condition), *(name for do in dos.values() for name in do.input)])
    outputs = dict.fromkeys(name for do in dos.values() for name in do.output)
    nets = {
        name: NetDef(name=f"do_{name}", op=[do], external_input=do.input, external_output=do.output)
        for name, do in dos.items()
    }
    getattr(outer, op_type)(_exact(inputs), _exact(outputs), **nets)


def _do(outer: Net, net: Net, scope: list[Any], repeats: bool) -> OperatorDef:
    reads, writes = get_external_blob_names(net, scope)
    shared, bound = [*reads, *writes], list(dict.fromkeys([*reads, *writes]))
    place = outer.CreateScope([], outer.NextBlob(f"{net.Name()}/workspace"))
    return CreateOperator(
        "Do",
        [*_exact(reads), place],
        [*_exact(writes), place],
        net=net.Proto(),
        inner_blobs=bound,
        outer_blobs_idx=list(map(shared.index, bound)),
        copy_external_blobs=repeats,  # Caffe2's own backward pass needs it
    )


def _exact(names: Iterable[str]) -> list[BlobReference]:
    """References, to which no name scope applies."""
    return list(map(BlobReference, names))
