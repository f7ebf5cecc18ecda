"""The many spellings of kernel, stride, dilation and padding that convolution and pooling accept."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from jax import Array
from jax.core import max_dim

from c2jax.kernels.symbolic import is_symbolic
from c2jax.kernels.window import Window
from c2jax.ops.checks import require, require_at_least
from c2jax.ops.tensors import Order
from c2jax.proto.caffe2_legacy_pb2 import CAFFE_LEGACY_POOLING, NOTSET, SAME, VALID


class WindowArguments(TypedDict, total=False):
    kernel: int
    kernel_h: int
    kernel_w: int
    kernels: Sequence[int]
    stride: int
    stride_h: int
    stride_w: int
    strides: Sequence[int]
    dilation: int
    dilation_h: int
    dilation_w: int
    dilations: Sequence[int]
    pad: int
    pad_t: int
    pad_l: int
    pad_b: int
    pad_r: int
    pads: Sequence[int]
    legacy_pad: int


def spatial_axes(x: Array, order: Order) -> range:
    require(x.ndim >= 3, "its image needs batch, channel and spatial axes, in {} order", order)
    return range(2, x.ndim) if order == "NCHW" else range(1, x.ndim - 1)


def per_axis(given: Mapping[str, Any], name: str, default: Sequence[int], parts: str = "hw") -> tuple[int, ...]:
    """The value of `names`, `name`, or `name_h` with `name_w`, in that order of precedence.

    As in Caffe2, `name_h` without `name_w` is ignored.
    """
    apart: list[Any] = [given.get(f"{name}_{part}") for part in parts]
    single = [given[name]] * len(default) if given.get(name) is not None else None
    values = tuple(given.get(f"{name}s") or single or (apart if None not in apart else default))
    require(len(values) == len(default), "its image needs {} values for {}s, not {}", len(default), name, len(values))
    return values


def stated_window(given: Mapping[str, Any], kernel: Sequence[int], *, may_crop: bool = False) -> Window:
    """The window as the arguments spell it, before legacy padding. `kernel` serves if they name none."""
    rank = len(kernel)
    pads = per_axis(given, "pad", [0] * 2 * rank, "tlbr")
    window = Window(
        per_axis(given, "kernel", kernel),
        per_axis(given, "stride", [1] * rank),
        per_axis(given, "dilation", [1] * rank),
        tuple(zip(pads[:rank], pads[rank:], strict=True)),
    )
    require(min(window.kernel) > 0, "it needs a positive kernel size")
    require(min(window.strides + window.dilations) > 0, "its strides and dilations must be positive")
    require(may_crop or min(pads) >= 0, "its padding cannot be negative")
    legacy = given.get("legacy_pad") or NOTSET
    require(legacy in (NOTSET, VALID, SAME, CAFFE_LEGACY_POOLING), "legacy_pad {} is not a LegacyPadding", legacy)
    require(legacy not in (VALID, SAME) or not any(pads), "it cannot have pads beside legacy_pad VALID or SAME")
    return window


def sliding_window(given: Mapping[str, Any], size: tuple[int, ...], kernel: Sequence[int]) -> Window:
    """The window that slides over an image of this spatial size. A negative pad crops the image."""
    window, legacy = stated_window(given, kernel, may_crop=True), given.get("legacy_pad")
    axes = zip(size, window.kernel, window.strides, window.dilations, window.pads, strict=True)
    pads = tuple(_legacy_pads(legacy, n, (k - 1) * d + 1, s, pad) for n, k, s, d, pad in axes)
    window = Window(window.kernel, window.strides, window.dilations, pads)
    for n, (head, tail) in zip(size, pads, strict=True):
        if not is_symbolic(head, tail) and min(head, tail) < 0:
            require_at_least(n + min(head, 0) + min(tail, 0), 1, "its negative pads leave nothing of a {} image", size)
    for n in window.output_size(size):
        require_at_least(n, 1, "its {} kernel does not fit in a {} image", window.kernel, size)
    return window


def caffe_pads_for_any_size(kernel: int, stride: int, head: int) -> tuple[int, int]:
    """Up to a stride more at the end rounds the output's size up. In a padded image, no window starts past the end."""
    return head, max(head, min(head + stride, kernel) - 1) if head else stride - 1


def _legacy_pads(legacy: int | None, size: int, kernel: int, stride: int, pads: tuple[int, int]) -> tuple[int, int]:
    if legacy == SAME:
        needed = (size - 1) // stride * stride + kernel - size
        head = needed // 2 if kernel >= stride else max_dim(needed, 0) // 2 - max_dim(-needed, 0) // 2  # it may crop
        return head, needed - head
    if legacy == CAFFE_LEGACY_POOLING:  # Caffe rounds the output size up, unless that window is all padding
        head = pads[0]
        if is_symbolic(size):
            return caffe_pads_for_any_size(kernel, stride, head)
        whole, rest = divmod(size + 2 * head - kernel, stride)
        extra = rest > 0 and not (head and (whole + 1) * stride >= size + head)
        return head, head + stride * extra
    return pads
