"""What is compiled once and shared, and what is freed."""

import gc

import numpy as np

from c2jax import run
from c2jax.caches import Cache
from c2jax.runtime.cache import CACHE
from tests.nets import compilations, net, op

X = np.float32([1, -2, 3])


def test_nets_that_run_once_push_out_only_one_another(monkeypatch):
    monkeypatch.setattr(CACHE, "probation", Cache(0, least=2))  # one net: linked, and prepared

    def compiles(scale):
        gc.collect(0)
        with compilations() as seen:
            run(net(op("Scale", "x", "y", scale=scale)), {"x": X})
        return bool(seen)

    loop, once, also_once = 1.125, 1.375, 1.625
    assert list(map(compiles, [loop, loop, once, also_once, loop, once])) == [True, False, True, True, False, True]
