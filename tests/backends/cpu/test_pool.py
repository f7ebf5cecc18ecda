import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.backends.cpu.kernels.compare import needs_kernels

pytestmark = [needs_kernels, pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")]


def scene(name, threads=""):
    command, root = [sys.executable, "-m", "tests.backends.cpu.pooled", name], Path(__file__).parents[3]
    environment = os.environ | {"C2JAX_THREADS": str(threads), "C2JAX_KERNELS": ""}
    done = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_results_do_not_depend_on_the_number_of_threads():
    one, three, many = (scene("bits", threads) for threads in (1, 3, 64))
    assert [each["workers"] for each in (one, three, many)] == [0, 2, 63]
    assert {"answer", "stem_w_grad", "table"} <= one["blobs"].keys()
    assert one["blobs"] == three["blobs"] == many["blobs"]


def test_it_takes_no_more_cores_than_the_process_may_use():
    assert scene("on_one_core") == {"threads": 1, "workers": 0}


def test_concurrent_callers_get_their_own_answers():
    found = scene("concurrent", 4)
    assert found["together"] == found["in turn"] and len(set(found["together"])) == 12


def test_idle_workers_sleep():
    earlier, later = scene("idle", 3)
    assert len(earlier) == 2 and earlier == later


def test_it_survives_a_fork():
    found = scene("forked", 3)
    assert found["child"] == found["parent"] == found["parent again"] and found["child"][1] == 2
    assert found["later child"] == []
