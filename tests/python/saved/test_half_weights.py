"""`export(..., weights="float16")`."""

import copy
import sys

import numpy as np
import pytest
import torch
from torch import nn

import boxwright
from boxwright._cli.main import main
from saving import split


def dtypes_in(path):
    return {name: entry["dtype"] for name, entry in split(path)[0].items() if name != "__metadata__"}


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(16, 64, 3), nn.BatchNorm2d(64)
        self.up, self.head = nn.ConvTranspose2d(64, 64, 2, 2), nn.Linear(64, 4)
        self.register_buffer("anchors", torch.arange(256.0).view(1, 8, 8, 4) * 7.01)

    def forward(self, x):
        return self.head(self.up(self.norm(self.conv(x)).relu()).permute(0, 2, 3, 1)) + self.anchors


def test_only_the_weights_of_layers_are_rounded(path):
    model, x = Decoder().eval(), torch.randn(2, 16, 6, 6)
    boxwright.export(model, (x,), path)
    whole = path.stat().st_size
    boxwright.export(model, (x,), path, weights="float16")
    assert path.stat().st_size < 0.6 * whole
    halves = {name for name, dtype in dtypes_in(path).items() if dtype == "F16"}
    assert halves == {"conv.weight", "up.weight", "head.weight"}
    assert split(path)[0]["__metadata__"]["format_version"] == "2"

    rounded = copy.deepcopy(model).requires_grad_(False)
    for name in halves:
        rounded.get_parameter(name).copy_(rounded.get_parameter(name).half())
    found = boxwright.load(path)(x)
    torch.testing.assert_close(found, rounded(x), rtol=1e-6, atol=1e-5)
    assert not torch.equal(rounded(x), model(x))


@pytest.mark.parametrize("transposed", [False, True])
def test_channels_beyond_the_range_of_float16_keep_their_digits(transposed, path):
    layer = (nn.ConvTranspose2d if transposed else nn.Conv2d)(8, 8, 3, bias=False).eval().requires_grad_(False)
    sizes = torch.tensor([1e-30, 1e-9, 1e-5, 1, 0, 1e7, 1e30, 1]).view(8, 1, 1)
    layer.weight.mul_(sizes if transposed else sizes[:, None])
    x = torch.randn(1, 8, 5, 5)
    boxwright.export(layer, (x,), path, weights="float16")
    assert dtypes_in(path) == {"weight": "F16", "weight.scales": "F32"}
    assert ((boxwright.load(path)(x) - layer(x)).abs() <= 2e-3 * sizes).all()


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("gain", [1, 1e12])
def test_faint_weights_of_large_inputs_keep_their_digits(transposed, gain, path):
    layer = (nn.ConvTranspose2d if transposed else nn.Conv2d)(8, 8, 3, bias=False).eval().requires_grad_(False)
    units = torch.tensor([1, 1e9, 1, 1e5, 1, 1, 1e20, 1]).view(8, 1, 1)
    layer.weight.mul_(gain / (units[:, None] if transposed else units))
    x = torch.randn(1, 8, 5, 5) * units
    boxwright.export(layer, (x,), path, weights="float16")
    assert dtypes_in(path)["weight"] == "F16"
    assert (boxwright.load(path)(x) - layer(x)).abs().max() <= 2e-3 * gain


def test_a_weight_with_another_use_stays_whole(path):
    weight = torch.randn(16, 16)

    def model(x):
        return (x @ weight.T if x.sum() > 0 else x) + weight[0]

    boxwright.export(model, (torch.ones(2, 16),), path, weights="float16")
    assert set(dtypes_in(path).values()) == {"F32"}


def test_any_other_type_is_refused(path):
    with pytest.raises(ValueError, match=r"weights: expected \"float16\" or None, got 'int8'.*quantize"):
        boxwright.export(nn.Linear(2, 2).eval(), (torch.ones(2),), path, weights="int8")
    assert not path.exists()


@pytest.mark.parametrize(
    ("checkpoint", "flags", "dtype"),
    [
        ("ones.pth", ["--weights", "ones.pth", "--weights", "float16"], "F16"),
        ("ones.pth", ["--weights", "float16", "--checkpoint", "ones.pth"], "F16"),
        ("ones.pth", ["--weights", "ones.pth"], "F32"),
        ("float16", ["--weights", "float16"], "F32"),
    ],
)
def test_the_flag_still_names_a_checkpoint_too(checkpoint, flags, dtype, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.delitem(sys.modules, "wide", raising=False)
    source = "import torch\ndef build():\n    return torch.nn.Linear(16, 16, bias=False), (torch.ones(16),)\n"
    (tmp_path / "wide.py").write_text(source)
    torch.save({"weight": torch.ones(16, 16)}, checkpoint)
    assert main(["export", "wide.py:build", *flags, "-o", "model.bxw"]) == 0
    assert dtypes_in("model.bxw") == {"weight": dtype}
    assert boxwright.load("model.bxw")(np.ones(16, np.float32)).tolist() == [16] * 16
