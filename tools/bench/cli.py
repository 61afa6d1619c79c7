"""The benchmark's command line."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torchvision

from tools import workload
from tools.bench import classifier
from tools.bench.case import Case
from tools.bench.chart import save_chart
from tools.bench.contenders import CONTENDERS
from tools.bench.measure import Settings, footprint, race
from tools.bench.report import BASELINE, OURS, Machine, Report, Result
from tools.bench.scaling import measure_scaling
from tools.bench.worker import ContenderError

_DEFAULT_MODELS = ["maskrcnn_resnet50_fpn", "fcos_resnet50_fpn", "retinanet_resnet50_fpn"]


def main(arguments: Sequence[str]) -> int:
    """Returns 1 if Boxwright failed or disagreed with eager. A peer's failure is only reported."""
    options = _parse(arguments)
    settings = Settings(options.threads, options.rounds, options.avx2, options.timeout, options.output / "logs")
    report = Report(Machine.describe(options.contenders), settings, results=[])
    size = tuple(options.size) if options.size else None
    try:
        settings.log_folder.mkdir(parents=True, exist_ok=True)
        for model in options.models:
            for photo in options.photos:
                case = Case(model, photo, options.detections, options.score_threshold, size)
                if options.scaling:
                    ratios = measure_scaling(case, options.threads, options.rounds)
                    print(
                        f"{model}, {photo}: " + ", ".join(f"{name} {ratio:.2f}x" for name, ratio in ratios.items()),
                        flush=True,
                    )
                    continue
                report.results.append(_measure(case, options, settings))
                # A whole run is long, so what is known is kept after each case.
                _save(report, options.output)
    except OSError as error:
        print(f"bench: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    if report.results:
        print(f"\n{report.as_markdown()}\nThe table, JSON, chart and logs are in {options.output.resolve()}")
    return 0 if all(map(_boxwright_passed, report.results)) else 1


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    def positive(text: str) -> int:
        if int(text) < 1:
            raise argparse.ArgumentTypeError(f"expected at least 1, but got {text}")
        return int(text)

    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description="Time Boxwright beside other runtimes. With --kernels, time single kernels instead.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    models = [*torchvision.models.list_models(torchvision.models.detection), *classifier.NAMES]
    add(
        "--models",
        nargs="+",
        default=_DEFAULT_MODELS,
        choices=models,
        metavar="NAME",
        help="torchvision detectors, or resnet50",
    )
    add("--contenders", nargs="+", default=list(CONTENDERS), choices=CONTENDERS, metavar="NAME", help="who takes part")
    add(
        "--photos", nargs="+", default=[workload.PHOTOS[0]], choices=workload.PHOTOS, metavar="NAME", help="a race each"
    )
    add("--rounds", type=positive, default=9, help="timed calls of each contender")
    add("--threads", type=positive, default=torch.get_num_threads(), help="for each contender")
    add("--detections", type=positive, default=30, help="how many the weights are fitted to find")
    add("--score-threshold", type=float, help="replaces the model's own")
    add("--crowded", action="store_true", help="short for --detections 100 --score-threshold 0")
    add("--avx2", action="store_true", help="hold the contenders that allow it to AVX2")
    add("--size", nargs=2, type=positive, metavar=("MIN", "MAX"), help="replaces the model's min_size and max_size")
    add("--speed-only", action="store_true", help="skip measuring the first call and peak memory")
    add("--scaling", action="store_true", help="time Boxwright on other threads, batches and sizes instead")
    add("--timeout", type=positive, default=1800, help="seconds after which a silent contender has failed")
    add("--output", type=Path, default=Path("bench-output"), metavar="FOLDER", help="for the results")
    options = parser.parse_args(arguments)
    if options.crowded:
        options.detections, options.score_threshold = 100, 0.0
    has_fixed_size = any(model.startswith("ssd") or model in classifier.NAMES for model in options.models)
    if has_fixed_size and (options.size or options.scaling):
        parser.error("--size and --scaling: the SSD models and the classifiers have a fixed size")
    return options


def _measure(case: Case, options: argparse.Namespace, settings: Settings) -> Result:
    def announce(step: str) -> None:
        print(f"{case.model}, {case.photo}: {step}", file=sys.stderr, flush=True)

    announce("preparing the weights and eager's detections")
    model: Any = case.load_model()
    with torch.no_grad():
        (expected,) = model([case.image()])
        height, width = (
            classifier.SIZE if case.model in classifier.NAMES else model.transform([case.image()])[0].tensors.shape[-2:]
        )

    contenders = {name: CONTENDERS[name] for name in options.contenders}
    result = Result(case, f"{height}x{width}", race(case, expected, contenders, settings, announce))
    for name in (OURS, BASELINE):
        if not options.speed_only and name in contenders and result.entries[name].seconds:
            announce(f"measuring the first call and memory of {contenders[name].title}")
            try:
                result.footprints[name] = footprint(case, name, contenders[name], settings)
            except ContenderError as error:
                result.footprints[name] = str(error)
    return result


def _save(report: Report, folder: Path) -> None:
    (folder / "results.md").write_text(report.as_markdown())
    (folder / "results.json").write_text(json.dumps(report.as_json(), indent=2) + "\n")
    save_chart(report, folder / "chart.png")


def _boxwright_passed(result: Result) -> bool:
    took_part = OURS in result.entries
    return not took_part or (result.entries[OURS].agrees and not isinstance(result.footprints.get(OURS), str))
