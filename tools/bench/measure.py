"""Two measurements of a case: a race of all contenders, and the first call and memory of one alone."""

from __future__ import annotations

import os
import statistics
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from boxwright._tools.matching import Agreement, Detections, Recall
from tools.bench.case import Case
from tools.bench.contenders import Contender
from tools.bench.worker import ContenderError, Worker

# By default glibc returns large blocks to the kernel, and faulting them in again can take a third of eager's time.
_KEEP_THE_HEAP = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}
_FOOTPRINT_CALLS = 3

Judge = Callable[[Detections], Agreement | Recall]


@dataclass(frozen=True)
class Settings:
    threads: int
    rounds: int
    avx2: bool
    timeout: float
    log_folder: Path
    warm_up_calls: int = 2  # Before the one whose detections are checked, which is not timed either.


@dataclass
class Entry:
    """One contender's race. It has times unless it failed, and is timed even if its detections differ."""

    seconds: list[float] = field(default_factory=list)
    agreement: Agreement | Recall | None = None
    failure: str | None = None

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    @property
    def agrees(self) -> bool:
        return self.agreement is not None and self.agreement.holds()


@dataclass(frozen=True)
class Footprint:
    """What a user with default malloc settings sees. `peak_bytes` covers loading and compiling as well."""

    first_call_seconds: float
    later_call_seconds: float
    compile_report: dict[str, float]
    peak_bytes: int
    running_peak_bytes: int


def race(
    case: Case,
    contenders: Mapping[str, Contender],
    judges: Mapping[str, Judge],
    settings: Settings,
    announce: Callable[[str], None],
) -> dict[str, Entry]:
    """Have each contender checked by its judge, and then time them by turns, so that noise falls on all alike."""
    entries = {name: Entry() for name in contenders}
    running: dict[str, Worker] = {}

    @contextmanager
    def dropping_out_on_failure(name: str) -> Iterator[None]:
        try:
            yield
        except (ContenderError, AssertionError) as error:
            entries[name] = Entry(failure=str(error))
            running.pop(name).close()

    with ExitStack() as cleanup:
        # All start at once, so that their imports overlap.
        for name, contender in contenders.items():
            running[name] = cleanup.enter_context(closing(start_worker(case, name, contender, settings)))
        for name, contender in contenders.items():
            announce(f"setting up and checking {contender.title}")
            with dropping_out_on_failure(name):
                running[name].ask("set_up", contender, case, settings.threads)
                for _ in range(settings.warm_up_calls):
                    running[name].ask("seconds_per_call")
                _, arrays = running[name].ask("seconds_and_detections")
                entries[name].agreement = judges[name](as_tensors(arrays))

        for round_index in range(settings.rounds):
            announce(f"round {round_index + 1} of {settings.rounds}")
            # Reversed every other round, so that nobody always follows the same contender.
            for name in list(running)[:: -1 if round_index % 2 else 1]:
                with dropping_out_on_failure(name):
                    entries[name].seconds.append(running[name].ask("seconds_per_call"))
    return entries


def footprint(case: Case, name: str, contender: Contender, settings: Settings) -> Footprint:
    """Run the contender alone in a new process. Raises ContenderError if it fails."""
    with closing(start_alone(case, name, contender, settings)) as worker:
        worker.ask("set_up", contender, case, settings.threads)
        first_call = worker.ask("seconds_per_call")
        starting_peak = worker.ask("take_peak_bytes")
        later_call = statistics.median(worker.ask("seconds_per_call") for _ in range(_FOOTPRINT_CALLS))
        running_peak = worker.ask("take_peak_bytes")
        stages = worker.ask("compile_report")
    return Footprint(first_call, later_call, stages, max(starting_peak, running_peak), running_peak)


def start_worker(case: Case, name: str, contender: Contender, settings: Settings) -> Worker:
    """A process that keeps its heap, in which the contender is yet to be set up."""
    return Worker(_variables(contender, settings) | _KEEP_THE_HEAP, _log(case, name, settings), settings.timeout)


def start_alone(case: Case, name: str, contender: Contender, settings: Settings) -> Worker:
    """As `start_worker`, with default malloc settings."""
    return Worker(_variables(contender, settings), _log(case, f"{name}-alone", settings), settings.timeout)


def as_tensors(arrays: Mapping[str, Any]) -> Detections:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def _log(case: Case, name: str, settings: Settings) -> Path:
    return settings.log_folder / f"{case.model}-{Path(case.photo).stem}-{name}.log"


def _variables(contender: Contender, settings: Settings) -> dict[str, str]:
    variables = {name: value for name, value in os.environ.items() if not name.startswith("MALLOC_")}
    variables |= {"OMP_NUM_THREADS": str(settings.threads), "ORT_DISABLE_TELEMETRY": "1"}
    if settings.avx2:
        variables.update(contender.avx2_variables)
    return variables
