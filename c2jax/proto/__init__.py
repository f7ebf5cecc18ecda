"""Caffe2's protocol buffer classes, generated from `proto/*.proto` by `scripts/generate_protos.sh`."""

from c2jax.proto.caffe2_pb2 import Argument, DeviceOption, NetDef, OperatorDef, TensorProto

__all__ = ["Argument", "DeviceOption", "NetDef", "OperatorDef", "TensorProto"]
