"""Advisory locks on open files. One lasts until its file is closed or its process ends, however that happens."""

import sys
from contextlib import suppress
from typing import IO

if sys.platform != "win32":
    import fcntl


def lock(file: IO[bytes], *, shared: bool = False, wait: bool = True) -> bool:
    """Whether the lock was taken. Windows and some network file systems have no such locks."""
    if sys.platform != "win32":
        with suppress(OSError):
            fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
            return True
    return False
