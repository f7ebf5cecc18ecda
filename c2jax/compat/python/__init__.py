"""The modules of `caffe2.python`. Each is thin: the work is done in `c2jax.build`, `c2jax.io` and the runtime."""

from c2jax.proto import caffe2_pb2

# Scripts write caffe2_pb2.CPU, where the protocol buffer has only PROTO_CPU.
vars(caffe2_pb2).update({name.removeprefix("PROTO_"): number for name, number in caffe2_pb2.DeviceTypeProto.items()})
