"""A base class and small helpers for users' tests."""

import tempfile
import unittest
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from c2jax.compat.python import core, workspace  # noqa: F401
from c2jax.ir.netdefs import net_of


def rand_array(*dims: int) -> np.ndarray:
    """Uniform float32 numbers between -0.5 and 0.5, from NumPy's global generator."""
    return np.asarray(np.random.uniform(-0.5, 0.5, dims), np.float32)


def randBlob(name: Any, type: DTypeLike, *dims: int, offset: float = 0.0) -> None:
    """Feed uniform numbers between `offset` and `offset + 1`."""
    workspace.FeedBlob(name, np.asarray(np.random.uniform(offset, offset + 1, dims), type))


def randBlobFloat32(name: Any, *dims: int, offset: float = 0.0) -> None:
    randBlob(name, np.float32, *dims, offset=offset)


def randBlobsFloat32(names: Iterable[Any], *dims: int, offset: float = 0.0) -> None:
    for name in names:
        randBlobFloat32(name, *dims, offset=offset)


def numOps(net: Any) -> int:
    return len(net_of(net).op)


def str_compare(a: str | bytes, b: str | bytes, encoding: str = "utf8") -> bool:
    """Whether two strings are equal, though one may be bytes."""
    return len({text.decode(encoding) if isinstance(text, bytes) else text for text in (a, b)}) == 1


def get_default_test_flags() -> list[str]:
    """Arguments for `GlobalInit`. c2jax has no flags that tests need."""
    return ["caffe2"]


class TestCase(unittest.TestCase):
    """Each test starts with an empty current workspace, and has a `workspace.C.Workspace` in `self.ws`."""

    def setUp(self) -> None:
        self.ws = workspace.C.Workspace()
        workspace.ResetWorkspace()

    def tearDown(self) -> None:
        workspace.ResetWorkspace()

    def make_tempdir(self) -> Path:
        """A folder that is removed after the test."""
        return Path(self.enterContext(tempfile.TemporaryDirectory()))
