"""Times contenders by turns, so that noise falls on all alike."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

from boxwright._tools.bench.worker import Contender, ContenderError, Worker


class Verdict(Protocol):
    def holds(self) -> bool: ...


@dataclass(frozen=True)
class Schedule:
    threads: int
    rounds: int
    warm_up_calls: int  # Before the one whose result is checked, which is not timed either.
    turn_seconds: float = 0.0  # A shorter call is repeated, or waking the process would be most of its time.


@dataclass
class Entry:
    """One contender's race. It has times unless it failed, and is timed even if its results differ."""

    seconds: list[float] = field(default_factory=list)
    agreement: Verdict | None = None
    failure: str | None = None
    first_call_seconds: float | None = None
    remarks: list[str] = field(default_factory=list)
    figures: dict[str, float] = field(default_factory=dict)

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    @property
    def agrees(self) -> bool:
        return self.agreement is not None and self.agreement.holds()


def race_by_turns(
    case: object,
    contenders: Mapping[str, Contender],
    start: Callable[[str], Worker],
    judge: Callable[[str, Any], Verdict],
    schedule: Schedule,
    announce: Callable[[str], object],
    essential: str | None = None,
) -> dict[str, Entry]:
    """`start` and `judge` take a contender's name. All are judged, in their order, before any is timed.

    One that fails drops out, but the failure of the `essential` one is raised.
    """
    entries = {name: Entry() for name in contenders}
    running: dict[str, Worker] = {}

    @contextmanager
    def dropping_out_on_failure(name: str) -> Iterator[None]:
        try:
            yield
        except (ContenderError, AssertionError) as error:
            if name == essential:
                raise
            entries[name] = Entry(failure=str(error))
            running.pop(name).close()

    with ExitStack() as cleanup:
        # All start at once, so that their imports overlap.
        for name in contenders:
            running[name] = cleanup.enter_context(closing(start(name)))
        for name, contender in contenders.items():
            announce(f"setting up and checking {contender.title}")
            with dropping_out_on_failure(name):
                worker = running[name]
                worker.ask("set_up", contender, case, schedule.threads)
                warm_ups = [worker.ask("seconds_per_call") for _ in range(schedule.warm_up_calls)]
                seconds, found = worker.ask("seconds_and_result")
                entries[name] = Entry([], judge(name, found), None, [*warm_ups, seconds][0], worker.ask("remarks"))

        for round_index in range(schedule.rounds):
            announce(f"round {round_index + 1} of {schedule.rounds}")
            for name in _turn_order(running, round_index):
                with dropping_out_on_failure(name):
                    entries[name].seconds.append(running[name].ask("seconds_per_call", schedule.turn_seconds))
        for name in list(running):
            with dropping_out_on_failure(name):
                entries[name].figures = running[name].ask("figures")
    return entries


def time_by_turns(workers: Mapping[str, Worker], rounds: int, turn_seconds: float = 0.0) -> dict[str, list[float]]:
    """Only the timing of a race, for workers that are set up. Raises ContenderError if one fails."""
    seconds: dict[str, list[float]] = {name: [] for name in workers}
    for round_index in range(rounds):
        for name in _turn_order(workers, round_index):
            seconds[name].append(workers[name].ask("seconds_per_call", turn_seconds))
    return seconds


def _turn_order(workers: Mapping[str, Worker], round_index: int) -> list[str]:
    """Reversed every other round, so that nobody always follows the same contender."""
    return list(workers)[:: -1 if round_index % 2 else 1]
