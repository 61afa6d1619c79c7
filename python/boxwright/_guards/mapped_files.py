"""Learns from Linux that weights which are mapped from a file have not been written, without reading them.

safetensors and `torch.load(mmap=True)` map their file privately, and PyTorch cannot mark such memory. But the first
write to one of its pages is a page fault, which leaves a page of the process's own in the place of the file's.
"""

from __future__ import annotations

import mmap
import os
import resource
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

# The top three bits of an entry of /proc/self/pagemap, for a page of the process's own. A file's has the lowest set.
_PRESENT, _SWAPPED = 0b100, 0b010
# A file's times are this coarse, so a second write this soon may leave them as they are.
_CLOCK_TICK_NS = 20_000_000

Span = tuple[int, int]  # An address, and a number of bytes.


class File(NamedTuple):
    """As it is now. Pages that the process has not written follow the file."""

    path: bytes
    inode: int
    changed_ns: int | None  # None if it has been deleted, so that nobody can open it.

    @classmethod
    def at(cls, path: bytes) -> File | None:
        try:
            status = os.stat(path)
        except OSError:
            return None
        return cls(path, status.st_ino, status.st_ctime_ns)


def files_behind(spans: Sequence[Span]) -> list[File | None]:
    """For each span, the file whose contents it is sure to have, if any."""
    if not spans:
        return []
    try:
        mappings = _private_mappings(spans)
        files = [next((file for where, file in mappings if _covers(where, span)), None) for span in spans]
        return [file if file and _are_unwritten([span]) else None for file, span in zip(files, spans, strict=True)]
    except OSError:
        return [None] * len(spans)


class FileWatch:
    """Of spans, each with the file that `files_behind` gave."""

    def __init__(self, spans: Iterable[Span], files: Iterable[File]) -> None:
        self._files = set(files)
        self._spans = _joined(spans)
        self._faults: object = None  # When the pages were last looked at.

    def is_intact(self) -> bool:
        if not self._files:
            return True
        usage = resource.getrusage(resource.RUSAGE_SELF)
        faults = os.getpid(), usage.ru_minflt, usage.ru_majflt
        if faults != self._faults or not usage.ru_minflt:
            if not _are_unwritten(self._spans):
                return False
            self._faults = faults
        return all(File.at(file.path) == file for file in self._files if file.changed_ns is not None)


def _covers(mapping: range, span: Span) -> bool:
    return span[0] in mapping and sum(span) <= mapping.stop


def _private_mappings(spans: Sequence[Span]) -> list[tuple[range, File]]:
    with open("/proc/self/maps", "rb") as maps:
        rows = [line.rstrip(b"\n").split(maxsplit=5) for line in maps]
    own_page = id(rows), 1
    if _are_unwritten([own_page]):
        return []  # A sandbox that keeps no record of pages.
    rows = [row for row in rows if len(row) == 6]
    # A write through one of these need not change the file's times.
    shared = {inode for _, permissions, _, _, inode, _ in rows if permissions.endswith(b"s")}
    lowest, highest = min(spans)[0], max(spans)[0]
    mappings = []
    for addresses, _, _, _, inode, path in rows:
        start, stop = (int(text, 16) for text in addresses.split(b"-"))
        if inode not in shared and lowest < stop and start <= highest and (file := _settled_file(path, int(inode))):
            mappings.append((range(start, stop), file))
    return mappings


def _settled_file(path: bytes, inode: int) -> File | None:
    """Unless it could change unnoticed."""
    if path.endswith(b" (deleted)") and not path.startswith(b"/memfd:"):
        opened = (File.at(b"/proc/self/fd/" + name) for name in os.listdir(b"/proc/self/fd"))
        return None if any(each and each.inode == inode for each in opened) else File(path, inode, None)
    file = File.at(path)
    is_settled = file and file.inode == inode and time.time_ns() - (file.changed_ns or 0) > _CLOCK_TICK_NS
    return file if is_settled else None


def _are_unwritten(spans: Iterable[Span]) -> bool:
    with open("/proc/self/pagemap", "rb", buffering=0) as pages:
        for address, size in spans:
            first, last = address // mmap.PAGESIZE, (address + size - 1) // mmap.PAGESIZE
            count = last - first + 1
            states = np.frombuffer(os.pread(pages.fileno(), 8 * count, 8 * first), np.uint64) >> np.uint64(61)
            if len(states) < count or ((states == _PRESENT) | (states == _SWAPPED)).any():
                return False
    return True


def _joined(spans: Iterable[Span]) -> list[Span]:
    """Neighbours as one, since each look at the pages is a system call."""
    joined: list[Span] = []
    for address, size in sorted(spans):
        if joined and address - sum(joined[-1]) < mmap.PAGESIZE:
            start, known = joined.pop()
            address, size = start, max(known, address + size - start)
        joined.append((address, size))
    return joined
