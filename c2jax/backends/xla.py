"""What c2jax asks of XLA's compiler."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr

from c2jax.ir.analysis import walk
from c2jax.ir.graph import Node
from c2jax.kernels.names import equations

# Without the second option, YNNPACK takes the convolutions before oneDNN sees them.
ONEDNN: dict[str, Any] = {"xla_cpu_experimental_onednn_custom_call": True, "xla_cpu_experimental_ynn_fusion_type": ""}

_CPU: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,  # where the processor has it
    "xla_disable_hlo_passes": "cse_barrier_expander",  # or some jaxlibs drop optimization barriers too early
}

# A recommender's many small kernels then reuse one another's buffers, and its step takes 8% less time.
_LEAST_MEMORY: dict[str, Any] = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}

_HEAP = 30 * 2**20

_GPU: dict[str, Any] = {
    # Scatters otherwise add in whatever order their threads come, and kernels are chosen by timing them. Either would
    # break the promise that training resumes bit for bit.
    "xla_gpu_deterministic_ops": True,
    # XLA leaves convolutions out of CUDA graphs. Launching each by itself takes half of a small net's time.
    "xla_gpu_enable_command_buffer": (
        "CONDITIONAL,CONVOLUTION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,DYNAMIC_SLICE_FUSION,FUSION"
    ),
}


@cache
def has_onednn() -> bool:
    """Whether this jaxlib compiles a convolution to oneDNN. Some accept the options and ignore them."""
    if jax.__version_info__ < (0, 12, 1):  # those that do crash when they write such a program to JAX's cache on disk
        return False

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
    if any(node.traits.lookup for node in nodes):
        options |= _LEAST_MEMORY
    if has_onednn():
        options |= ONEDNN
        options["xla_disable_hlo_passes"] += ",onednn-ops-rewriter"  # its softmax gives numbers where NaN is due
    # Older jaxlibs make one kernel of a small loop, and fail if an operator in it holds a barrier.
    if jax.__version_info__ < (0, 12) and any(node.subgraphs for node in walk(nodes)):
        options["xla_disable_hlo_passes"] += ",small-while-loop-hoisting"
    return options


class Jit:
    """`jax.jit` for inputs of one type, with the options that suit their trace. JAX traces the function only once."""

    def __init__(self, function: Callable[..., Any], platform: str, nodes: Sequence[Node], **settings: Any) -> None:
        self._jit, self._options = partial(jax.jit, function, **settings), compiler_options(platform, nodes)
        self._jitted = None if platform == "cpu" else self._jit(compiler_options=self._options)

    def __call__(self, *args: Any) -> Any:
        return self._for(args)(*args)

    def trace(self, *args: Any) -> Any:
        return self._for(args).trace(*args)

    def lower(self, *args: Any) -> Any:
        return self.trace(*args).lower()

    def _for(self, args: Sequence[Any]) -> Any:
        if self._jitted is None:
            options = (self._options or {}) | _heap_options(self._jit().trace(*args).jaxpr.jaxpr)
            self._jitted = self._jit(compiler_options=options)
        return self._jitted


def _heap_options(jaxpr: Jaxpr) -> dict[str, Any]:
    """glibc keeps freed blocks of under 32 MiB for the next call. It maps larger ones afresh, and their pages fault.

    So XLA divides its temporaries into such blocks, unless one array would not fit: it prints a warning for each.
    """
    types = [var.aval for each in equations(jaxpr) for var in (*each.invars, *each.outvars)]
    sizes = [x.size * max(x.dtype.itemsize, 4) for x in types if isinstance(x, jax.core.ShapedArray)]
    return {"xla_multiheap_size_constraint_per_heap": _HEAP} if max(sizes, default=0) <= _HEAP // 2 else {}
