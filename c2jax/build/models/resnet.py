"""Residual networks, with the blob names of Caffe2's published models."""

from typing import Any

from c2jax.build import brew
from c2jax.build.errors import ModelError
from c2jax.build.model_helper import ModelHelper
from c2jax.build.models.heads import softmax_head
from c2jax.errors import listing

_HE: tuple[str, dict[str, Any]] = ("MSRAFill", {})
RESNEXT_BLOCK_CONFIG = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
    200: (3, 24, 36, 3),
}
"""For each depth, the blocks in each stage."""


class ResNetBuilder:
    """Appends layers after `prev_blob`. They are named by `comp_count`, the block, and `comp_idx`, the layer in it."""

    def __init__(
        self,
        model: ModelHelper,
        prev_blob: Any,
        no_bias: bool | int,
        is_test: bool,
        bn_epsilon: float = 1e-5,
        bn_momentum: float = 0.9,
    ) -> None:
        self.model, self.prev_blob, self.no_bias, self.is_test = model, prev_blob, int(bool(no_bias)), is_test
        self.bn_epsilon, self.bn_momentum = bn_epsilon, bn_momentum
        self.comp_count = self.comp_idx = 0

    def add_conv(
        self, in_filters: int, out_filters: int, kernel: int, stride: int = 1, group: int = 1, pad: int = 0
    ) -> Any:
        self.comp_idx += 1
        window = {"kernel": kernel, "stride": stride, "pad": pad, "group": group}
        self.prev_blob = self._conv(self.prev_blob, self._name("conv"), in_filters, out_filters, **window)
        return self.prev_blob

    def add_relu(self) -> Any:
        self.prev_blob = brew.relu(self.model, self.prev_blob, self.prev_blob)
        return self.prev_blob

    def add_spatial_bn(self, num_filters: int) -> Any:
        self.prev_blob = self._normalized(self.prev_blob, self._name("spatbn"), num_filters)
        return self.prev_blob

    def add_bottleneck(
        self,
        input_filters: int,
        base_filters: int,
        output_filters: int,
        stride: int = 1,
        group: int = 1,
        spatial_batch_norm: bool = True,
    ) -> int:
        """A block of a 1x1, a 3x3 and a 1x1 convolution. Returns `output_filters`."""
        convolutions = [
            (input_filters, base_filters, 1),
            (base_filters, base_filters, 3, stride, group, 1),
            (base_filters, output_filters, 1),
        ]
        self._block(convolutions, stride, spatial_batch_norm)
        return output_filters

    def add_simple_block(
        self, input_filters: int, num_filters: int, down_sampling: bool = False, spatial_batch_norm: bool = True
    ) -> None:
        """A block of two 3x3 convolutions."""
        stride = 2 if down_sampling else 1
        convolutions = [(input_filters, num_filters, 3, stride, 1, 1), (num_filters, num_filters, 3, 1, 1, 1)]
        # In Caffe2's nets, the shortcut of this block alone ignores the builder's epsilon and momentum.
        self._block(convolutions, stride, spatial_batch_norm, epsilon=1e-3)

    def _block(self, convolutions: list[Any], stride: int, normalize: bool, **shortcut_bn: float) -> None:
        shortcut, self.comp_idx = self.prev_blob, 0
        for layer in convolutions:
            if self.comp_idx:
                self.add_relu()
            self.add_conv(*layer)
            if normalize:
                self.add_spatial_bn(layer[1])
        before, after, name = convolutions[0][0], convolutions[-1][1], f"shortcut_projection_{self.comp_count}"
        if before != after:
            shortcut = self._conv(shortcut, name, before, after, kernel=1, stride=stride)
            shortcut = self._normalized(shortcut, f"{name}_spatbn", after, **shortcut_bn) if normalize else shortcut
        self.prev_blob = brew.sum(self.model, [shortcut, self.prev_blob], self._name("sum"))
        self.comp_idx += 1
        self.add_relu()
        self.comp_count += 1

    def _name(self, kind: str) -> str:
        return f"comp_{self.comp_count}_{kind}_{self.comp_idx}"

    def _conv(self, x: Any, name: str, before: int, after: int, **window: int) -> Any:
        return brew.conv(self.model, x, name, before, after, weight_init=_HE, no_bias=self.no_bias, **window)

    def _normalized(self, x: Any, name: str, channels: int, **settings: float) -> Any:
        settings = settings or {"epsilon": self.bn_epsilon, "momentum": self.bn_momentum}
        return brew.spatial_bn(self.model, x, name, channels, is_test=self.is_test, **settings)


