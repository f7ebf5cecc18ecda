"""A save that fails, and a model that many threads call."""

import errno
import os
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest

import c2jax
from tests.nets import net, normal, op


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file_whole(tmp_path, monkeypatch, fault):
    path = tmp_path / "weights.db"
    c2jax.save_blobs({"w": [1.0]}, path)
    old, meanwhile = path.read_bytes(), []

    def fail(descriptor):
        meanwhile.append(path.read_bytes())  # what a kill would leave
        raise fault

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(fault)):
        c2jax.save_blobs({"w": [2.0]}, path)
    assert meanwhile == [old] and path.read_bytes() == old and list(tmp_path.iterdir()) == [path]


def test_eight_threads_call_one_model():
    w, b, start = normal(3, 4), normal(3), Barrier(8)
    model = c2jax.Model(net(op("FC", "x w b", "y"), op("Relu", "y", "y")), {"w": w, "b": b})

    def work(thread):
        start.wait()
        for step in range(25):
            x = normal(1 + step % 2, 4, seed=100 * thread + step)
            np.testing.assert_allclose(model(x), np.maximum(x @ w.T + b, 0), atol=1e-5)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
