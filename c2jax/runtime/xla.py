"""What c2jax asks of XLA's compiler."""

from functools import cache
from typing import Any

import jax
import numpy as np

# Without the second option, YNNPACK takes the convolutions before oneDNN sees them.
ONEDNN: dict[str, Any] = {"xla_cpu_experimental_onednn_custom_call": True, "xla_cpu_experimental_ynn_fusion_type": ""}

_CPU: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,  # where the processor has it: 10% on MobileNetV2
    "xla_disable_hlo_passes": "cse_barrier_expander",  # or some jaxlibs drop optimization barriers too early
}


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


def compiler_options(platform: str) -> dict[str, Any] | None:
    if platform != "cpu":
        return None
    return _CPU | (ONEDNN if has_onednn() else {})
