"""Shows how far a long job has come."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Iterable, Iterator, Sized
from typing import TypeVar

_Item = TypeVar("_Item")

_SECONDS_BETWEEN_COUNTS_ON_A_TERMINAL = 0.1
_SECONDS_BETWEEN_COUNTS_IN_A_LOG = 15.0


class Progress:
    """Writes to standard error. On a terminal a count overwrites the one before it."""

    def __init__(self, is_shown: bool = True) -> None:
        self._is_shown = is_shown and sys.stderr is not None
        self._overwrites = self._is_shown and sys.stderr.isatty()

    def say(self, message: str) -> None:
        self._write(f"{message}\n")

    def through(self, items: Iterable[_Item], stage: str, total: int | None = None) -> Iterator[_Item]:
        total = len(items) if isinstance(items, Sized) else total
        pause = _SECONDS_BETWEEN_COUNTS_ON_A_TERMINAL if self._overwrites else _SECONDS_BETWEEN_COUNTS_IN_A_LOG
        shown_at = -math.inf
        try:
            for number, item in enumerate(items, 1):
                if time.monotonic() - shown_at >= pause:
                    shown_at = time.monotonic()
                    count = f"{stage}: {number}" + (f" of {total}" if total else "")
                    self._write(count if self._overwrites else f"{count}\n")
                yield item
        finally:
            self._write("")

    def _write(self, text: str) -> None:
        if self._is_shown:
            print(f"\r\033[K{text}" if self._overwrites else text, end="", file=sys.stderr, flush=True)
