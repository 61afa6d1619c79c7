"""The locks of a model's own. One that it holds while it computes may guard its weights, so a program holds it too."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from boxwright._guards import causes
from boxwright._guards.journal import ANY_VALUE, Journal
from boxwright._guards.reads import Reads


class Locks:
    """What a capture does with old locks. Taking one and giving it back is no side effect."""

    def __init__(self, reads: Reads, journal: Journal, count_ops: Callable[[], int]) -> None:
        self._reads = reads
        self._journal = journal
        self._count_ops = count_ops
        self._ops_when_taken: dict[int, int] = {}
        self._unreleased: collections.Counter[int] = collections.Counter()  # A `with` block sees to its own.

    def is_any_held(self) -> bool:
        return bool(self._ops_when_taken)

    def use(self, lock: Any, method: str, arguments: tuple[Any, ...]) -> None:
        """An `acquire` that may give up is an obstacle, since its answer depends on other threads."""
        routes = self._reads.routes
        if method in ("locked", "_is_owned"):
            self._reads.answer(lock, method, getattr(type(lock), method))
        elif method == "__enter__" or (method == "acquire" and arguments in ((), (True,), (True, -1))):
            self._ops_when_taken.setdefault(id(lock), self._count_ops())
        elif method == "__exit__" or (method == "release" and self._unreleased[id(lock)]):
            if self._ops_when_taken.pop(id(lock), -1) != self._count_ops():
                routes.hold(lock)
        else:
            self._reads.refuse(causes.of_write(routes.label_of(lock)))
        if method in ("acquire", "release"):
            self._count(lock, 1 if method == "acquire" else -1)

    def _count(self, lock: Any, change: int) -> None:
        def release(_original: object) -> None:
            for _ in range(self._unreleased.pop(id(lock))):
                lock.release()

        label = self._reads.routes.label_of(lock)
        self._journal.assign(lock, None, label, ANY_VALUE, lambda: self._unreleased[id(lock)], release)
        self._unreleased[id(lock)] += change


@contextlib.contextmanager
def holding(locks: Sequence[Any]) -> Iterator[None]:
    """The model may take them one after another, so none is waited for while another is held."""
    first = locks[0]
    while True:
        with contextlib.ExitStack() as held:
            held.enter_context(first)
            for lock in [each for each in locks if each is not first]:
                if not lock.acquire(blocking=False):
                    first = lock
                    break
                held.callback(lock.release)
            else:
                yield
                return
