"""Settings of the whole process that suit a server."""

from __future__ import annotations

import ctypes
import gc
import os
import resource

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # From glibc's malloc.h.
_MAPPED_FROM = 512 << 10  # Above the 256 KiB that asyncio takes for each read.


def tune_for_serving() -> None:
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # The usual 1,024 are too few connections.
    gc.freeze()  # Or each full collection would walk the libraries' objects, while every request waits.
    if "CS_GNU_LIBC_VERSION" in os.confstr_names:
        _give_back_large_blocks()


def _give_back_large_blocks() -> None:
    """glibc would learn to keep bodies and photos in each thread's heap, where their holes make memory wander."""
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, _MAPPED_FROM)
    libc.mallopt(_M_TRIM_THRESHOLD, 2 * _MAPPED_FROM)
