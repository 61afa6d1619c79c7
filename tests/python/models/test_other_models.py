"""Nothing is special to detectors."""

import pytest
import torch
import torchvision
from torch import nn

from support import check

CLASSIFIERS = (
    "resnet18 resnext50_32x4d mobilenet_v3_small efficientnet_b0 "
    "shufflenet_v2_x0_5 squeezenet1_1 densenet121 convnext_tiny"
)


@pytest.mark.parametrize("name", CLASSIFIERS.split())
def test_classifier(name):
    model = torchvision.models.get_model(name)
    # With its initial statistics, a deep network's output fades or explodes, and would match anything.
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1
    with torch.no_grad():
        model(torch.randn(8, 3, 96, 96))
    check(model.eval(), (torch.randn(2, 3, 64, 64),), (torch.randn(1, 3, 75, 90),), tolerance=1e-3)


def test_transformer_layer():
    layer = nn.TransformerEncoderLayer(32, 4, 64).eval()
    check(layer, (torch.randn(7, 2, 32),), (torch.randn(12, 3, 32),), tolerance=1e-4)
