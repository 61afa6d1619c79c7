"""The two measurements of a case: a race of all contenders, and the first call and memory of one alone."""

from __future__ import annotations

import os
import statistics
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from tools.bench.case import Case
from tools.bench.contenders import Contender
from tools.bench.worker import ContenderError, Worker
from tools.matching import Agreement, Detections, compare

# By default glibc returns large blocks to the kernel, and faulting them in again can take a third of eager's time.
_KEEP_THE_HEAP = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}
_WARM_UP_CALLS = 2
_FOOTPRINT_CALLS = 3


@dataclass(frozen=True)
class Settings:
    threads: int
    rounds: int
    avx2: bool
    timeout: float
    log_folder: Path


@dataclass
class Entry:
    """One contender's race. It has times unless it failed, and is timed even if its detections differ."""

    seconds: list[float] = field(default_factory=list)
    agreement: Agreement | None = None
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
    expected: Detections,
    contenders: Mapping[str, Contender],
    settings: Settings,
    announce: Callable[[str], None],
) -> dict[str, Entry]:
    """Check each contender against `expected`, and then time them by turns, so that noise falls on all alike."""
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
        for name, contender in contenders.items():
            announce(f"setting up and checking {contender.title}")
            log = settings.log_folder / f"{case.model}-{Path(case.photo).stem}-{name}.log"
            worker = Worker(_variables(contender, settings) | _KEEP_THE_HEAP, log, settings.timeout)
            running[name] = cleanup.enter_context(closing(worker))
            with dropping_out_on_failure(name):
                worker.ask("set_up", contender, case, settings.threads)
                for _ in range(_WARM_UP_CALLS):
                    worker.ask("seconds_per_call")
                entries[name].agreement = compare(expected, _as_tensors(worker.ask("detections")))

        for round_index in range(settings.rounds):
            announce(f"round {round_index + 1} of {settings.rounds}")
            # Reversed every other round, so that nobody always follows the same contender.
            for name in list(running)[:: -1 if round_index % 2 else 1]:
                with dropping_out_on_failure(name):
                    entries[name].seconds.append(running[name].ask("seconds_per_call"))
    return entries


def footprint(case: Case, name: str, contender: Contender, settings: Settings) -> Footprint:
    """Run the contender alone in a new process. Raises ContenderError if it fails."""
    log = settings.log_folder / f"{case.model}-{Path(case.photo).stem}-{name}-alone.log"
    with closing(Worker(_variables(contender, settings), log, settings.timeout)) as worker:
        worker.ask("set_up", contender, case, settings.threads)
        first_call = worker.ask("seconds_per_call")
        starting_peak = worker.ask("take_peak_bytes")
        later_call = statistics.median(worker.ask("seconds_per_call") for _ in range(_FOOTPRINT_CALLS))
        running_peak = worker.ask("take_peak_bytes")
        stages = worker.ask("compile_report")
    return Footprint(first_call, later_call, stages, max(starting_peak, running_peak), running_peak)


def _variables(contender: Contender, settings: Settings) -> dict[str, str]:
    variables = {name: value for name, value in os.environ.items() if not name.startswith("MALLOC_")}
    variables |= {"OMP_NUM_THREADS": str(settings.threads), "ORT_DISABLE_TELEMETRY": "1"}
    if settings.avx2:
        variables.update(contender.avx2_variables)
    return variables


def _as_tensors(arrays: Mapping[str, Any]) -> Detections:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}
