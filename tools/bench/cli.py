"""Runs the races that the command line asks for, and saves their results."""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from boxwright._tools.bench.worker import ContenderError
from tools.bench import cpu, exports, fused_loops, soak, training_steps
from tools.bench.chart import save_chart
from tools.bench.cold_start import ColdStart, cold_start
from tools.bench.contenders import BASELINE, CONTENDERS, OURS
from tools.bench.deployment import deployment
from tools.bench.measure import Settings, footprint, race
from tools.bench.options import parse
from tools.bench.plan import Race, includes_roi_align, plan, training_cases
from tools.bench.report import Report, merged_as_markdown
from tools.bench.results import Machine, Result
from tools.bench.roi_align import measure_roi_align
from tools.bench.scaling import measure_scaling
from tools.bench.standings import merged
from tools.bench.training import measure_training
from tools.bench.training_example import measure_example

_TURN_SECONDS = 0.25


def main(arguments: Sequence[str]) -> int:
    """Returns 1 if Boxwright failed or disagreed with eager. A peer's failure is only reported."""
    options = parse(arguments)
    if options.merge:
        return _merge(options.merge, options.output)
    if options.example:
        return measure_example(options.threads, options.output)
    if options.checks:
        from tools.bench import guard_overhead  # detectron2's environment lacks what it imports.

        return guard_overhead.main(options)
    if options.training_steps is not None:
        return training_steps.main(options)
    if options.exports is not None:
        return exports.main(options)
    if options.soak:
        return soak.main(options)
    races = plan(options, cpu.has_bfloat16() and not options.avx2)
    logs, warm_up_calls = options.output / "logs", 0 if options.quick else 2
    settings = Settings(
        options.threads, options.rounds, options.avx2, options.timeout, logs, warm_up_calls, _TURN_SECONDS
    )
    report = Report(Machine.describe(name for each in races for name in each.contenders), settings, results=[])
    try:
        settings.log_folder.mkdir(parents=True, exist_ok=True)
        if options.loops:
            return _race_loops(settings, options.output)
        for each in races:
            if options.scaling:
                ratios = measure_scaling(each.case, options.threads, options.rounds)
                figures = ", ".join(f"{name} {ratio:.2f}x" for name, ratio in ratios.items())
                print(f"{each.case.model}, {each.case.photo}: {figures}", flush=True)
                continue
            report.results.append(_measure(each, settings))
            # A whole run is long, so what is known is kept after each case.
            _save(report, options.output)
        if includes_roi_align(options):
            report.roi_align.extend(measure_roi_align(settings, partial(print, file=sys.stderr, flush=True)))
            _save(report, options.output)
        for case in training_cases(options):
            report.training.append(measure_training(case, settings, partial(print, file=sys.stderr, flush=True)))
            _save(report, options.output)
    except ContenderError as error:
        print(f"bench: {error}", file=sys.stderr)
        return 1
    except OSError as error:
        print(f"bench: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    if report.results or report.roi_align or report.training:
        print(f"\n{report.as_markdown()}\nThe table, JSON, chart and logs are in {options.output.resolve()}")
    passed = all(map(_boxwright_passed, report.results)) and all(figures.agrees for figures in report.roi_align)
    return 0 if passed and all(training.agrees for training in report.training) else 1


def _merge(files: Sequence[Path], folder: Path) -> int:
    try:
        if not (standings := merged(files)):
            raise ValueError("--merge: none of these runs raced Boxwright against a peer")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "results.md").write_text(merged_as_markdown(standings))
        save_chart(standings, folder / "chart.png")
    except (OSError, ValueError) as error:
        print(f"bench: {error}", file=sys.stderr)
        return 2
    print(f"{merged_as_markdown(standings)}\nThe tables and the chart are in {folder.resolve()}")
    return 0


def _race_loops(settings: Settings, folder: Path) -> int:
    timings = fused_loops.measure_loops(settings)
    (folder / "loops.md").write_text(fused_loops.as_markdown(timings))
    print(fused_loops.as_markdown(timings))
    return 0 if all(each.agrees for each in timings) else 1


def _measure(planned: Race, settings: Settings) -> Result:
    case = planned.case

    def announce(step: str) -> None:
        print(f"{case.title}: {step}", file=sys.stderr, flush=True)

    announce("preparing the weights and eager's detections")
    height, width = case.reference().network_input
    contenders = {name: CONTENDERS[name] for name in planned.contenders}
    judges = {name: case.judge(contender.precision) for name, contender in contenders.items()}
    result = Result(case, f"{height}x{width}", race(case, contenders, judges, settings, announce))
    for name in (OURS, BASELINE):
        if planned.has_footprints and name in contenders and result.entries[name].seconds:
            announce(f"measuring the first call and memory of {contenders[name].title}")
            try:
                result.footprints[name] = footprint(case, name, contenders[name], settings)
            except ContenderError as error:
                result.footprints[name] = str(error)
    if planned.has_cold_start:
        announce("timing the five photos through torch.compile in a new process")
        try:
            result.cold_start = cold_start(case, settings)
        except (ContenderError, AssertionError) as error:
            result.cold_start = str(error)
    if planned.soak_images is not None:
        announce("loading the saved model in a process without PyTorch")
        try:
            result.deployment = deployment(case, settings, planned.soak_images)
        except ContenderError as error:
            result.deployment = str(error)
    return result


def _save(report: Report, folder: Path) -> None:
    (folder / "results.md").write_text(report.as_markdown())
    (folder / "results.json").write_text(json.dumps(report.as_json(), indent=2) + "\n")
    if standings := report.standings():
        save_chart(standings, folder / "chart.png")


def _boxwright_passed(result: Result) -> bool:
    raced = all(entry.agrees for name, entry in result.entries.items() if CONTENDERS[name].is_ours)
    cold = result.cold_start
    started = cold is None or (isinstance(cold, ColdStart) and cold.agrees)
    return (
        raced
        and started
        and not any(isinstance(each, str) for each in (result.footprints.get(OURS), result.deployment))
    )
