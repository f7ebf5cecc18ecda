"""`caffe2.python.control_ops_grad`. Gradients of control operators come from autodiff, so little is left of it."""

from c2jax.build.core.rewrite import subnets
from c2jax.proto import OperatorDef


def disambiguate_grad_if_op_output(grad_op: OperatorDef, idx: int, new_grad_output: str) -> None:
    """Rename an output of an If, also where the operators of its branches write it."""
    old = grad_op.output[idx]
    for op in [grad_op, *(op for net in subnets(grad_op) for op in net.op)]:
        op.output[:] = [new_grad_output if name == old else name for name in op.output]
