"""What int8 keeps of trained detectors' results, and what quantising costs.

    ./dev python -m tools.bench.int8_accuracy [CASE...]

Each case runs the `boxwright` command on folders of photos, as a user would.
"""

from __future__ import annotations

import argparse
import importlib.util
import json
import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageOps
from torchvision.ops import box_iou

import boxwright
from tools import detr, workload, yolo
from tools.bench import trained_on_shapes
from tools.bench.report import targets_table
from tools.bench.targets import Target

_SIDE = 640
_CONFIDENT, _LEAST_IOU, _LEAST_KEPT_PERCENT = 0.9, 0.8, 95
_DETR_SPEED_UP_WITH_VNNI, _DETR_SPEED_UP = 1.6, 1.2
_MOST_POINTS_LOST = 1
_SHAPES_TO_CALIBRATE, _SHAPES_TO_SCORE = 200, 400
_MANY_PHOTOS, _FEW_PHOTOS, _MOST_SECONDS, _MOST_GROWTH = 200, 40, 300, 1.1

# A process's peak survives exec in its resource usage, so the command reads its own.
_COMMAND = """
import re, sys
sys.modules["torch"] = None
from boxwright._cli.main import main
status = main(sys.argv[1:])
print(re.findall(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[0])
sys.exit(status)
"""


class Run(NamedTuple):
    result: dict[str, Any]
    seconds: float
    peak_kibibytes: int


def _boxwright(options: argparse.Namespace, *arguments: object) -> Run:
    command = [sys.executable, "-c", _COMMAND, *map(str, arguments), "--json", "--threads", str(options.threads)]
    start = time.perf_counter()
    result, _, peak = subprocess.check_output(command, text=True).rstrip().rpartition("\n")
    return Run(json.loads(result), time.perf_counter() - start, int(peak))


def _quantize(options: argparse.Namespace, model: Path, photos: Path) -> Run:
    run = _boxwright(options, "quantize", model, photos, "-o", _in_int8(model), "--max-loss", options.max_loss)
    layers, share, loss = len(run.result["int8_layers"]), run.result["int8_share"], run.result["loss"]
    print(f"{model.stem}: {layers} layers and {share:.0%} of the multiply-adds in int8, at a loss of {loss:.4f}")
    return run


def _in_int8(model: Path) -> Path:
    return model.with_suffix(".int8.bxw")


def _file_of(package: str, name: str) -> Path:
    """Without importing the package."""
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"the benchmark takes photos from {package}, which is not installed")
    return Path(spec.origin).parent / name


