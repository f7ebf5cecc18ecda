"""`caffe2.python.recurrent`."""

from typing import Any

from c2jax.build.blobs import BlobReference
from c2jax.build.core.operators import CreateOperator
from c2jax.build.rnn.network import recurrent_net, set_rnn_executor_config
from c2jax.compat.python import workspace
from c2jax.control.recurrent import FETCHER, TYPE
from c2jax.ir.netdefs import net_of

__all__ = ["recurrent_net", "retrieve_step_blobs", "set_rnn_executor_config"]


def retrieve_step_blobs(net: Any, prefix: str = "rnn") -> list[bytes]:
    """Put every step's blobs of the net's latest run in the workspace, as `<prefix>_<blob><step>`, and list them."""
    names: list[bytes] = []
    for number, op in enumerate((op for op in net_of(net).op if op.type == TYPE), 1):
        listed = BlobReference(f"{prefix}_{number}")
        workspace.RunOperatorOnce(CreateOperator(FETCHER, BlobReference(op.output[-1]), listed, prefix=prefix))
        names += workspace.FetchBlob(listed).tolist()
    return names
