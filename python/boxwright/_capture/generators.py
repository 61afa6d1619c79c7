"""Notices draws from Python's and NumPy's global generators, which a program could not repeat."""

from __future__ import annotations

import contextlib
import random
import sys
import threading
from collections.abc import Iterator

from boxwright._errors import UnsupportedError

_GENERATOR = vars(random)["_inst"]


class UnknownThreadError(Exception):
    """A generator has moved, but another thread may have moved it."""


class Watch:
    def __init__(self, closely: bool) -> None:
        """Watching `closely` tells this thread's use of Python's generator from that of others, and is slow."""
        self._closely = closely
        self._has_drawn = False

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        follows_calls = self._closely and sys.getprofile() is None
        python, numpy = random.getstate(), _numpy_state()
        if follows_calls:
            sys.setprofile(self._notice)
        try:
            yield
        finally:
            if follows_calls:
                sys.setprofile(None)
            self._has_drawn |= numpy != _numpy_state() or (not follows_calls and python != random.getstate())

    def check(self) -> None:
        if self._has_drawn and not self._closely and threading.active_count() > 1:
            raise UnknownThreadError
        if self._has_drawn:
            raise UnsupportedError("the call draws from Python's or NumPy's random generator")

    def _notice(self, _frame: object, event: str, function: object) -> None:
        if event == "c_call" and getattr(function, "__self__", None) is _GENERATOR:
            self._has_drawn = True


def _numpy_state() -> object:
    numpy = sys.modules.get("numpy.random")
    return numpy and [part.tobytes() if hasattr(part, "tobytes") else part for part in numpy.get_state()]
