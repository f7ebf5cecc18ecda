"""`caffe2.python.models.resnet`."""

from c2jax.build.models.resnet import (
    RESNEXT_BLOCK_CONFIG,
    ResNetBuilder,
    create_resnet50,
    create_resnet_32x32,
    create_resnext,
)

__all__ = ["RESNEXT_BLOCK_CONFIG", "ResNetBuilder", "create_resnet50", "create_resnet_32x32", "create_resnext"]
