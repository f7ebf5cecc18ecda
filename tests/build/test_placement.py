import numpy as np
import pytest

import c2jax
from c2jax.build import CreateOperator, DeviceOption, Net
from c2jax.build.deploy import placement
from c2jax.errors import Error

CPU, GPU0, GPU1 = DeviceOption(0), DeviceOption(1, 0), DeviceOption(1, 1)


def summary(net):
    return [(op.type, *op.input, *op.output) for op in net.Proto().op]


def test_a_copy_serves_until_its_blob_is_written_again():
    net = Net("net")
    net.Scale("x", "a", scale=2.0, device_option=GPU1)
    net.Add(["x", "a"], "b", device_option=GPU1)
    net.Scale("x", "x", scale=10.0)
    net.Add(["x", "b"], "c", device_option=GPU1)
    net.Relu("c", "d", device_option=GPU0)
    net.Relu("d", "e")
    injected, places = placement.InjectCrossDeviceCopies(net)
    assert [row for row in summary(injected) if row[0].startswith("Copy")] == [
        ("CopyCPUToGPU", "x", "x_gpu_1"),
        ("CopyCPUToGPU", "x", "x_gpu_1"),
        ("Copy", "c", "c_gpu_0"),
        ("CopyGPUToCPU", "d", "d_cpu"),
    ]
    assert places["d"] == GPU0 and len(net.Proto().op) == 6
    assert c2jax.run(injected, c2jax.Workspace({"x": np.float32([1])})).fetch("e") == 13


def test_later_nets_know_where_earlier_ones_left_their_blobs():
    init, net = Net("init"), Net("net")
    init.ConstantFill([], "w", shape=[1], device_option=GPU0)
    net.Add(["w", "x"], "y")
    (_, injected), _ = placement.InjectDeviceCopiesAmongNets([init, net], {"x": CPU})
    assert summary(injected) == [("CopyGPUToCPU", "w", "w_cpu"), ("Add", "w_cpu", "x", "y")]
    net.Relu("y", "w")
    with pytest.raises(Error, match="overwrites 'w', which is on another device"):
        placement.InjectDeviceCopiesAmongNetsWithoutB2D([init, net])


def test_sizes_stay_in_host_memory():
    reads, writes = placement.InferOpBlobDevices(CreateOperator("Concat", ["a"], ["b", "sizes"], device_option=GPU1))
    assert [device.device_type for device in reads + writes] == [1, 1, 0]
