"""The detectors and photos that the tests, the demo and the benchmark run.

Trained weights need a download, and with random ones a detector either finds nothing or ties all its scores.
So the weights here are seeded and then fitted to the photos, in two steps: every layer is scaled to keep its
activations in range, and the classifier is biased until the wanted number of boxes survives. Those boxes are
meaningless, but top-k, NMS, RoIAlign and mask pasting all get a realistic amount of work.
"""

from __future__ import annotations

import copy
import math
import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from importlib import resources
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import torchvision
from PIL import Image
from torch import Tensor, nn
from torchvision.ops import FrozenBatchNorm2d
from torchvision.transforms.functional import to_tensor

PHOTOS = ("coffee.png", "astronaut.png", "chelsea.png", "rocket.jpg", "motorcycle_left.png")

TORCHVISION_DETECTORS = tuple(torchvision.models.list_models(torchvision.models.detection))
DETECTRON2_CONFIGS = {
    "fcos": "COCO-Detection/fcos_R_50_FPN_1x.py",
    "retinanet": "COCO-Detection/retinanet_R_50_FPN_1x.yaml",
    "faster_rcnn": "COCO-Detection/faster_rcnn_R_50_FPN_1x.yaml",
    "mask_rcnn": "COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x.yaml",
}

# Given pretrained weights, torchvision builds these with frozen batch norm, so that is what users compile.
_SHIPPED_WITH_FROZEN_NORM = frozenset(
    [f"{head}_resnet50_fpn" for head in ("maskrcnn", "fasterrcnn", "keypointrcnn", "retinanet", "fcos")]
    + ["fasterrcnn_mobilenet_v3_large_fpn", "fasterrcnn_mobilenet_v3_large_320_fpn"]
)
_FITTING_SIDE = 320
_SAMPLES_FOR_A_MEAN = 200


def photo_file(name: str) -> Path:
    """BOXWRIGHT_PHOTOS names a folder with copies, for a machine that lacks scikit-image."""
    return Path(os.environ.get("BOXWRIGHT_PHOTOS") or str(resources.files("skimage.data"))) / name


def photo(name: str = PHOTOS[0], size: tuple[int, int] | None = None) -> Tensor:
    """A sample photo from scikit-image as a 3xHxW tensor in [0, 1], resized if `size` gives a height and a width."""
    with photo_file(name).open("rb") as file:
        image = Image.open(file).convert("RGB")
    if size:
        height, width = size
        image = image.resize((width, height))
    pixels: Tensor = to_tensor(image)
    return pixels


def build(name: str, seed: int = 0, detections: int = 30, **options: object) -> nn.Module:
    """torchvision's detector `name`, built with `options` and fitted to find about `detections` in `photo()`."""
    torch.manual_seed(seed)
    model = fit(unfitted(name, **options), detections)
    freeze_as_shipped(name, model)
    return model


def fit(model: nn.Module, detections: int) -> nn.Module:
    """Fit a torchvision detector in eval mode to find about `detections` in `photo()`, and return it."""
    small_photos = [photo(photo_name, (_FITTING_SIDE, _FITTING_SIDE)) for photo_name in PHOTOS]
    with torch.no_grad():
        with mock.patch.multiple(model.transform, min_size=(_FITTING_SIDE,), max_size=_FITTING_SIDE):
            normalise_layers(model, lambda: model(small_photos))
        _bias_classifier(model, detections)
    return model


def unfitted(name: str, **options: object) -> nn.Module:
    """torchvision's detector `name` in eval mode, with its initial weights and nothing downloaded."""
    model: nn.Module = getattr(torchvision.models.detection, name)(weights=None, weights_backbone=None, **options)
    return model.eval()


def freeze_as_shipped(name: str, model: nn.Module) -> None:
    """Replace the batch norms of the detector `name` with frozen ones, if its published checkpoint has those."""
    if name not in _SHIPPED_WITH_FROZEN_NORM:
        return
    for parent in list(model.modules()):
        for attribute, norm in parent.named_children():
            if isinstance(norm, nn.BatchNorm2d):
                replacement = FrozenBatchNorm2d(norm.num_features, norm.eps)
                replacement.load_state_dict(norm.state_dict())
                parent.add_module(attribute, replacement)


