import platform
import subprocess
import sys

import pytest

HOLES = """
from c2jax.caches import MB
from c2jax.runtime.heap import Heap, resident_bytes

def leave_holes(megabytes):
    blocks = [b"x" * 2**16 for _ in range(16 * megabytes)]
    return blocks[15::16]

heap = Heap(slack=48 * MB)
heap.trim()
start, kept = resident_bytes(), []
for megabytes in 32, 96:
    kept += leave_holes(megabytes)
    heap.trim_if_grown()
    print((resident_bytes() - start) // MB)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is trimmed")
def test_free_pages_are_kept_up_to_the_slack():
    printed = subprocess.run([sys.executable, "-c", HOLES], capture_output=True, check=True).stdout
    within, beyond = map(int, printed.split())
    assert within >= 24
    assert beyond <= 16
