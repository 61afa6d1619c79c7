"""The benchmark's options."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

import torch

from tools import workload
from tools.bench.contenders import CONTENDERS
from tools.bench.detectron2_case import DETECTRON2_MODELS
from tools.bench.exports import CASES as EXPORT_CASES
from tools.bench.networks import NETWORKS
from tools.bench.plan import WAYS, case_types
from tools.bench.training_steps import CASES as STEP_CASES


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    def positive(text: str) -> int:
        if int(text) < 1:
            raise argparse.ArgumentTypeError(f"expected at least 1, but got {text}")
        return int(text)

    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description=(
            "Time Boxwright beside other runtimes, and set each figure against its target. By default, the "
            "models with targets against peers race them all, and the others race eager. With --kernels, time single "
            "kernels instead."
        ),
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    models = list(dict.fromkeys([*NETWORKS, *workload.TORCHVISION_DETECTORS, *DETECTRON2_MODELS]))
    add("--models", nargs="+", choices=models, metavar="NAME", help=f"any of {', '.join(models)}")
    add("--contenders", nargs="+", choices=CONTENDERS, metavar="NAME", help=f"any of {', '.join(CONTENDERS)}")
    add("--ways", nargs="+", choices=WAYS, help="a race each: from photo to boxes, or as the bare network")
    add(
        "--batch", nargs="+", type=positive, default=[1], metavar="N", help="a race each, with so many photos in a call"
    )
    add("--quick", action="store_true", help="only what the targets need: no peers, one untimed call, 3 rounds")
    add("--detectron2", action="store_true", help="detectron2's models, in the environment that has them")
    add(
        "--dtype",
        choices=["float32", "bfloat16", "int8"],
        default="float32",
        help="adds the contenders of that precision",
    )
    add(
        "--photos", nargs="+", default=[workload.PHOTOS[0]], choices=workload.PHOTOS, metavar="NAME", help="a race each"
    )
    add("--rounds", type=positive, default=argparse.SUPPRESS, help="timed turns of each contender (default: 9)")
    add("--threads", type=positive, default=torch.get_num_threads(), help="for each contender")
    add("--detections", type=positive, default=30, help="how many the weights are fitted to find")
    add("--score-threshold", type=float, help="replaces the model's own")
    add("--crowded", action="store_true", help="short for --detections 100 --score-threshold 0")
    add("--avx2", action="store_true", help="hold the contenders that allow it to AVX2")
    add("--size", nargs=2, type=positive, metavar=("MIN", "MAX"), help="replaces the model's min_size and max_size")
    add("--speed-only", action="store_true", help="skip measuring the first call and peak memory")
    add("--scaling", action="store_true", help="time Boxwright on other threads, batches and sizes instead")
    add("--soak", action="store_true", help="only watch compiled Mask R-CNN's memory, over 1,000 widths of image")
    add("--soak-saved", action="store_const", const=1000, default=0, help="the same for a saved model, on random crops")
    add("--roi-align", action="store_true", help="measure only RoIAlign, forward and backward: its time and memory")
    add("--training", action="store_true", help="measure only a training step, of Mask R-CNN or of --models")
    steps = f"measure only a training step of detectors whose loss stays in PyTorch: any of {', '.join(STEP_CASES)}"
    add("--training-steps", nargs="*", choices=STEP_CASES, metavar="NAME", help=steps)
    exports = f"measure only how long export takes: any of {', '.join(EXPORT_CASES)}"
    add("--exports", nargs="*", choices=EXPORT_CASES, metavar="NAME", help=exports)
    add("--loops", action="store_true", help="race only single fused loops: the VM, native code and Inductor")
    add("--checks", action="store_true", help="measure only the guards and the check of the weights")
    add("--example", action="store_true", help="run only the training example, and check its mask AP")
    add(
        "--merge",
        nargs="+",
        type=Path,
        metavar="JSON",
        help="only join the results.json of runs, as tables and a chart",
    )
    add("--timeout", type=positive, default=1800, help="seconds after which a silent contender has failed")
    add("--output", type=Path, default=Path("bench-output"), metavar="FOLDER", help="for the results")
    options = parser.parse_args(arguments)
    vars(options).setdefault("rounds", 3 if options.quick else 9)
    if options.crowded:
        options.detections, options.score_threshold = 100, 0.0
    named = options.models or []
    if any(model.startswith("ssd") for model in named) and (options.size or options.scaling):
        parser.error("--size and --scaling: the SSD models have a fixed size")
    for model in named:
        if options.ways and not set(options.ways) & case_types(model).keys():
            parser.error(f"--ways: {model} is only raced as {', '.join(case_types(model))}")
    has_others = not set(named) <= set(workload.TORCHVISION_DETECTORS)
    takes_squares = "bare" in (options.ways or []) or (has_others and not options.detectron2)
    if options.size and takes_squares and (options.size[0] != options.size[1] or options.size[0] % 32):
        parser.error("--size: these networks take a square, so give a multiple of 32 twice")
    if options.detectron2 and (options.ways or options.batch != [1] or options.dtype == "int8"):
        parser.error("--detectron2: its models are raced whole, on one photo, and not at int8")
    if options.training and (options.detectron2 or has_others):
        parser.error("--training: only torchvision's detectors are measured")
    if options.soak and (named or options.detectron2):
        parser.error("--soak: only torchvision's Mask R-CNN is measured")
    if (options.scaling or options.soak_saved) and (options.detectron2 or has_others or options.ways):
        parser.error("--scaling and --soak-saved: only torchvision's whole detectors are measured")
    if any((model in DETECTRON2_MODELS) != options.detectron2 for model in named):
        parser.error("--models: detectron2's need --detectron2, and no others run with it")
    return options
