"""Huge pages for embedding tables. With small ones, each row costs a walk of the page tables."""

import ctypes
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import jax

from c2jax.values import Value

_HUGE_PAGE = 2**21
_MADV_COLLAPSE = 25  # since Linux 6.1; earlier ones refuse it, which does no harm
_SETTING = Path("/sys/kernel/mm/transparent_hugepage/enabled")


def move_to_huge_pages(tables: Iterable[Value]) -> None:
    """It costs about as much as a copy, so it is for arrays that are updated in place from now on."""
    for table in tables:
        if isinstance(table, jax.Array) and table.nbytes >= 4 * _HUGE_PAGE and _is_allowed():
            start = table.block_until_ready().unsafe_buffer_pointer()
            first, end = start + -start % _HUGE_PAGE, (start + table.nbytes) // _HUGE_PAGE * _HUGE_PAGE
            ctypes.CDLL(None).madvise(ctypes.c_void_p(first), ctypes.c_size_t(end - first), _MADV_COLLAPSE)


@cache
def _is_allowed() -> bool:
    try:
        return "[never]" not in _SETTING.read_text()
    except OSError:
        return False
