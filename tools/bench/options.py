"""The benchmark's options."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

import torch

from tools import detr, workload
from tools.bench import classifier
from tools.bench.contenders import CONTENDERS
from tools.bench.exports import CASES as EXPORT_CASES
from tools.bench.library_cases import DETECTRON2_MODELS
from tools.bench.training_steps import CASES as STEP_CASES


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    def positive(text: str) -> int:
        if int(text) < 1:
            raise argparse.ArgumentTypeError(f"expected at least 1, but got {text}")
        return int(text)

    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description=(
            "Time Boxwright beside other runtimes, and set each figure against its target. By default, three "
            "detectors race every peer, and the others race eager. With --kernels, time single kernels instead."
        ),
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    models = [*workload.TORCHVISION_DETECTORS, detr.NAME, *DETECTRON2_MODELS, *classifier.NAMES]
    add("--models", nargs="+", choices=models, metavar="NAME", help=f"any of {', '.join(models)}")
    add("--contenders", nargs="+", choices=CONTENDERS, metavar="NAME", help=f"any of {', '.join(CONTENDERS)}")
    add("--quick", action="store_true", help="only what the targets need: no peers, one untimed call, 3 rounds")
    add("--detectron2", action="store_true", help="detectron2's models, in the environment that has them")
    add("--dtype", choices=["float32", "bfloat16"], default="float32", help="bfloat16 races autocast against float32")
    add(
        "--photos", nargs="+", default=[workload.PHOTOS[0]], choices=workload.PHOTOS, metavar="NAME", help="a race each"
    )
    add("--rounds", type=positive, default=argparse.SUPPRESS, help="timed calls of each contender (default: 9)")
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
    exports = f"measure only export, and the file from a photo to boxes: any of {', '.join(EXPORT_CASES)}"
    add("--exports", nargs="*", choices=EXPORT_CASES, metavar="NAME", help=exports)
    add("--loops", action="store_true", help="race only single fused loops: the VM, native code and Inductor")
    add("--checks", action="store_true", help="measure only the guards and the check of the weights")
    add("--example", action="store_true", help="run only the training example, and check its mask AP")
    add("--timeout", type=positive, default=1800, help="seconds after which a silent contender has failed")
    add("--output", type=Path, default=Path("bench-output"), metavar="FOLDER", help="for the results")
    options = parser.parse_args(arguments)
    vars(options).setdefault("rounds", 3 if options.quick else 9)
    if options.crowded:
        options.detections, options.score_threshold = 100, 0.0
    named = options.models or []
    has_fixed_size = any(model.startswith("ssd") or model in classifier.NAMES for model in named)
    if has_fixed_size and (options.size or options.scaling):
        parser.error("--size and --scaling: the SSD models and the classifiers have a fixed size")
    if options.training and (options.detectron2 or not set(named) <= set(workload.TORCHVISION_DETECTORS)):
        parser.error("--training: only torchvision's detectors are measured")
    if options.soak and (named or options.detectron2):
        parser.error("--soak: only torchvision's Mask R-CNN is measured")
    if options.scaling and (options.detectron2 or detr.NAME in named):
        parser.error("--scaling: only torchvision's detectors are measured")
    if any((model in DETECTRON2_MODELS) != options.detectron2 for model in named):
        parser.error("--models: detectron2's need --detectron2, and no others run with it")
    return options
