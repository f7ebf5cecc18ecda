"""`c2jax info`."""

import platform
import sys
from importlib.metadata import version

import jax

from c2jax.backends.xla import has_onednn
from c2jax.cli.terminal import table
from c2jax.ir.table import types


def command() -> None:
    """Show versions, devices, and whether oneDNN is active."""
    rows = [
        ["c2jax", f"{version('c2jax')}, with {len(types())} operators"],
        ["Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}"],
        *([package, version(package)] for package in ("jax", "jaxlib", "numpy", "protobuf")),
        *(["Device", f"{device.platform}:{device.id} ({device.device_kind})"] for device in jax.devices()),
        ["oneDNN", _onednn()],
    ]
    table(["", ""], rows)


def _onednn() -> str:
    if has_onednn():
        return "active" if jax.default_backend() == "cpu" else "available, for nets that run on the CPU"
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return "not active: this jaxlib does not use it. jaxlib 0.11.2 or later does on x86-64 processors."
    python = "" if sys.version_info >= (3, 12) else "with Python 3.12 or later, "
    return f'not active, so convolutions on the CPU are slower. To get it: {python}pip install -U "jax>=0.11.2"'
