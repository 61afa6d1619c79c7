"""A contender in a process of its own, which is stopped between its turns.

Runtimes keep their threads spinning after a call. Stopping the process keeps those off the cores during the next
contender's turn, without turning off the spinning that each relies on for its own speed. It also contains a crash.
"""

from __future__ import annotations

import ctypes
import os
import re
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Mapping
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tools.bench.case import Case
from tools.bench.contenders import Contender
from tools.paths import ROOT

_PR_SET_PDEATHSIG = 1


class ContenderError(Exception):
    """A contender raised, crashed or ran out of time."""


class Session:
    """The worker's side. Each method is a request that `Worker.ask` can make."""

    def set_up(self, contender: Contender, case: Case, threads: int) -> None:
        torch.set_num_threads(threads)
        self._runner = contender.set_up(case, threads)

    def seconds_and_detections(self) -> tuple[float, dict[str, Any]]:
        start = time.perf_counter()
        found = self._runner.detect()
        seconds = time.perf_counter() - start
        return seconds, {name: _as_array(value) for name, value in found.items()}

    def seconds_per_call(self) -> float:
        start = time.perf_counter()
        self._runner.detect()
        return time.perf_counter() - start

    def compile_report(self) -> dict[str, float]:
        return self._runner.compile_report()

    def take_peak_bytes(self) -> int:
        """The peak resident memory since the last such request, or since the process began."""
        (kilobytes,) = re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
        Path("/proc/self/clear_refs").write_text("5")
        return int(kilobytes) * 1024


class Worker:
    """The benchmark's side. What the contender prints goes to `log`."""

    def __init__(self, variables: Mapping[str, str], log: Path, timeout: float) -> None:
        self._timeout = timeout
        self._connection, theirs = Pipe()
        with theirs, log.open("w") as log_file:
            self._process = subprocess.Popen(
                [sys.executable, "-m", __name__, str(theirs.fileno())],
                cwd=ROOT,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=log_file,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def ask(self, request: str, *arguments: object) -> Any:
        self._process.send_signal(signal.SIGCONT)
        try:
            self._connection.send((request, arguments))
            if not self._connection.poll(self._timeout):
                raise ContenderError(f"no answer in {self._timeout:g} s")
            answer, failure = self._connection.recv()
        except (EOFError, ConnectionError):
            status = self._process.wait()
            cause = signal.Signals(-status).name if status < 0 else f"exit status {status}"
            raise ContenderError(f"crashed with {cause}") from None
        finally:
            self._process.send_signal(signal.SIGSTOP)
        if failure:
            raise ContenderError(failure)
        return answer

    def close(self) -> None:
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        self._connection.close()


def _as_array(value: Any) -> Any:
    """Arrays travel by value, where tensors would need the sender awake to share their memory."""
    return np.asarray(value.float() if getattr(value, "dtype", None) is torch.bfloat16 else value)


def _serve(connection: Connection) -> None:
    # A stopped process cannot notice that the benchmark has died, so the kernel is asked to end it then.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    session = Session()
    while True:
        request, arguments = connection.recv()
        try:
            connection.send((getattr(session, request)(*arguments), None))
        except Exception as error:
            traceback.print_exc()
            connection.send((None, f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"))


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
