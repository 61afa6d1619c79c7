"""Two measurements of a case: a race of all contenders, and the first call and memory of one alone."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from boxwright._agreement.matching import Detections
from boxwright._tools.bench.race import Entry, Schedule, race_by_turns, time_by_turns
from boxwright._tools.bench.worker import KEEP_THE_HEAP, Worker, worker_variables
from tools.bench.checks import Judge, as_tensors
from tools.bench.contenders import Contender
from tools.bench.detector_case import DetectorCase

_FOOTPRINT_CALLS = 3


@dataclass(frozen=True)
class Settings:
    threads: int
    rounds: int
    avx2: bool
    timeout: float
    log_folder: Path
    warm_up_calls: int = 2  # Before the one whose detections are checked, which is not timed either.
    turn_seconds: float = 0.0


@dataclass(frozen=True)
class Footprint:
    """What a user with default malloc settings sees. `peak_bytes` covers loading and compiling as well."""

    first_call_seconds: float
    later_call_seconds: float
    compile_report: dict[str, float]
    peak_bytes: int
    running_peak_bytes: int


def race(
    case: DetectorCase,
    contenders: Mapping[str, Contender],
    judges: Mapping[str, Judge],
    settings: Settings,
    announce: Callable[[str], None],
) -> dict[str, Entry]:
    """Have each contender checked by its judge, and then time them by turns, so that noise falls on all alike."""
    return race_by_turns(
        case,
        contenders,
        lambda name: start_worker(case, name, contenders[name], settings),
        lambda name, found: judges[name](as_tensors(found)),
        Schedule(settings.threads, settings.rounds, settings.warm_up_calls, settings.turn_seconds),
        announce,
    )


def by_turns(
    case: DetectorCase, contenders: Mapping[str, Contender], settings: Settings
) -> tuple[dict[str, Detections], dict[str, list[float]]]:
    """Each contender's first result, and the times of its later calls. Raises ContenderError if one fails."""
    results = {}
    with ExitStack() as cleanup:
        workers = {
            name: cleanup.enter_context(closing(start_worker(case, name, contender, settings)))
            for name, contender in contenders.items()
        }
        for name, worker in workers.items():
            worker.ask("set_up", contenders[name], case, settings.threads)
            results[name] = as_tensors(worker.ask("seconds_and_result")[1])
        return results, time_by_turns(workers, settings.rounds)


def footprint(case: DetectorCase, name: str, contender: Contender, settings: Settings) -> Footprint:
    """Run the contender alone in a new process. Raises ContenderError if it fails."""
    with closing(start_alone(case, name, contender, settings)) as worker:
        worker.ask("set_up", contender, case, settings.threads)
        first_call = worker.ask("seconds_per_call")
        starting_peak = worker.ask("take_peak_bytes")
        later_call = statistics.median(worker.ask("seconds_per_call") for _ in range(_FOOTPRINT_CALLS))
        running_peak = worker.ask("take_peak_bytes")
        stages = worker.ask("compile_report")
    return Footprint(first_call, later_call, stages, max(starting_peak, running_peak), running_peak)


def start_worker(case: DetectorCase, name: str, contender: Contender, settings: Settings) -> Worker:
    """A process that keeps its heap, in which the contender is yet to be set up."""
    return Worker(_variables(contender, settings) | KEEP_THE_HEAP, _log(case, name, settings), settings.timeout)


def start_alone(case: DetectorCase, name: str, contender: Contender, settings: Settings) -> Worker:
    """As `start_worker`, with default malloc settings."""
    return Worker(_variables(contender, settings), _log(case, f"{name}-alone", settings), settings.timeout)


def relative_error(found: Iterable[Tensor], expected: Iterable[Tensor]) -> float:
    """In the L2 norm, of all the tensors as one vector."""
    pairs = [(ours.double(), theirs.double()) for ours, theirs in zip(found, expected, strict=True)]
    error = math.hypot(*(float((ours - theirs).norm()) for ours, theirs in pairs))
    return error / math.hypot(*(float(theirs.norm()) for _, theirs in pairs))


def _log(case: DetectorCase, name: str, settings: Settings) -> Path:
    subject = "bare" if case.is_bare else Path(case.photo).stem
    return settings.log_folder / f"{case.model}-{subject}-{case.batch}-{name}.log"


def _variables(contender: Contender, settings: Settings) -> dict[str, str]:
    return worker_variables(settings.threads) | dict(contender.avx2_variables if settings.avx2 else {})
