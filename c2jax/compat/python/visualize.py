"""`caffe2.python.visualize`."""

from c2jax.display.patches import NCHW, NHWC, ChannelFirst, ChannelLast, PatchVisualizer

__all__ = ["NCHW", "NHWC", "ChannelFirst", "ChannelLast", "PatchVisualizer"]
