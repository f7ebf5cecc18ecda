"""ShuffleNet V2, with the blob names of Caffe2's checkpoints."""

from typing import Any

from c2jax.build import brew
from c2jax.build.errors import ModelError
from c2jax.build.initializers import Fill
from c2jax.build.model_helper import ModelHelper
from c2jax.build.models.heads import softmax_head
from c2jax.errors import listing

_HE: Fill = ("MSRAFill", {})

OUTPUT_CHANNELS = {
    "0.5x": [24, 48, 96, 192, 1024],
    "1.0x": [24, 116, 232, 464, 1024],
    "1.5x": [24, 176, 352, 704, 1024],
    "2.0x": [24, 244, 488, 976, 2048],
}
"""For each width, the channels after the stem, after each of the three stages, and before the classifier."""


class ShuffleNetV2Builder:
    """Appends units after `prev_blob`. With `detection`, each branch starts with one more depthwise convolution."""

    def __init__(
        self,
        model: ModelHelper,
        data: Any,
        num_input_channels: int,
        num_labels: int,
        num_groups: int = 2,
        width: str = "1.0x",
        is_test: bool = False,
        detection: bool = False,
        bn_epsilon: float = 1e-5,
    ) -> None:
        if width not in OUTPUT_CHANNELS:
            raise ModelError(f"there is no ShuffleNet of width {width!r}; choose among {listing(OUTPUT_CHANNELS)}")
        self.model, self.prev_blob, self.output_channels = model, data, OUTPUT_CHANNELS[width]
        self.num_input_channels, self.num_labels, self.num_groups = num_input_channels, num_labels, num_groups
        self.is_test, self.detection, self.bn_epsilon = is_test, detection, bn_epsilon
        self.stage_repeats = [3, 7, 3]

    def create(self) -> None:
        """Adds the whole network, and leaves its logits in `last_out`."""
        model, (channels, *stages, widest) = self.model, self.output_channels
        x = brew.conv(model, self.prev_blob, "stage1_conv", self.num_input_channels, channels, 3, _HE, stride=2)
        self.prev_blob = brew.max_pool(model, x, "stage1_pool", kernel=3, stride=2)
        for number, (width, repeats) in enumerate(zip(stages, self.stage_repeats, strict=True), 2):
            self.add_spatial_ds_unit(f"stage{number}_stride2", channels, width)
            channels = width
            for repeat in range(1, repeats + 1):
                self.add_basic_unit(f"stage{number}_stride1_repeat{repeat}", channels)
        self.last_conv = brew.conv(model, self.prev_blob, "conv5", channels, widest, kernel=1)
        self.avg_pool = brew.average_pool(model, self.last_conv, "avg_pool", kernel=7)
        self.last_out = brew.fc(model, self.avg_pool, f"last_out_L{self.num_labels}", widest, self.num_labels)

    def add_spatial_ds_unit(self, prefix: str, in_channels: int, out_channels: int, stride: int = 2) -> None:
        """A unit that shrinks the image. Both branches read all channels, and each writes half of the new ones."""
        left = self._widened(self.prev_blob, f"{prefix}_left", in_channels)
        left = self.add_dwconv3x3_bn(left, f"{prefix}left_dwconv", in_channels, stride)  # sic: checkpoints hold this
        left = self.add_conv1x1_bn(left, f"{prefix}_left_conv1", in_channels, out_channels // 2)
        self._finish_unit(prefix, left, self.prev_blob, in_channels, out_channels // 2, stride)

    def add_basic_unit(self, prefix: str, in_channels: int, stride: int = 1) -> None:
        """A unit that passes half of the channels on unchanged."""
        left, right = self.model.net.Split(self.prev_blob, [f"{prefix}_left", f"{prefix}_right"])
        self._finish_unit(prefix, left, right, in_channels // 2, in_channels // 2, stride)

    def add_detection_unit(
        self, prev_blob: Any, prefix: str, in_channels: int, out_channels: int, kernel: int = 3, pad: int = 1
    ) -> Any:
        sizes = in_channels, out_channels, kernel
        x = brew.conv(self.model, prev_blob, f"{prefix}_conv", *sizes, _HE, group=in_channels, pad=pad)
        return self._normalized(x, f"{prefix}_bn", out_channels)

    def add_conv1x1_bn(self, prev_blob: Any, blob: str, in_channels: int, out_channels: int) -> Any:
        x = brew.conv(self.model, prev_blob, blob, in_channels, out_channels, 1, _HE)
        x = self._normalized(x, f"{blob}_bn", out_channels)
        return brew.relu(self.model, x, x)

    def add_dwconv3x3_bn(self, prev_blob: Any, blob: str, channels: int, stride: int) -> Any:
        x = brew.conv(self.model, prev_blob, blob, channels, channels, 3, _HE, group=channels, stride=stride, pad=1)
        return self._normalized(x, f"{blob}_bn", channels)

    def _finish_unit(self, prefix: str, left: Any, right: Any, before: int, after: int, stride: int) -> None:
        right = self._widened(right, f"{prefix}_right", before)
        right = self.add_conv1x1_bn(right, f"{prefix}_right_conv1", before, after)
        right = self.add_dwconv3x3_bn(right, f"{prefix}_right_dwconv", after, stride)
        right = self.add_conv1x1_bn(right, f"{prefix}_right_conv2", after, after)
        both = brew.concat(self.model, [right, left], f"{prefix}_concat")
        self.prev_blob = self.model.net.ChannelShuffle(both, f"{prefix}_ch_shuffle", group=self.num_groups, kernel=1)

    def _widened(self, x: Any, branch: str, channels: int) -> Any:
        """`x`, with a wider receptive field if the network is for detection."""
        return self.add_detection_unit(x, f"{branch}_detection", channels, channels) if self.detection else x

    def _normalized(self, x: Any, name: str, channels: int) -> Any:
        return brew.spatial_bn(self.model, x, name, channels, epsilon=self.bn_epsilon, is_test=self.is_test)


def create_shufflenet(
    model: ModelHelper,
    data: Any,
    num_input_channels: int,
    num_labels: int,
    label: Any = None,
    is_test: bool = False,
    no_loss: bool = False,
) -> Any:
    """Returns the softmax, with the loss if there is a `label`. With `no_loss` it returns the logits."""
    builder = ShuffleNetV2Builder(model, data, num_input_channels, num_labels, is_test=is_test)
    builder.create()
    return builder.last_out if no_loss else softmax_head(model, builder.last_out, label)
