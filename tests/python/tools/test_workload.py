import pytest
import torch
from torch import nn
from torchvision.ops import FrozenBatchNorm2d

from tools import workload


def test_photos_are_rgb_in_the_unit_range():
    for name in workload.PHOTOS:
        photo = workload.photo(name, (40, 56))
        assert photo.shape == (3, 40, 56)
        assert 0 <= photo.min() < photo.max() <= 1


def test_normalising_centres_and_scales_a_layer_and_leaves_no_hook():
    layer = nn.Conv2d(3, 4, 3)
    data = 50 * torch.rand(2, 3, 20, 20)
    with torch.no_grad():
        workload.normalise_layers(layer, lambda: layer(data))
        output = layer(data)
    assert output.mean((0, 2, 3)).abs().max() < 1e-4
    assert output.std().item() == pytest.approx(1, abs=1e-4)
    assert not layer._forward_hooks


def test_a_built_detector_finds_about_the_wanted_number():
    model = workload.build("fasterrcnn_mobilenet_v3_large_320_fpn", detections=12)
    with torch.no_grad():
        (found,) = model([workload.photo()])
    assert 10 <= len(found["scores"]) <= 15
    assert len(found["scores"].unique()) == len(found["scores"])
    norms = {type(layer) for layer in model.modules() if hasattr(layer, "running_var")}
    assert norms == {FrozenBatchNorm2d}
