"""A plain classifier in the shape of a detector, so that it is raced and checked like one."""

from __future__ import annotations

import torch
import torchvision
from torch import Tensor, nn

from tools import workload

NAMES = ("resnet50",)
SIZE = (224, 224)
_CLASSES_SHOWN = 4  # With so few, the agreement contract allows no miss.


class TopClasses(nn.Module):
    """Its detections are the likeliest classes, with empty boxes."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.network = torchvision.models.get_model(name)
        self.eval()

    def forward(self, images: list[Tensor]) -> list[dict[str, Tensor]]:
        scores, labels = self.network(images[0][None])[0].softmax(0).topk(_CLASSES_SHOWN)
        return [{"boxes": scores.new_zeros(_CLASSES_SHOWN, 4), "labels": labels, "scores": scores}]


def build(name: str) -> nn.Module:
    torch.manual_seed(0)
    model = TopClasses(name)
    photos = torch.stack([workload.photo(photo, SIZE) for photo in workload.PHOTOS])
    with torch.no_grad():
        workload.normalise_layers(model, lambda: model.network(photos))
    return model
