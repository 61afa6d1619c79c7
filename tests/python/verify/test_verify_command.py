"""`boxwright verify`, and the options that it shares with the other tools."""

import json
import sys

import pytest
from PIL import Image

import faults
from boxwright._cli.main import main

MODULE = """
import copy, torch
from saving import tiny_mask_rcnn

def detector():
    return copy.deepcopy(tiny_mask_rcnn())

def network():
    return torch.nn.Conv2d(3, 4, 3), (torch.ones(1, 3, 8, 8),)

def with_fft():
    layer = torch.nn.Conv2d(3, 4, 3).eval()
    return lambda x: torch.fft.fft(layer(x)).abs(), (torch.rand(1, 3, 8, 8),)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "nets.py").write_text(MODULE)
    Image.effect_mandelbrot((90, 60), (-2, -1, 1, 1), 20).save("photo.png")


def test_photos_json_and_a_picture(capsys):
    assert (
        main(["verify", "nets.py:detector", "--image", "photo.png", "--size", "50x400", "--json", "--draw", "a.png"])
        == 0
    )
    data = json.loads(capsys.readouterr().out)
    assert (data["ok"], [table["name"] for table in data["detections"]]) == (True, ["output[0]", "output[1]"])
    width, height = Image.open("a.png").size
    assert width == 800
    assert height > 110


def test_a_fault_is_status_1(capsys):
    with faults.wrong_kernel("conv", "@ backbone.0"):
        assert main(["verify", "nets.py:detector", "--size", "60x90", "--draw", "a.png"]) == 1
    assert "The first module that diverges: backbone.0" in capsys.readouterr().out


def test_training_with_made_up_targets(capsys):
    assert main(["verify", "nets.py:detector", "--train", "--size", "60x90"]) == 0
    assert "output.loss_mask" in capsys.readouterr().out


def test_a_saved_model_and_one_of_other_weights(capsys):
    assert main(["export", "nets.py:detector", "-o", "detector.bxw"]) == 0
    assert main(["verify", "nets.py:detector", "--saved", "detector.bxw", "--image", "photo.png"]) == 0
    assert main(["export", "nets.py:network", "-o", "network.bxw"]) == 0
    assert main(["verify", "nets.py:network", "--saved", "network.bxw", "--shape", "2x3x9x9"]) == 1
    assert "The file holds another weight" in capsys.readouterr().out


@pytest.mark.filterwarnings("ignore::boxwright.FallbackWarning")
def test_a_fallback_fails_only_if_strict(capsys):
    assert main(["verify", "nets.py:with_fft"]) == 0
    assert "Ran in PyTorch" in capsys.readouterr().out
    assert main(["verify", "nets.py:with_fft", "--strict"]) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--image", "absent.png"], "absent.png: cannot read the image"),
        (["--weights", "absent.pth"], "No such file"),
        (["--shape", "1x5x8x8"], "raises in eager"),
        (["--shape", "1x3x8x8", "--size", "8x8"], "--shape cannot go with another input"),
        (["--size", "8x8", "--size", "9x9"], "must be of one size"),
        (["--saved", "photo.png"], "photo.png"),
        (["--saved", "absent.bxw", "--train"], "cannot go with --train"),
        (["--draw", "both.text"], "expected the name of a picture"),
        (["--draw", "photo.png", "--image", "photo.png"], "would replace the photo"),
        (["--draw", "both.png"], "no detections to draw"),
    ],
)
def test_a_mistake_is_status_2(arguments, message, capsys):
    assert main(["verify", "nets.py:network", *arguments]) == 2
    assert message in capsys.readouterr().err
