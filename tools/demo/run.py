"""The demo's command line and report."""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Column, Table
from torch import Tensor, nn

import boxwright
from boxwright._agreement.matching import Agreement, Detections, all_hold, compare
from boxwright._cli.photos import read_photo
from boxwright._cli.usage_error import UsageError
from boxwright._tools import overlay
from tools import detr, workload
from tools.demo import inputs

_DEFAULT_MODEL = "maskrcnn_resnet50_fpn"
_SEEDED_NOTICE = (
    "The weights are seeded, not trained, so the detections mean nothing. "
    "The times and the agreement are real. Pass --model detr or --weights FILE for real detections."
)


def _torchvision_call(model: Callable[..., Any], photo: Tensor) -> Callable[[], Detections]:
    return lambda: model([photo])[0]


@dataclass(frozen=True)
class _Detector:
    """`call_of` makes the call that is timed, from the model or its compiled form and a photo."""

    model: nn.Module
    class_names: Sequence[str] | None = None
    is_trained: bool = True
    call_of: Callable[[Callable[..., Any], Tensor], Callable[[], Detections]] = _torchvision_call


@dataclass(frozen=True)
class _Outcome:
    name: str
    size: str
    eager_seconds: float
    our_seconds: float
    agreement: Agreement


def main(arguments: Sequence[str]) -> int:
    options = _parse(arguments)
    console = Console(markup=False, highlight=False)
    try:
        return _run(options, console)
    except (UsageError, OSError) as error:
        Console(stderr=True, markup=False, highlight=False, soft_wrap=True).print(f"demo: {error}")
        return 2
    except KeyboardInterrupt:
        return 130


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./dev demo", description="Compile a detector, time it beside eager PyTorch, and draw what it finds."
    )
    parser.add_argument("images", nargs="*", type=Path, metavar="IMAGE", help="default: five photos from scikit-image")
    models = [detr.NAME, *workload.TORCHVISION_DETECTORS]
    parser.add_argument(
        "--model",
        choices=models,
        default=_DEFAULT_MODEL,
        metavar="NAME",
        help=f"one of {', '.join(models)} (default: %(default)s)",
    )
    weights = parser.add_mutually_exclusive_group()
    weights.add_argument("--weights", type=Path, metavar="FILE", help="a state dict of the model (default: COCO)")
    weights.add_argument("--seeded", action="store_true", help="use seeded weights, and download nothing")
    parser.add_argument(
        "--output", type=Path, default=Path("demo-output"), metavar="FOLDER", help="for the PNGs (default: %(default)s)"
    )
    options = parser.parse_args(arguments)
    if options.model == detr.NAME and (options.weights or options.seeded):
        parser.error(f"--weights and --seeded are for torchvision's models; {detr.NAME} is {detr.CHECKPOINT}")
    return options


def _run(options: argparse.Namespace, console: Console) -> int:
    # Bad files are reported before anything slow starts.
    sources = options.images or [Path(name) for name in workload.PHOTOS]
    photos = [read_photo(path) if options.images else workload.photo(path.name) for path in sources]
    options.output.mkdir(parents=True, exist_ok=True)
    destinations = inputs.overlay_paths(sources, options.output)

    description = TextColumn("{task.description}", markup=False)
    columns = SpinnerColumn(), description, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True) as progress:
        task = progress.add_task("", total=len(photos))

        def announce(step: str) -> None:
            progress.update(task, description=step)
            if not console.is_terminal:
                console.print(step)

        detector = _choose_detector(options, announce, console)
        announce(f"Compiling {options.model}")
        fast = boxwright.compile(detector.model, strict=True)
        _, first_call_seconds = _timed(detector.call_of(fast, photos[0]))
        announce("Warming up eager PyTorch")
        _timed(detector.call_of(detector.model, photos[0]))

        outcomes = []
        for photo, destination in zip(photos, destinations, strict=True):
            announce(f"Running {destination.stem}")
            expected, eager_seconds = _timed(detector.call_of(detector.model, photo))
            found, our_seconds = _timed(detector.call_of(fast, photo))
            least_score = 0.5 if detector.is_trained else 0.0
            overlay.draw(photo, found, detector.class_names, least_score).save(destination)
            size = f"{photo.shape[1]}x{photo.shape[2]}"
            outcomes.append(_Outcome(destination.stem, size, eager_seconds, our_seconds, compare(expected, found)))
            progress.advance(task)

    agree = all_hold([outcome.agreement for outcome in outcomes])
    console.print(_table(outcomes))
    console.print(
        f"Compilations: {boxwright.stats(fast).compilations}. The first call took {first_call_seconds:.1f} s. "
        f"Threads: {torch.get_num_threads()}."
    )
    console.print("The detections agree with eager's." if agree else "The detections DIFFER from eager's.")
    console.print(f"The overlays are in {options.output.resolve()}", soft_wrap=True)
    if not detector.is_trained:
        console.print(_SEEDED_NOTICE, style="yellow")
    return 0 if agree else 1


def _choose_detector(options: argparse.Namespace, announce: Callable[[str], None], console: Console) -> _Detector:
    name = options.model
    if name == detr.NAME:
        announce(f"Fetching {detr.CHECKPOINT} (170 MB)")
        loaded = detr.load()
        return _Detector(loaded.model, loaded.class_names, call_of=loaded.detector)
    coco_names = inputs.coco_class_names(name)
    if options.weights:
        announce(f"Loading {options.weights}")
        model, classes = inputs.load_model(name, options.weights)
        return _Detector(model, coco_names if classes == len(coco_names) else None)
    if not options.seeded:
        announce("Fetching the COCO weights")
        try:
            return _Detector(inputs.load_coco_model(name), coco_names)
        except OSError as error:
            console.print(f"The COCO weights could not be downloaded ({error}).", style="yellow")
    announce("Fitting seeded weights")
    return _Detector(workload.build(name), is_trained=False)


@torch.no_grad()
def _timed(call: Callable[[], Detections]) -> tuple[Detections, float]:
    start = time.perf_counter()
    detections = call()
    return detections, time.perf_counter() - start


def _table(outcomes: Sequence[_Outcome]) -> Table:
    numeric = [Column(title, justify="right") for title in ("size", "eager", "Boxwright", "speed-up", "matched")]
    table = Table(Column("photo", overflow="fold"), *numeric, "agree")
    for outcome in outcomes:
        agreement = outcome.agreement
        table.add_row(
            outcome.name,
            outcome.size,
            f"{outcome.eager_seconds:.2f} s",
            f"{outcome.our_seconds:.2f} s",
            f"{outcome.eager_seconds / outcome.our_seconds:.2f}x",
            f"{agreement.matched}/{max(agreement.expected, agreement.found)}",
            "yes" if agreement.holds() else "NO",
        )
    return table