def create_resnet_32x32(
    model: ModelHelper, data: Any, num_input_channels: int, num_groups: int, num_labels: int, is_test: bool = False
) -> Any:
    """The network for CIFAR's images, with `2 * num_groups` blocks at each of three widths. Returns the softmax."""
    x = brew.conv(model, data, "conv1", num_input_channels, 16, kernel=3, stride=1)
    x = brew.spatial_bn(model, x, "conv1_spatbn", 16, epsilon=1e-3, is_test=is_test)
    builder, channels = ResNetBuilder(model, brew.relu(model, x, "relu1"), no_bias=0, is_test=is_test), 16
    for width in (16, 32, 64):
        for _ in range(2 * num_groups):
            builder.add_simple_block(channels, width, down_sampling=channels != width)
            channels = width
    x = brew.average_pool(model, builder.prev_blob, "final_avg", kernel=8, stride=1)
    return brew.softmax(model, brew.fc(model, x, "last_out", 64, num_labels), "softmax")


def create_resnext(
    model: ModelHelper,
    data: Any,
    num_input_channels: int,
    num_labels: int,
    num_layers: int,
    num_groups: int,
    num_width_per_group: int,
    label: Any = None,
    is_test: bool = False,
    no_loss: bool = False,
    no_bias: bool | int = 1,
    conv1_kernel: int = 7,
    conv1_stride: int = 2,
    final_avg_kernel: int = 7,
    log: Any = None,
    bn_epsilon: float = 1e-5,
    bn_momentum: float = 0.9,
) -> Any:
    """Returns the softmax, with the loss if there is a `label`. With `no_loss` it returns the logits."""
    if num_layers not in RESNEXT_BLOCK_CONFIG:
        depths = listing(map(str, RESNEXT_BLOCK_CONFIG))
        raise ModelError(f"there is no ResNeXt of {num_layers} layers; choose among {depths}")
    builder = ResNetBuilder(model, data, no_bias, is_test, bn_epsilon, bn_momentum)
    x = builder._conv(data, "conv1", num_input_channels, 64, kernel=conv1_kernel, stride=conv1_stride, pad=3)
    x = builder._normalized(x, "conv1_spatbn_relu", 64)
    builder.prev_blob = brew.max_pool(model, brew.relu(model, x, x), "pool1", kernel=3, stride=2, pad=1)
    channels, narrowest = 64, 64 if num_layers < 50 else 256
    for stage, blocks in enumerate(RESNEXT_BLOCK_CONFIG[num_layers]):
        inner, outer = num_groups * num_width_per_group * 2**stage, narrowest * 2**stage
        for block in range(blocks):
            channels = builder.add_bottleneck(channels, inner, outer, 2 if stage and not block else 1, num_groups)
    x = brew.average_pool(model, builder.prev_blob, "final_avg", kernel=final_avg_kernel, stride=1, global_pooling=True)
    logits = brew.fc(model, x, f"last_out_L{num_labels}", channels, num_labels)
    return logits if no_loss else softmax_head(model, logits, label)


def create_resnet50(
    model: ModelHelper,
    data: Any,
    num_input_channels: int,
    num_labels: int,
    label: Any = None,
    is_test: bool = False,
    no_loss: bool = False,
    no_bias: bool | int = 0,
    conv1_kernel: int = 7,
    conv1_stride: int = 2,
    final_avg_kernel: int = 7,
) -> Any:
    """ResNet-50 is the ResNeXt with one group of 64."""
    options = label, is_test, no_loss, no_bias, conv1_kernel, conv1_stride, final_avg_kernel
    return create_resnext(model, data, num_input_channels, num_labels, 50, 1, 64, *options)
