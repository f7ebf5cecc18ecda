"""Datasets as scripts write them."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

import c2jax
from c2jax.io.databases import backend
from c2jax.proto import TensorProto
from c2jax.proto.caffe2_pb2 import TensorProtos
from tests.nets import net, op


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(256, size=shape, dtype=np.uint8)


def encoded(image, kind="PNG", **options):
    file = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(file, kind, **options)
    return file.getvalue()


def tensor(value):
    """Without `dims`, which most scripts leave out."""
    if isinstance(value, TensorProto):
        return value
    if isinstance(value, bytes):
        return TensorProto(data_type=TensorProto.STRING, string_data=[value])
    if isinstance(value, np.int64):
        return TensorProto(data_type=TensorProto.INT64, int64_data=[value])
    values = np.ravel(value).tolist()
    if values and isinstance(values[0], float):
        return TensorProto(data_type=TensorProto.FLOAT, float_data=values)
    return TensorProto(data_type=TensorProto.INT32, int32_data=values)


def record(*values):
    return TensorProtos(protos=map(tensor, values)).SerializeToString()


def dataset(*records, db_type="minidb", seed=0):
    """A workspace with a reader of these."""
    backend(db_type).write(Path("data"), [(b"%03d" % i, each) for i, each in enumerate(records)])
    return c2jax.run(net(op("CreateDB", "", "reader", db="data", db_type=db_type)), c2jax.Workspace({}, seed=seed))
