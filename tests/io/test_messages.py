import os

import pytest

from c2jax.io.messages import ConvertProtoToBinary
from c2jax.proto import NetDef
from tests.nets import net, op


def test_a_text_net_is_converted_in_place_or_left_whole(tmp_path, monkeypatch):
    path, relu = tmp_path / "net", net(op("Relu", "x", "y"))
    path.write_text(str(relu))

    def fail(descriptor):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", fail)
        ConvertProtoToBinary(NetDef, path, path)
    assert path.read_text() == str(relu)
    ConvertProtoToBinary(NetDef, path, path)
    assert NetDef.FromString(path.read_bytes()) == relu
