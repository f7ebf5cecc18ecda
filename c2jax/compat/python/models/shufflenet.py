"""`caffe2.python.models.shufflenet`."""

from c2jax.build.models.shufflenet import OUTPUT_CHANNELS, ShuffleNetV2Builder, create_shufflenet

__all__ = ["OUTPUT_CHANNELS", "ShuffleNetV2Builder", "create_shufflenet"]
