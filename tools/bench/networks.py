"""The networks that are raced bare: from a batch of pixels to the tensors that their libraries decode."""

from __future__ import annotations

import inspect
import itertools
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata
from typing import Any

import torch
import torchvision
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights

from tools import detr, real_time_detr, workload, yolo
from tools.bench.cache import load_fitted_weights
from tools.bench.peer_int8 import Recipe

RESNET, SSDLITE, RETINANET = "resnet50", "ssdlite320_mobilenet_v3_large", "retinanet_resnet50_fpn"

_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Network:
    """It takes squares of `side` pixels, which have been normalised by these means and deviations."""

    name: str
    side: int = 640
    statistics: tuple[Sequence[float], Sequence[float]] = (0.0,), (1.0,)
    detections: int = 30

    def bare(self) -> nn.Module:
        """In eval mode. It gives a tuple of tensors."""
        raise NotImplementedError

    def named(self, outputs: Sequence[Tensor]) -> dict[str, Tensor]:
        """The outputs in parts that each have one unit, so that an error in scores cannot hide behind pixels."""
        return {f"output {index}": output for index, output in enumerate(outputs)}

    def recipe(self) -> Recipe:
        return Recipe()

    def origin(self) -> object:
        """All that `bare` depends on."""
        return self, inspect.getsource(sys.modules[__name__])

    def pixels(self, photos: Sequence[Tensor]) -> Tensor:
        """Of photos from 0 to 1, which have its size."""
        means, deviations = (torch.tensor(each)[:, None, None] for each in self.statistics)
        return (torch.stack(list(photos)) - means) / deviations


class _Bare(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.eval()


class _Output(_Bare):
    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        return (self.model(pixels),)


class _Queries(_Bare):
    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        outputs = self.model(pixel_values=pixels)
        return outputs.logits, outputs.pred_boxes


class _Heads(_Bare):
    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.model.head(list(self.model.backbone(pixels).values())).values())


@dataclass(frozen=True)
class Yolo(Network):
    head_index: int = 23

    def model(self) -> Any:
        model = yolo.unfitted(self.name)
        load_fitted_weights(
            model.model, self.name, self._fitting(), lambda: yolo.build(self.name, self.side, self.detections).model
        )
        model.model.eval()
        return model

    def bare(self) -> nn.Module:
        """As the library's exporter prepares it, which by default is for NMS outside."""
        network = self.model().model
        head = network.model[-1]
        head.end2end, head.export = False, True
        for block in network.fuse(verbose=False).modules():
            if hasattr(block, "forward_split"):
                block.forward = block.forward_split
        return _Output(network)

    def named(self, outputs: Sequence[Tensor]) -> dict[str, Tensor]:
        (columns,) = outputs
        return {"centres": columns[:, :2], "sizes": columns[:, 2:4], "scores": columns[:, 4:]}

    def recipe(self) -> Recipe:
        """That of the library's exporter."""
        return Recipe(decoding=rf"/model/model/model\.{self.head_index}/(?!cv)", preset="mixed")

    def origin(self) -> object:
        return super().origin(), self._fitting()

    def _fitting(self) -> object:
        return self.side, self.detections, inspect.getsource(yolo), metadata.version("ultralytics-opencv-headless")


class Transformer(Network):
    def model(self) -> Any:
        if self.name == detr.NAME:
            return detr.load().model
        model = real_time_detr.unfitted(self.name)
        load_fitted_weights(
            model, self.name, self._fitting(), lambda: real_time_detr.build(self.name, self.side, self.detections)
        )
        return model

    def bare(self) -> nn.Module:
        return _Queries(self.model())

    def named(self, outputs: Sequence[Tensor]) -> dict[str, Tensor]:
        return dict(zip(("logits", "query_boxes"), outputs, strict=True))

    def recipe(self) -> Recipe:
        return Recipe(model_type="transformer")

    def origin(self) -> object:
        return super().origin(), self._fitting()

    def _fitting(self) -> object:
        return self.side, self.detections, inspect.getsource(real_time_detr), metadata.version("transformers")


class OneStageDetector(Network):
    def bare(self) -> nn.Module:
        return _Heads(fitted_detector(self.name, self.detections, size=None))


class Classifier(Network):
    def bare(self) -> nn.Module:
        torch.manual_seed(0)
        model = torchvision.models.get_model(self.name).eval()

        @torch.no_grad()
        def fit() -> Any:
            photos = self.pixels([workload.photo(photo, (self.side, self.side)) for photo in workload.PHOTOS])
            workload.normalise_layers(model, lambda: model(photos))
            return model

        load_fitted_weights(model, self.name, self.origin(), fit)
        return _Output(model)


def fitted_detector(name: str, detections: int, size: tuple[int, int] | None) -> nn.Module:
    """One of torchvision's. `size` is its min_size and max_size, where they are not its defaults."""
    options: dict[str, Any] = {"min_size": size[0], "max_size": size[1]} if size else {}
    model = workload.unfitted(name, **options)
    workload.freeze_as_shipped(name, model)
    load_fitted_weights(model, name, (detections, size), lambda: workload.build(name, detections=detections, **options))
    return model


@torch.no_grad()
def fold_norms(model: nn.Module) -> None:
    """For networks in which a batch norm, frozen or not, is registered right after the convolution that feeds it."""
    for parent in list(model.modules()):
        for (_, conv), (name, norm) in itertools.pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and hasattr(norm, "running_var"):
                frozen: Any = norm
                statistics = frozen.running_mean, frozen.running_var, getattr(frozen, "eps", 1e-5)
                folded = fuse_conv_bn_weights(conv.weight, conv.bias, *statistics, frozen.weight, frozen.bias)
                conv.weight, conv.bias = folded
                parent.add_module(name, nn.Identity())


NETWORKS = {
    network.name: network
    for network in (
        Yolo("yolo11n"),
        Yolo("yolo26s"),
        Yolo("yolov8m", head_index=22),
        Transformer(detr.NAME, statistics=_IMAGENET),
        Transformer(real_time_detr.RT_DETR_V2),
        Transformer(real_time_detr.D_FINE),
        OneStageDetector(SSDLITE, 320, ((0.5,), (0.5,))),
        OneStageDetector(RETINANET, statistics=_IMAGENET),
        Classifier(RESNET, 224, _IMAGENET),
    )
}
