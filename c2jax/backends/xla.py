"""What c2jax asks of XLA's compiler."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import jax
import numpy as np

from c2jax.ir.analysis import walk
from c2jax.ir.graph import Node

# Without the second option, YNNPACK takes the convolutions before oneDNN sees them.
ONEDNN: dict[str, Any] = {"xla_cpu_experimental_onednn_custom_call": True, "xla_cpu_experimental_ynn_fusion_type": ""}

_CPU: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,  # where the processor has it
    "xla_disable_hlo_passes": "cse_barrier_expander",  # or some jaxlibs drop optimization barriers too early
}

# Scatters otherwise add in whatever order their threads come, and kernels are chosen by timing them. Either would
# break the promise that training resumes bit for bit.
_GPU: dict[str, Any] = {"xla_gpu_deterministic_ops": True}


@cache
def has_onednn() -> bool:
    """Whether this jaxlib compiles a convolution to oneDNN. Some accept the options and ignore them."""

    def convolve(x: jax.Array, w: jax.Array) -> jax.Array:
        return jax.lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))

    try:
        with jax.default_device(jax.devices("cpu")[0]), jax.core.eval_context():
            sample = np.zeros((3, 3, 8, 8), np.float32)
            compiled = jax.jit(convolve, compiler_options=ONEDNN).lower(sample, sample).compile()
    except RuntimeError:  # no CPU back end, or a jaxlib that does not know the options
        return False
    return "__onednn$" in (compiled.as_text() or "")


def compiler_options(platform: str, nodes: Sequence[Node] = ()) -> dict[str, Any] | None:
    """The options for one computation of these nodes."""
    if platform != "cpu":
        return dict(_GPU) if platform in ("gpu", "cuda", "rocm") else None
    options = dict(_CPU)
    if has_onednn():
        options |= ONEDNN
        options["xla_disable_hlo_passes"] += ",onednn-ops-rewriter"  # its softmax gives numbers where NaN is due
    # Older jaxlibs make one kernel of a small loop, and fail if an operator in it holds a barrier.
    if jax.__version_info__ < (0, 12) and any(node.subgraphs for node in walk(nodes)):
        options["xla_disable_hlo_passes"] += ",small-while-loop-hoisting"
    return options
