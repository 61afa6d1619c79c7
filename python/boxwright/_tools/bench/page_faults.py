"""A ceiling on the memory that small calls take.

Linux keeps the peak of resident memory from per-core counts that lag by hundreds of kilobytes. Its count of page faults
is exact, and memory cannot grow without them.
"""

from __future__ import annotations

import ctypes
import re
import resource
from collections.abc import Callable
from pathlib import Path

_PR_SET_THP_DISABLE = 41


def most_extra_bytes(call: Callable[[], object], calls: int) -> int:
    """Over what the process holds now. A page that a call frees and takes again counts twice."""
    libc = ctypes.CDLL(None)
    # One fault would bring in a whole huge page.
    if libc.prctl(_PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (1, 0, 0, 0))) != 0:
        raise OSError("huge pages cannot be turned off")
    if _faults() == 0:
        raise OSError("this system does not count page faults")
    libc.malloc_trim(0)  # Otherwise the call could work unseen, in memory that was freed earlier.
    start, most = _anonymous_bytes(), 0
    for _ in range(calls):
        held, before = _anonymous_bytes() - start, _faults()
        call()
        most = max(most, held + (_faults() - before) * resource.getpagesize())
    return most


def _faults() -> int:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_minflt + usage.ru_majflt


def _anonymous_bytes() -> int:
    """This file counts the pages themselves."""
    (kilobytes,) = re.findall(r"^Anonymous:\s*(\d+) kB", Path("/proc/self/smaps_rollup").read_text(), re.MULTILINE)
    return int(kilobytes) * 1024