def write_crops(sources: Sequence[Path], count: int, folder: Path, side: int = _SIDE) -> Path:
    """Squares of seeded sizes and places from each source in turn, half of them mirrored."""
    folder.mkdir(parents=True, exist_ok=True)
    for stale in folder.glob("crop-*.jpg"):
        stale.unlink()
    dice, images = random.Random(0), [Image.open(source).convert("RGB") for source in sources]
    for index in range(count):
        # In pairs, since every second photo is held out.
        image = images[index // 2 % len(images)]
        length = round(min(image.size) * dice.uniform(0.7, 1))
        left, top = (dice.randint(0, extent - length) for extent in image.size)
        crop = image.crop((left, top, left + length, top + length)).resize((side, side))
        (ImageOps.mirror(crop) if dice.random() < 0.5 else crop).save(folder / f"crop-{index:04}.jpg", quality=95)
    return folder


def count_kept(expected: dict[str, Any], found: dict[str, Any]) -> tuple[int, int]:
    """How many of the confident boxes have one of their class to themselves, and how many there are."""
    wanted = expected["scores"] > _CONFIDENT
    ious = box_iou(torch.as_tensor(expected["boxes"][wanted]), torch.as_tensor(found["boxes"])).numpy()
    ious *= expected["labels"][wanted, None] == found["labels"]
    kept = 0
    for row in ious:
        if row.max(initial=0) >= _LEAST_IOU:
            kept += 1
            ious[:, row.argmax()] = 0
    return kept, len(ious)


def _detr(options: argparse.Namespace, folder: Path) -> Iterator[Target]:
    seen = ["astronaut.png", "coffee.png", "motorcycle_left.png", "rocket.jpg"]
    unseen = [
        *(workload.photo_file(name) for name in ("chelsea.png", "camera.png")),
        *(_file_of("ultralytics", f"assets/{name}") for name in ("bus.jpg", "zidane.jpg")),
        _file_of("matplotlib", "mpl-data/sample_data/grace_hopper.jpg"),
    ]
    calibration = write_crops(list(map(workload.photo_file, seen)), options.detr_photos, folder / "calibration")
    trial = write_crops(unseen, options.detr_photos, folder / "trial")
    trained, model = detr.load((_SIDE, _SIDE)), folder / "detr.bxw"
    boxwright.export(boxwright.detector(trained.model, processor=trained.processor), ([workload.photo()],), model)
    _quantize(options, model, calibration)

    models = [boxwright.load(path, threads=options.threads) for path in (model, _in_int8(model))]
    counts, ratios = [], []
    for photo in sorted(trial.glob("crop-*.jpg")):
        pixels, results, seconds = np.asarray(Image.open(photo)).transpose(2, 0, 1), [], []
        for each in models:
            start = time.perf_counter()
            results += each([pixels])
            seconds.append(time.perf_counter() - start)
        counts.append(count_kept(*results))
        ratios.append(seconds[0] / seconds[1])
    kept, total = map(sum, zip(*counts, strict=True))
    what = f"DETR: the {total} boxes over {_CONFIDENT} in other photos that int8 keeps at IoU {_LEAST_IOU}"
    yield Target(what, 100 * kept / total, _LEAST_KEPT_PERCENT, unit="%")
    least = _DETR_SPEED_UP_WITH_VNNI if "vnni" in Path("/proc/cpuinfo").read_text() else _DETR_SPEED_UP
    yield Target("DETR: speed of that file over float32's", statistics.median(ratios), least)


def _on_shapes(name: str, export: Callable[[Path], None]) -> Callable[[argparse.Namespace, Path], Iterator[Target]]:
    def measure(options: argparse.Namespace, folder: Path) -> Iterator[Target]:
        export(model := folder / f"{folder.name}.bxw")
        trained_on_shapes.write_photos("calibration", _SHAPES_TO_CALIBRATE, folder / "calibration")
        annotations = trained_on_shapes.write_photos("validation", _SHAPES_TO_SCORE, folder / "validation")
        _quantize(options, model, folder / "calibration")
        run = _boxwright(options, "eval", model, _in_int8(model), folder / "validation", "--annotations", annotations)
        before, after = (each["ap"] for each in run.result["models"])
        for kind in before:
            what = f"{name} on shapes: points that int8 loses of an AP of {100 * before[kind]['AP']:.1f} for {kind}"
            yield Target(what, 100 * (before[kind]["AP"] - after[kind]["AP"]), _MOST_POINTS_LOST, True, unit="")

    return measure


def _cost(options: argparse.Namespace, folder: Path) -> Iterator[Target]:
    model, sources = folder / "yolo11n.bxw", list(map(workload.photo_file, workload.PHOTOS))
    boxwright.export(boxwright.detector(yolo.build("yolo11n", _SIDE)), ([workload.photo()],), model)
    few, many = (
        _quantize(options, model, write_crops(sources, count, folder / f"{count}-photos"))
        for count in (_FEW_PHOTOS, _MANY_PHOTOS)
    )
    yield Target(f"YOLO11n: quantising on {_MANY_PHOTOS} photos", many.seconds, _MOST_SECONDS, True, unit=" s")
    what = f"YOLO11n: peak memory on {_MANY_PHOTOS} photos over the {few.peak_kibibytes >> 10} MiB on {_FEW_PHOTOS}"
    yield Target(what, many.peak_kibibytes / few.peak_kibibytes, _MOST_GROWTH, True)


CASES = {
    "detr": _detr,
    "mask-rcnn": _on_shapes("Mask R-CNN", trained_on_shapes.export_mask_rcnn),
    "yolo": _on_shapes("YOLO11n", trained_on_shapes.export_yolo),
    "cost": _cost,
}


def main(arguments: Sequence[str]) -> int:
    """Returns 1 if a target is missed."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)} (default: all)")
    add("--max-loss", type=float, default=0.01, metavar="LOSS", help="for quantize (default: %(default)s)")
    add("--detr-photos", type=int, default=40, metavar="N", help="to quantise on, and to try (default: %(default)s)")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)), metavar="N", help="(default: %(default)s)")
    add("--output", type=Path, default=Path("bench-output"), metavar="FOLDER", help="(default: %(default)s)")
    options = parser.parse_args(arguments)
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"expected any of {', '.join(CASES)}, got {', '.join(sorted(unknown))}")
    targets: list[Target] = []
    for name in options.cases or CASES:
        (folder := options.output / "int8" / name).mkdir(parents=True, exist_ok=True)
        targets += CASES[name](options, folder)
    print(f"\n{targets_table(targets)}")
    return 0 if all(target.verdict == "met" for target in targets) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
