"""Mask R-CNN and RoIAlign on an NVIDIA GPU, beside PyTorch's own ways of running them."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torchvision
from torch import Tensor

import boxwright
from boxwright._agreement.matching import compare, recall
from boxwright._tools.bench import peers
from boxwright._tools.bench.markdown import table
from boxwright._tools.bench.race import Entry, Schedule, Verdict, race_by_turns
from boxwright._tools.bench.result_check import Comparison
from boxwright._tools.bench.worker import Contender, ContenderError, Runner, Worker, worker_variables
from tools import workload
from tools.bench import roi_align
from tools.bench.contenders import BASELINE, OURS
from tools.bench.detector_case import DetectorCase
from tools.bench.report import targets_table
from tools.bench.targets import Target

INDUCTOR, AUTOTUNED = "inductor", "inductor-max-autotune"
_TITLES = {BASELINE: "PyTorch eager", OURS: "Boxwright", INDUCTOR: "Inductor", AUTOTUNED: "Inductor, max-autotune"}
_SPEED_UPS = {BASELINE: 2.0, INDUCTOR: 1.5, AUTOTUNED: 1.5}
_OVER_ATOMIC = 1.5
_TURN_SECONDS = 0.3
_TIMEOUT_SECONDS = 3600

Start = Callable[[str], Worker]


def _waiting(call: Callable[[], Any]) -> Runner:
    def call_and_wait() -> Any:
        result = call()
        torch.cuda.synchronize()
        return result

    return Runner(call_and_wait)


def _detector(way: str, uses_tf32: bool, case: DetectorCase, _threads: int) -> Runner:
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = uses_tf32
    model: Any = case.load_model().cuda()
    if way == OURS:
        model = boxwright.compile(model, strict=True)
    elif way != BASELINE:
        model = peers.inductor(model, mode="max-autotune" if way == AUTOTUNED else None)
    images = [case.image().cuda()]
    return _waiting(torch.no_grad()(lambda: model(images)[0]))


def _pooler(way: str, problem: roi_align.Problem, _threads: int) -> Runner:
    return _waiting(problem.call(roi_align.pool_with(boxwright.ops if way == OURS else torchvision.ops), "cuda"))


def _race(
    subject: object,
    set_ups: Mapping[str, Callable[[Any, int], Runner]],
    judge: Callable[[Any, Any], Verdict],
    start: Start,
    schedule: Schedule,
) -> dict[str, Entry]:
    """Eager must come first. `judge` takes its result and a contender's."""
    results: dict[str, dict[str, Tensor]] = {}

    def judged(way: str, found: Mapping[str, Tensor]) -> Verdict:
        results[way] = {name: each.cpu() for name, each in found.items()}
        return judge(results[BASELINE], results[way])

    contenders = {way: Contender(_TITLES[way], "torch", set_up) for way, set_up in set_ups.items()}
    announce = partial(print, file=sys.stderr, flush=True)
    return race_by_turns(subject, contenders, start, judged, schedule, announce, essential=BASELINE)


def race_detector(
    case: DetectorCase, rivals: Sequence[str], uses_tf32: bool, start: Start, schedule: Schedule
) -> dict[str, Entry]:
    """TF32 rounds as a half type does, so it is judged as one."""
    set_ups = {way: partial(_detector, way, uses_tf32) for way in (BASELINE, OURS, *rivals)}
    return _race(case, set_ups, partial(recall, case.reference().detections) if uses_tf32 else compare, start, schedule)


def race_roi_align(problem: roi_align.Problem, start: Start, schedule: Schedule) -> dict[str, Entry]:
    set_ups = {way: partial(_pooler, way) for way in (BASELINE, OURS)}

    def judge(expected: Mapping[str, Tensor], found: Mapping[str, Tensor]) -> Comparison:
        return Comparison(None if roi_align.agrees(found, expected) else "the relative error is too large")

    return _race(problem, set_ups, judge, start, schedule)


def targets_of(detector: Mapping[str, Entry], pooling: Mapping[str, Entry]) -> list[Target]:
    def ratio(first: Entry, second: Entry) -> float | None:
        return first.median / second.median if first.seconds and second.seconds else None

    ours = detector[OURS]
    speeds = [
        Target(f"speed over {_TITLES[way]}", ratio(detector[way], ours), bound, agrees=ours.agrees)
        for way, bound in _SPEED_UPS.items()
        if way in detector
    ]
    what, measured = "RoIAlign: time over that of torchvision's atomic one", ratio(pooling[OURS], pooling[BASELINE])
    return [*speeds, Target(what, measured, _OVER_ATOMIC, is_ceiling=True, agrees=pooling[OURS].agrees)]


def times_table(entries: Mapping[str, Entry]) -> str:
    def row(entry: Entry) -> list[str]:
        if not entry.seconds:
            return ["", "", f"FAILED: {entry.failure}"]
        return [f"{1e3 * entry.median:.2f}", f"{entry.first_call_seconds:.1f}", "agree" if entry.agrees else "DIFFER"]

    rows = [[_TITLES[way], *row(entry)] for way, entry in entries.items()]
    return table(["contender", "median ms", "first call s", "results"], rows)


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench --gpu", description=__doc__)
    add = parser.add_argument
    add("--model", default="maskrcnn_resnet50_fpn", choices=workload.TORCHVISION_DETECTORS, metavar="NAME")
    add("--rivals", nargs="*", default=[INDUCTOR, AUTOTUNED], choices=[INDUCTOR, AUTOTUNED], help="besides eager")
    add("--tf32", action="store_true", help="let every contender use TF32")
    add("--rounds", type=int, default=9, choices=range(1, 100), metavar="N")
    add("--output", type=Path, default=Path("bench-output"), metavar="FOLDER", help="for the results")
    return parser.parse_args(arguments)


def main(arguments: Sequence[str]) -> int:
    """Returns 1 if Boxwright failed or disagreed with eager. A rival's failure is only reported."""
    options = _parse(arguments)
    case, problem = DetectorCase(options.model), roi_align.LARGE
    if not torch.cuda.is_available():
        print(*(f"SKIPPED {name}: there is no NVIDIA GPU" for name in (case.model, problem.title)), sep="\n")
        return 0
    (options.output / "logs").mkdir(parents=True, exist_ok=True)
    schedule = Schedule(torch.get_num_threads(), options.rounds, warm_up_calls=5, turn_seconds=_TURN_SECONDS)

    def start(race: str, way: str) -> Worker:
        log = options.output / "logs" / f"gpu-{race}-{way}.log"
        return Worker(worker_variables(schedule.threads), log, _TIMEOUT_SECONDS)

    case.load_model()  # Fits the weights, if they are not on disk yet.
    try:
        detector = race_detector(case, options.rivals, options.tf32, partial(start, case.model), schedule)
        pooling = race_roi_align(problem, partial(start, "roi_align"), schedule)
    except ContenderError as error:
        print(f"bench: eager failed: {error}", file=sys.stderr)
        return 1
    sections = [
        f"{torch.cuda.get_device_name()}; torch {torch.__version__}; TF32 {'on' if options.tf32 else 'off'}",
        *(f"## {case.model}, batch 1", times_table(detector), f"## {problem.title}", times_table(pooling)),
        *("## Targets", targets_table(targets_of(detector, pooling))),
    ]
    report = "\n\n".join(sections) + "\n"
    (options.output / "gpu.md").write_text(report)
    print(report)
    return 0 if detector[OURS].agrees and pooling[OURS].agrees else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
