"""Large zeroed arrays that cost memory only where they are touched."""

import contextlib
import ctypes
import math
import mmap

import numpy as np
from numpy.typing import DTypeLike

from storage.compiled import Array

MAP_NORESERVE = 0x4000
SMALL_PAGES = 4 << 20  # a small crawl should not pay for huge pages in every array


def _mapping(count: int, dtype: DTypeLike, flags: int) -> mmap.mmap:
    return mmap.mmap(-1, max(1, count) * np.dtype(dtype).itemsize, flags=flags | MAP_NORESERVE)


def private(count: int, dtype: DTypeLike, dense: bool = False) -> Array:
    """`dense` says that all of it will be used."""
    pages = _mapping(count, dtype, mmap.MAP_PRIVATE)
    if len(pages) > SMALL_PAGES:
        with contextlib.suppress(OSError):  # a kernel without huge pages
            pages.madvise(mmap.MADV_HUGEPAGE, 0 if dense else SMALL_PAGES)
    return np.frombuffer(pages, dtype, count)


def shared(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """An array that forked children share."""
    return np.ndarray(shape, dtype, _mapping(math.prod(shape), dtype, mmap.MAP_SHARED))


def keep_freed_memory() -> None:
    """Have malloc use large blocks again: batches come and go all the time, and fresh pages are dear."""
    m_trim_threshold, m_mmap_threshold = -1, -3
    ctypes.CDLL(None).mallopt(m_trim_threshold, 64 << 20)
    ctypes.CDLL(None).mallopt(m_mmap_threshold, 32 << 20)


def release(array: Array) -> None:
    """Zero a shared array by giving its pages back."""
    assert isinstance(array.base, mmap.mmap)
    array.base.madvise(mmap.MADV_REMOVE)
