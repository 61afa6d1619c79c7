"""Runs what may crash or hang in a forked child, which needs nothing to be sent to it."""

from __future__ import annotations

import contextlib
import faulthandler
import os
import pickle
import resource
import signal
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from typing import TypeVar

import torch

_Result = TypeVar("_Result")


class DiedError(Exception):
    def __init__(self, status: int) -> None:
        super().__init__(status)
        self._code = os.waitstatus_to_exitcode(status)
        self.timed_out = self._code == -signal.SIGALRM

    def __str__(self) -> str:
        if self.timed_out:
            return "the process did not finish in time"
        if self._code >= 0:
            return f"the process exited with status {self._code}"
        return f"the process died of {signal.Signals(-self._code).name}"


@contextlib.contextmanager
def deadline(seconds: float) -> Iterator[None]:
    """In a child: it dies if this takes longer. Zero means never. An outer deadline waits meanwhile."""
    outer = signal.setitimer(signal.ITIMER_REAL, seconds)[0]
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, outer)


def in_child(function: Callable[[], _Result], seconds: float) -> _Result:
    """Gives what `function` returns, and raises what it raises."""
    reading, writing = os.pipe()
    _flush()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # Of other threads, which the child does not need.
        child = os.fork()
    if child == 0:
        try:
            os.close(reading)
            with open(writing, "wb") as pipe:
                pipe.write(_outcome_of(function, seconds))
            _flush()
            os._exit(0)
        finally:
            os._exit(1)

    os.close(writing)
    try:
        with open(reading, "rb") as pipe:
            answer = pipe.read()
    except BaseException:
        os.kill(child, signal.SIGKILL)
        raise
    finally:
        status = os.waitpid(child, 0)[1]
    if status or not answer:
        raise DiedError(status)
    result: _Result
    result, error = pickle.loads(answer)
    if error is not None:
        raise error
    return result


def _outcome_of(function: Callable[[], object], seconds: float) -> bytes:
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    try:
        with deadline(seconds):
            return pickle.dumps((function(), None))
    except Exception as error:
        with contextlib.suppress(Exception):
            answer = pickle.dumps((None, error))
            pickle.loads(answer)
            return answer
        return pickle.dumps((None, RuntimeError("".join(traceback.format_exception(error)))))


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()
