"""Backbones that reach for ops which ResNet does not. Each is small, but of the real architecture."""

import pytest
import timm
import torch
from torch import nn
from torchvision import models

import boxwright
from support import assert_same

SWIN = {"patch_size": [4, 4], "embed_dim": 16, "depths": [2, 2], "num_heads": [2, 4], "window_size": [4, 4]}
SWIN_V2 = {
    "block": models.swin_transformer.SwinTransformerBlockV2,
    "downsample_layer": models.swin_transformer.PatchMergingV2,
}
FROM_TORCHVISION = {
    "regnet": models.regnet_y_400mf,
    "swin": lambda: models.SwinTransformer(**SWIN),
    "swin_v2": lambda: models.SwinTransformer(**SWIN, **SWIN_V2),
    "vit": lambda: models.VisionTransformer(64, 16, num_layers=2, num_heads=2, hidden_dim=32, mlp_dim=64),
}
FROM_TIMM = (
    "test_nfnet test_efficientnet_evos test_mambaout convnextv2_atto tf_efficientnet_lite0 resnetblur18 skresnet18 "
    "mobilevitv2_050 edgenext_xx_small"
)


def with_live_weights(model):
    """Many layers start at zero, or at statistics under which the signal fades, and would then match anything."""
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.abs().max() < 1e-3:
                parameter.normal_(std=0.1)
        for module in model.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.momentum = 1
        model(torch.randn(8, 3, 64, 64))
    return model.eval()


@pytest.mark.parametrize("name", [*FROM_TORCHVISION, *FROM_TIMM.split()])
@torch.no_grad()
def test_backbone(name):
    model = with_live_weights(FROM_TORCHVISION[name]() if name in FROM_TORCHVISION else timm.create_model(name))
    fast = boxwright.compile(model, strict=True)
    for shape in [(2, 3, 64, 64), (1, 3, 64, 64) if name == "vit" else (1, 3, 75, 90)]:
        x = torch.randn(shape)
        expected = model(x)
        scale = expected.abs().max()
        assert_same(fast(x) / scale, expected / scale, 1e-4)
