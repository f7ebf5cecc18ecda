"""`c2jax info`."""

import platform
import sys
from importlib.metadata import version

import jax

from c2jax.backends.cpu import library
from c2jax.backends.cpu.builds import find_builds
from c2jax.backends.xla import has_onednn
from c2jax.cli.terminal import table
from c2jax.ir.table import types


def command() -> None:
    """Show versions, devices, and whether the native kernels and oneDNN are active."""
    rows = [
        ["c2jax", f"{version('c2jax')}, with {len(types())} operators"],
        ["Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}"],
        *([package, version(package)] for package in ("jax", "jaxlib", "numpy", "protobuf")),
        *(["Device", f"{device.platform}:{device.id} ({device.device_kind})"] for device in jax.devices()),
        ["Kernels", _kernels()],
        ["oneDNN", _onednn()],
    ]
    table(["", ""], rows)


def _kernels() -> str:
    if not (active := library.active()):
        return f"not active, so nets on the CPU are slower: {find_builds().why_none or 'C2JAX_KERNELS is none'}."
    extensions = filter(active.can_run, ("vnni", "bf16")) if active.name == "avx512" else ()
    found = f"{' + '.join([active.name, *extensions])}, on {library.threads()} thread{'s' * (library.threads() > 1)}"
    return found if jax.default_backend() == "cpu" else f"{found}, for nets that run on the CPU"


def _onednn() -> str:
    if has_onednn():
        return "active" if jax.default_backend() == "cpu" else "available, for nets that run on the CPU"
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return "not active: this jaxlib does not use it. jaxlib 0.12.1 or later does on x86-64 processors."
    python = "" if sys.version_info >= (3, 12) else "with Python 3.12 or later, "
    return f'not active, so some products on the CPU are slower. To get it: {python}pip install -U "jax>=0.12.1"'
