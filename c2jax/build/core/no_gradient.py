"""Inputs that have a derivative, but that Caffe2's backward pass leaves without a gradient, and without complaint.

Models rely on that to freeze weights: an optimizer skips a weight that has no gradient, but decays one whose gradient
is zero. Labels, statistics and the like need no entry here, since their operators declare them `constant`.
"""

import re

from c2jax.proto import OperatorDef

_CONVOLUTION = re.compile(r"(Conv|LC)(\dD)?|ConvTranspose|DeformConv")
_WITHOUT_GRADIENT = """BisectPercentile Conditional EnsureCPUOutput InferenceLSTM LengthsPartition Partition
    Percentile SwapBestPath"""
_FIRST_FROZEN = {"CopyRowsToTensor": 2} | dict.fromkeys(_WITHOUT_GRADIENT.split(), 0)


def frozen_inputs(op: OperatorDef) -> range:
    """The slots of those inputs."""
    flags = {argument.name for argument in op.arg if argument.i}
    if "no_gradient_to_input" in flags and _CONVOLUTION.fullmatch(op.type):
        return range(1)
    if op.type == "LayerNorm" and "elementwise_affine" not in flags:
        return range(1, len(op.input))
    return range(_FIRST_FROZEN.get(op.type, len(op.input)), len(op.input))
