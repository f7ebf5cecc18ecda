"""JAX's persistent cache of compiled programs, with checksums.

JAX keys a program by its code, the compiler's version and options, and the processor, so an entry never goes stale.
But it neither writes entries atomically nor always checks them, and machine code with a flipped bit would still run.
"""

import atexit
import hashlib
import os
from contextlib import suppress
from pathlib import Path

import jax
import platformdirs
from jax._src.compilation_cache import decompress_executable
from jax.experimental.compilation_cache import compilation_cache

_MOST_BYTES = 2**27


def use_compile_cache(folder: str | os.PathLike[str] | None = None) -> Path:
    """Keep compiled programs on disk for later processes, and return the folder that holds them.

    They go under `folder`, by default $C2JAX_CACHE or else the user's cache folder. This sets JAX's own cache, so
    it serves all that the process compiles from now on. Entries are machine code: let nobody else write there.
    """
    root = folder or os.environ.get("C2JAX_CACHE") or platformdirs.user_cache_dir("c2jax")
    programs = Path(root, "compiled").absolute()
    programs.mkdir(mode=0o700, parents=True, exist_ok=True)
    atexit.register(_write_checksums, programs, _evict(programs))
    jax.config.update("jax_compilation_cache_dir", str(programs))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    compilation_cache.reset_cache()
    return programs


def _evict(programs: Path) -> set[Path]:
    """Delete the entries that fail their checksum or lack one, and the oldest if they take too much room."""
    intact, room = set(), _MOST_BYTES
    for entry in sorted(programs.glob("*-cache"), key=_age):
        with suppress(FileNotFoundError):  # another process may be evicting too
            room -= entry.stat().st_size
            if room >= 0 and _checksum_file(entry, entry.read_bytes()).exists():
                intact.add(entry)
            else:
                entry.unlink()
    for checksum in programs.glob("*.sha256"):
        if checksum.with_name(checksum.name.rsplit(".", 2)[0]) not in intact:
            checksum.unlink(missing_ok=True)
    return intact


def _write_checksums(programs: Path, checked: set[Path]) -> None:
    for entry in set(programs.glob("*-cache")) - checked:
        with suppress(Exception):  # each compressor that JAX may choose has errors of its own
            data = entry.read_bytes()
            decompress_executable(data)  # fails if a full disk or a kill cut the write short
            _checksum_file(entry, data).touch()


def _checksum_file(entry: Path, data: bytes) -> Path:
    """An empty file whose name holds the entry's checksum, so that it needs no atomic write."""
    return entry.with_name(f"{entry.name}.{hashlib.sha256(data).hexdigest()[:40]}.sha256")


def _age(entry: Path) -> float:
    with suppress(FileNotFoundError):
        return -entry.stat().st_mtime
    return 0
