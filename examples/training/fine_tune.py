"""Trains a small Mask R-CNN on generated shapes, compiled and eager, and deploys the compiled result.

    pip install 'boxwright[torch]' torchvision matplotlib pycocotools
    python fine_tune.py

In a checkout, `./dev example` does both. The two runs start from the same weights and seed, and share every line but
the one that compiles. Nothing is downloaded, so the weights start at random unless --weights names a checkpoint.
"""

from __future__ import annotations

import argparse
import collections
import json
import math
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure
from torch import nn

import boxwright
import coco
from shapes import CLASS_NAMES, Shapes
from small_mask_rcnn import small_mask_rcnn

_BATCH = 4
_LEARNING_RATE = 4e-3
_STEPS_BETWEEN_REPORTS = 100
_SMOOTHING = 20  # In steps.
_CONFIDENT = 0.5
_AP_LOST_TO_ROUNDING = 0.005


def _warm_up_and_decay(progress: float) -> float:
    return min(0.1 + 10 * progress, (1 + math.cos(math.pi * progress)) / 2)


def train(model: nn.Module, steps: int) -> list[float]:
    """An ordinary PyTorch loop. Image sizes and box counts differ in every step, and nothing compiles again."""
    batches = torch.utils.data.DataLoader(Shapes("training", steps * _BATCH), _BATCH, collate_fn=list)
    optimiser = torch.optim.AdamW(model.parameters(), _LEARNING_RATE, weight_decay=0.01, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: _warm_up_and_decay(step / steps))
    model.train()
    history = []
    for step, batch in enumerate(batches, 1):
        images, targets = map(list, zip(*batch, strict=True))
        loss = torch.stack(list(model(images, targets).values())).sum()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        history.append(loss.item())
        if step % _STEPS_BETWEEN_REPORTS == 0:
            print(f"  step {step}: loss {sum(history[-_STEPS_BETWEEN_REPORTS:]) / _STEPS_BETWEEN_REPORTS:.3f}")
    return history


def deploy(model: nn.Module, example: torch.Tensor, photos: list[Path], folder: Path) -> list[coco.Record]:
    """Saves the model as one file, and runs that on the validation photos in a program that has no Python."""
    file, results = folder / "shapes.bxw", folder / "detections.json"
    boxwright.export(model.eval(), ([example],), file, CLASS_NAMES)
    run: list[str | Path] = ["boxwright-run", file]
    as_coco: list[str | Path] = ["--format", "coco-segm", "--annotations", folder / "annotations.json"]
    subprocess.run([*run, *photos, *as_coco, "--output", results, "--overwrite"], check=True)
    drawing: list[str | Path] = ["--score-threshold", str(_CONFIDENT), "--overlays", folder / "overlays"]
    subprocess.run([*run, *photos[:8], *drawing], check=True, stdout=subprocess.DEVNULL)
    detections: list[coco.Record] = json.loads(results.read_text())
    return detections


def plot(runs: dict[str, dict[str, Any]], path: Path) -> None:
    figure = Figure(figsize=(6.4, 3.2), layout="constrained")
    axes = figure.subplots()
    for name, run in runs.items():
        window = min(_SMOOTHING, len(run["losses"]))
        means = torch.tensor(run["losses"]).unfold(0, window, 1).mean(1)
        axes.plot(range(window, window + len(means)), means, linewidth=1, label=f"{name}: mask AP {run['mask_ap']:.3f}")
    axes.set(xlabel="step", ylabel=f"loss, mean of {window} steps", ylim=(0, None))
    axes.legend()
    figure.savefig(path)


def parse_options(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--steps", type=int, default=800, help=f"of {_BATCH} new images each (default: %(default)s)")
    add("--validation-images", type=int, default=400, metavar="N", help="(default: %(default)s)")
    add("--seed", type=int, default=0, help="for the first weights and the model's sampling (default: %(default)s)")
    add("--weights", type=Path, metavar="FILE", help="a checkpoint to start from, such as an earlier run's shapes.pt")
    add("--no-eager", action="store_true", help="train only the compiled model")
    add("--output", type=Path, default=Path("training-output"), metavar="FOLDER", help="(default: %(default)s)")
    options = parser.parse_args(arguments)
    if options.steps < 1 or options.validation_images < 1:
        parser.error("--steps and --validation-images: expected at least 1")
    if options.weights and not options.weights.is_file():
        parser.error(f"--weights: {options.weights} is not a file")
    if not shutil.which("boxwright-run"):
        parser.error("boxwright-run is not on the PATH; activate the environment that Boxwright is installed in")
    return options


def main(arguments: list[str]) -> int:
    options = parse_options(arguments)
    folder, annotations = options.output, options.output / "annotations.json"
    shapes = Shapes("validation", options.validation_images)
    validation = [shapes[index] for index in range(len(shapes))]
    photos = coco.write_data_set(validation, CLASS_NAMES, folder / "photos", annotations)

    models: dict[str, nn.Module] = {}
    runs: dict[str, dict[str, Any]] = {}
    for name in ["compiled"] if options.no_eager else ["compiled", "eager"]:
        print(f"Training, {name}")
        torch.manual_seed(options.seed)
        model = small_mask_rcnn(len(CLASS_NAMES))
        if options.weights:
            model.load_state_dict(torch.load(options.weights, weights_only=True))
        if name == "compiled":
            model = boxwright.compile(model, strict=True)  # Strict: an error, if anything would run in PyTorch.
        start = time.perf_counter()
        losses = train(model, options.steps)
        seconds = time.perf_counter() - start
        score = coco.mask_ap(annotations, coco.detect(model, validation))
        models[name], runs[name] = model, {"mask_ap": score, "seconds": seconds, "losses": losses}
        print(f"  {seconds:.0f} s, mask AP {score:.3f}")
    plot(runs, folder / "losses.png")

    compiled = models["compiled"]
    print(
        f"The model was compiled {boxwright.stats(compiled).compilations} times, for training and evaluation together"
    )
    torch.save(compiled.state_dict(), folder / "shapes.pt")  # It loads into the plain model.
    detections = deploy(compiled, validation[0][0], photos, folder)
    deployed = coco.mask_ap(annotations, detections)
    found = collections.Counter(each["category_id"] for each in detections if each["score"] > _CONFIDENT)
    present = collections.Counter(label for _, target in validation for label in target["labels"].tolist())
    print(f"boxwright-run: mask AP {deployed:.3f}")
    for label, name in enumerate(CLASS_NAMES[1:], 1):
        print(f"  {name}: {found[label]} detections score over {_CONFIDENT}, for {present[label]} shapes")

    runs["deployed"] = {"mask_ap": deployed}
    (folder / "results.json").write_text(json.dumps(runs))
    print(f"The plot, the model and its overlays are in {folder}")
    if abs(deployed - runs["compiled"]["mask_ap"]) > _AP_LOST_TO_ROUNDING:
        print("The saved model does not score what the compiled one did", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
