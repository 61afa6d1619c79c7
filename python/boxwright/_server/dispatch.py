"""The queue of requests, and how the cores are shared among those that run."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from boxwright import _native
from boxwright._errors import OutOfMemoryError
from boxwright._server.limits import Limits
from boxwright._server.refusals import BUSY, CLIENT_LEFT, RefusalError, cause_and_status, too_large

T = TypeVar("T")


class Job:
    """One request's turn on a worker thread. All that takes time is done there: parsing, decoding, and the model."""

    def __init__(self, most_bytes: int, share_of_threads: Callable[[], int]) -> None:
        self._most_bytes = most_bytes
        self._share_of_threads = share_of_threads
        self._call = _native.LimitedCall(most_bytes)

    def run(self, model: _native.LoadedModel, inputs: Sequence[object]) -> list[Any]:
        self.check_wanted()
        try:
            return self._call.run(model, inputs, self._share_of_threads())
        except OutOfMemoryError:
            if self._call.needed_too_much:
                raise too_large("for this input the model needs", self._most_bytes, "--max-memory") from None
            raise

    def check_wanted(self) -> None:
        if self._call.is_stopped:
            raise RefusalError("nobody waits for the result", CLIENT_LEFT)

    def stop(self) -> None:
        self._call.stop()


class _Failure(NamedTuple):
    """An exception in a future would form a cycle with its frames, which keep the request's body until a collection."""

    cause: str
    status: int


def _attempt(work: Callable[[Job], T], job: Job) -> T | _Failure:
    try:
        return work(job)
    except Exception as error:
        return _Failure(*cause_and_status(error))


class Dispatcher:
    """It belongs to the event loop's thread. Workers only read its counts."""

    def __init__(self, limits: Limits, threads: int, jobs: int) -> None:
        self.waiting = 0
        self.running = 0
        self._limits = limits
        self._threads = threads
        self._jobs = jobs
        # Requests wait here and not in the pool, whose queue would keep those that were cancelled.
        self._turns = asyncio.Semaphore(jobs)
        self._pool = ThreadPoolExecutor(jobs, "boxwright-job")

    def check_room(self) -> None:
        if self.waiting + self.running >= self._jobs + self._limits.queue:
            raise RefusalError(f"the queue is at its limit of {self._limits.queue} requests (--max-queue)", BUSY)

    async def run(self, work: Callable[[Job], T], on_turn: Callable[[], None]) -> T:
        """If this is cancelled, the request leaves the queue, or its model stops."""
        self.check_room()
        self.waiting += 1
        try:
            await self._turns.acquire()
        finally:
            self.waiting -= 1
        self.running += 1
        on_turn()
        job = Job(self._limits.call_bytes, self.share_of_threads)
        future = asyncio.get_running_loop().run_in_executor(self._pool, _attempt, work, job)
        future.add_done_callback(self._end_turn)
        try:
            await asyncio.wait([future])  # Unlike a plain await, it leaves the future to end with its thread.
        finally:
            job.stop()
        if isinstance(outcome := future.result(), _Failure):
            raise RefusalError(*outcome)
        return outcome

    def share_of_threads(self) -> int:
        """A lone request gets every core. A crowd splits them, as photos scale better than threads within one."""
        crowd = min(max(self.waiting + self.running, 1), self._jobs)
        return max(self._threads // crowd, 1)

    def _end_turn(self, _future: object) -> None:
        self.running -= 1
        self._turns.release()