def build_detectron2(config: str, seed: int = 0, overrides: Mapping[str, object] | None = None) -> nn.Module:
    """The model of a config in detectron2's zoo, with its layers fitted. It takes a list of `detectron2_input`s.

    `overrides` are keyed as the config is: "MODEL.FPN.OUT_CHANNELS" for YAML, "model.num_classes" for Python.
    """
    torch.manual_seed(seed)
    model = unfitted_detectron2(config, overrides)
    small_photos = [detectron2_input(name, (_FITTING_SIDE, _FITTING_SIDE)) for name in PHOTOS]
    with torch.no_grad():
        normalise_layers(model, lambda: model(small_photos))
    return model


def unfitted_detectron2(config: str, overrides: Mapping[str, object] | None = None) -> nn.Module:
    """The model of a config in detectron2's zoo, in eval mode, with its initial weights and nothing downloaded."""
    from detectron2 import model_zoo
    from detectron2.config import instantiate
    from detectron2.modeling import build_model
    from omegaconf import OmegaConf  # type: ignore[import-not-found, unused-ignore]

    settings = model_zoo.get_config(config)
    model: nn.Module
    if config.endswith(".py"):
        if OmegaConf.select(settings, "model.head.norm") == "GN":
            # The head tries its norm on one channel, and PyTorch no longer lets that have 32 groups.
            settings.model.head.norm = lambda channels: nn.GroupNorm(min(channels, 32), channels)
        for key, value in (overrides or {}).items():
            OmegaConf.update(settings, key, value)
        model = instantiate(settings.model)
    else:
        for key, value in {"MODEL.DEVICE": "cpu", **(overrides or {})}.items():
            settings.merge_from_list([key, value])
        model = build_model(settings)
    return model.eval()


def detectron2_input(name: str = PHOTOS[0], size: tuple[int, int] | None = None) -> dict[str, Tensor]:
    """`photo(name, size)` as detectron2's models take it: blue first, and from 0 to 255."""
    return {"image": 255 * photo(name, size).flip(0)}


def normalise_layers(model: nn.Module, run: Callable[[], object]) -> None:
    """Fit each norm and each layer with a bias to the first data that reaches it while `run` calls the model."""
    fitted: set[nn.Module] = set()

    def is_first_data(layer: nn.Module, data: Tensor) -> bool:
        if layer in fitted or data.numel() == 0:
            return False
        fitted.add(layer)
        return True

    def before_norm(path: str, norm: nn.Module, inputs: tuple[Tensor]) -> None:
        if is_first_data(norm, inputs[0]):
            _fit_norm(path, norm, inputs[0])

    def after_linear(path: str, layer: nn.Module, _inputs: object, output: Tensor) -> Tensor:
        return _fit_linear(path, layer, output) if is_first_data(layer, output) else output

    with ExitStack() as hooks:
        for path, layer in model.named_modules():
            if hasattr(layer, "running_var"):
                hooks.callback(layer.register_forward_pre_hook(partial(before_norm, path)).remove)
            elif isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear) and layer.bias is not None:
                hooks.callback(layer.register_forward_hook(partial(after_linear, path)).remove)
        run()


def _channel_means(data: Tensor) -> Tensor:
    """Each channel's mean, ready to broadcast; zero where so few samples would make it noise."""
    means = data.mean([0, *range(2, data.dim())], keepdim=True)
    return means * (data.numel() > _SAMPLES_FOR_A_MEAN * data.shape[1])


def _fit_norm(path: str, norm: Any, data: Tensor) -> None:
    means = _channel_means(data)
    variances = (data - means).square().mean((0, 2, 3))
    norm.running_mean.copy_(means.flatten())
    # The floor stops a nearly dead channel from being blown up.
    norm.running_var.copy_(variances + 0.1 * variances.mean() + 1e-3)
    # At full strength, a stack of random residual branches would magnify every rounding difference.
    ends_residual_branch = path.endswith(("bn3", "conv3.norm"))
    if norm.weight is not None:
        norm.weight.fill_(0.2 if ends_residual_branch else 1.0)


