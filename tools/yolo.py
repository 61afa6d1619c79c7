"""The models of ultralytics that the tests and the benchmark run, with seeded weights that are fitted to the photos."""

from __future__ import annotations

import atexit
import functools
import importlib
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from tools.workload import PHOTOS, normalise_layers, photo

_DEVIATION_OF_LOGITS = 1.5


@functools.cache
def stay_offline() -> None:
    """Otherwise importing the library looks up hosts, and using it installs packages and sends analytics."""
    folder = tempfile.mkdtemp(prefix="ultralytics-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=folder, YOLO_VERBOSE="false")


@functools.cache
def library() -> ModuleType:
    """ultralytics, without the changes that its import makes to the whole process."""
    import numpy as np
    from PIL import Image

    stay_offline()
    save, open_image, threads = torch.save, Image.open, os.environ.get("OMP_NUM_THREADS")
    with np.printoptions():
        module = importlib.import_module("ultralytics")
    torch.save, Image.open = save, open_image
    torch.set_printoptions(profile="default")
    if threads is None:
        del os.environ["OMP_NUM_THREADS"]
    switches = {name: False for name, value in module.settings.items() if value is True}  # Analytics and loggers.
    module.settings.update(switches, runs_dir=os.path.join(os.environ["YOLO_CONFIG_DIR"], "runs"))
    # `predict` sets PyTorch's count of threads to this.
    importlib.import_module("ultralytics.utils.torch_utils").NUM_THREADS = torch.get_num_threads()  # type: ignore[attr-defined]
    return module


def unfitted(name: str, **config: Any) -> Any:
    """A `YOLO` such as "yolo11n-seg". `config` replaces entries of its YAML file, such as `nc`."""
    ultralytics = library()
    kind = ultralytics.RTDETR if "rtdetr" in name else ultralytics.YOLO
    if not config:
        return kind(f"{name}.yaml")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"{name}.yaml")
        ultralytics.utils.YAML.save(path, ultralytics.nn.tasks.yaml_model_load(path.name) | config)
        return kind(path)


def build(name: str, side: int = 640, detections: int = 30, **config: Any) -> Any:
    """In eval mode, and fitted so that about `detections` anchors pass the score threshold in each sample photo."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(0)
        model = unfitted(name, **config)
        model.overrides["imgsz"] = model.model.args["imgsz"] = side
        network, photos = model.model.eval(), torch.stack([photo(each, (side, side)) for each in PHOTOS])
        # Around zero, a hundred random layers with SiLU would magnify every rounding difference. Here it is straighter.
        for norm in network.modules():
            if isinstance(norm, nn.BatchNorm2d):
                norm.bias.fill_(1.5)
        spatial = (nn.BatchNorm2d, nn.Conv2d, nn.ConvTranspose2d)
        normalise_layers(
            nn.ModuleList(each for each in network.modules() if isinstance(each, spatial)), lambda: network(photos)
        )
        _fit_classifiers(network, photos, detections)
    return model


def _fit_classifiers(network: Any, photos: Tensor, detections: int) -> None:
    head = network.model[-1]
    if hasattr(head, "dec_score_head"):
        branches = [[head.dec_score_head[head.decoder.eval_idx]]]
    elif hasattr(network, "txt_feats"):
        branches = [list(head.cv4)]
    else:
        branches = [[level[-1] for level in each] for name, each in head.named_children() if name.endswith("cv3")]
    logits: dict[nn.Module, Tensor] = {}
    hooks = [
        layer.register_forward_hook(lambda layer, _inputs, output: logits.update({layer: output}))
        for layers in branches
        for layer in layers
    ]
    network(photos)
    for hook in hooks:
        hook.remove()
    for layers in branches:
        by_class = [logits[layer].movedim(-1 if isinstance(layer, nn.Linear) else 1, 1).flatten(2) for layer in layers]
        gain = _DEVIATION_OF_LOGITS if hasattr(layers[0], "weight") else 1.0
        best = gain * torch.cat(by_class, 2).amax(1)
        # Between two scores, so that neither is on the threshold.
        shift = torch.tensor(0.25).logit() - best.topk(detections + 1).values[:, -2:].mean(1).min()
        for layer in layers:
            for tensor in layer.parameters(recurse=False):
                tensor.mul_(gain)
            layer.bias.add_(shift)


def for_training(name: str, **config: Any) -> Any:
    """The network, in train mode and with the gains of its losses, as the library's trainer would set it up."""
    network = unfitted(name, **config).model.train()
    network.args = library().cfg.get_cfg()
    return network


def batch_of(images: Tensor, targets: Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """From targets in torchvision's form. The library's boxes are a centre and a size, as fractions of the image."""
    height, width = images.shape[2:]
    boxes = torch.cat([target["boxes"] for target in targets]) / torch.tensor([width, height, width, height])
    return {
        "img": images,
        "batch_idx": torch.cat([torch.full_like(target["labels"], at) for at, target in enumerate(targets)]).float(),
        "cls": torch.cat([target["labels"] for target in targets]).float()[:, None],
        "bboxes": torch.cat([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]], 1),
    }


def random_batch(size: tuple[int, int], counts: Sequence[int], classes: int = 80) -> dict[str, Tensor]:
    """Sample photos, each with so many made-up targets."""
    targets = []
    for count in counts:
        corners = torch.rand(count, 2) / 2
        boxes = torch.cat([corners, corners + 0.1 + 0.4 * torch.rand(count, 2)], 1) * torch.tensor(size[::-1] * 2)
        targets.append({"boxes": boxes, "labels": torch.randint(classes, (count,))})
    return batch_of(torch.stack([photo(PHOTOS[at % len(PHOTOS)], size) for at in range(len(counts))]), targets)