def _wanted_deviation(path: str) -> float:
    """Wide class logits keep the scores apart, and narrow box offsets keep the boxes near their anchors."""
    if any(part in path for part in ("cls_score", "classification_head.module_list")):
        return 2.0
    return 0.3 if any(part in path for part in ("bbox", "regression", "deltas")) else 1.0


def _fit_linear(path: str, layer: Any, output: Tensor) -> Tensor:
    """Centre and scale the layer, and return what it would now have output."""
    means = _channel_means(output)
    centred = output - means
    scale = _wanted_deviation(path) / centred.std().clamp_min(1e-12)
    layer.weight.mul_(scale)
    layer.bias.sub_(means.flatten()).mul_(scale)
    return centred * scale


def _bias_classifier(model: Any, detections: int) -> None:
    """Shift the class logits towards the background until about `detections` are left in `photo()`."""
    # The network runs once; each trial shift then repeats only the postprocessing.
    stage = getattr(model, "roi_heads", model)
    postprocess = stage.postprocess_detections
    with mock.patch.object(stage, "postprocess_detections", wraps=postprocess) as recorder:
        model([photo()])
    head_output, *context = recorder.call_args.args

    if stage is not model:
        layers = [stage.box_predictor.cls_score]
        step = _background_step(head_output.shape[-1])

        def survivors(shift: Tensor) -> int:
            boxes, _scores, _labels = postprocess(head_output + shift, *context)
            return len(boxes[0])

    else:
        head, logits = model.head.classification_head, head_output["cls_logits"]
        uses_sigmoid = hasattr(head, "cls_logits")
        layers = [head.cls_logits] if uses_sigmoid else [list(level.modules())[-1] for level in head.module_list]
        classes = logits[0].shape[-1]
        step = -torch.ones(classes) if uses_sigmoid else _background_step(classes)

        def survivors(shift: Tensor) -> int:
            shifted = [level + shift for level in logits] if uses_sigmoid else logits + shift
            return len(postprocess(head_output | {"cls_logits": shifted}, *context)[0]["scores"])

    steps = _least_sufficient(lambda steps: survivors(steps * step) <= detections)
    for layer in layers:
        anchors = len(layer.bias) // len(step)
        layer.bias.add_((steps * step).repeat(anchors))


@torch.no_grad()
def bias_detectron2_classifier(model: Any, example: Mapping[str, Any], detections: int) -> None:
    """Shift a detectron2 model's class logits towards the background until about `detections` are left in `example`."""
    is_two_stage = hasattr(model, "roi_heads")
    stage, name = (model.roi_heads.box_predictor, "inference") if is_two_stage else (model, "forward_inference")
    postprocess, calls = getattr(stage, name), []

    def stop_at_postprocessing(*arguments: Any) -> None:
        calls.append(arguments)
        raise StopIteration

    with mock.patch.object(stage, name, stop_at_postprocessing), suppress(StopIteration):
        model([example])

    if is_two_stage:
        (logits, offsets), proposals = calls[0]
        layer, step = stage.cls_score, _background_step(logits.shape[-1]).flip(0)

        def survivors(steps: float) -> int:
            (found,), _rows = postprocess((logits + steps * step, offsets), proposals)
            return len(found)

    else:
        images, features, (logits, *others) = calls[0]
        layer, step = model.head.cls_score, -torch.ones(())

        def survivors(steps: float) -> int:
            # The postprocessing writes to what it is given.
            predictions = [[level - steps for level in logits], *copy.deepcopy(others)]
            return len(postprocess(images, features, predictions)[0])

    layer.bias.add_(step * _least_sufficient(lambda steps: survivors(steps) <= detections))


def _background_step(classes: int) -> Tensor:
    step = torch.zeros(classes)
    step[0] = 1
    return step


def _least_sufficient(suffices: Callable[[float], bool]) -> float:
    """Bisect [0, 40]. The result is rounded down to 1/64, so that no score is left exactly on the threshold."""
    too_little, enough = 0.0, 40.0
    for _ in range(14):
        trial = (too_little + enough) / 2
        if suffices(trial):
            enough = trial
        else:
            too_little = trial
    return math.floor(enough * 64) / 64
