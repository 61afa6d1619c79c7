"""`boxwright export`."""

import argparse
import subprocess
import sys

import pytest
import safetensors.torch
import torch
import torchvision

import boxwright
from agreement import assert_detected
from boxwright._cli.main import main
from saving import as_tensors, split
from support import assert_same, small_detector
from tools.workload import build, photo

NAME = "fasterrcnn_mobilenet_v3_large_320_fpn"
MODULE = """
import torch

def network(width=2):
    return torch.nn.Linear(3, width), (torch.ones(3),)

def nothing():
    return None
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.delitem(sys.modules, "my_models", raising=False)
    (tmp_path / "my_models.py").write_text(MODULE)
    return tmp_path


def test_a_torchvision_detector_with_its_own_classes(folder):
    model = build(NAME, num_classes=4, min_size=160, max_size=200)
    state = {f"module.{name}": tensor for name, tensor in model.state_dict().items()}
    torch.save({"model": state, "epoch": 3, "args": argparse.Namespace(lr=0.1)}, "trained.pth")
    (folder / "names.txt").write_bytes("\ufeffbackground\r\ncafé \r\n\r\ntraffic light\r\n\r\n".encode())
    flags = ["--weights", "trained.pth", "--class-names", "names.txt", "--set", "min_size=160", "--set", "max_size=200"]
    assert main(["export", NAME, *flags, "-o", "model.bxw"]) == 0
    loaded = boxwright.load("model.bxw")
    assert loaded.class_names == ["background", "café", "", "traffic light"]
    (result,) = assert_detected(model, [photo()], [as_tensors(loaded([photo().numpy()])[0])])
    assert result.matched > 0


def test_a_published_checkpoint_is_built_as_torchvision_would(folder):
    """Its norms have an epsilon of zero, which is in no state dict."""
    weights = torchvision.models.detection.RetinaNet_ResNet50_FPN_Weights.COCO_V1
    name = weights.url.rpartition("/")[2]
    torch.save(small_detector("retinanet_resnet50_fpn").state_dict(), name)
    assert main(["export", "retinanet_resnet50_fpn", "--weights", name, "--set", "min_size=64", "-o", "model.bxw"]) == 0
    metadata = split("model.bxw")[0]["__metadata__"]
    assert "1e-05" not in metadata["graph"]
    assert "toothbrush" in metadata["class_names"]
    assert "get_state_dict" not in vars(weights)


@pytest.mark.parametrize("source", ["my_models", "my_models.py"])
def test_a_function_with_a_safetensors_checkpoint(source, folder):
    layer, x = torch.nn.Linear(3, 5).requires_grad_(False), torch.rand(3)
    safetensors.torch.save_file(layer.state_dict(), "layer.safetensors")
    arguments = ["export", f"{source}:network", "--set", "width=5", "--weights", "layer.safetensors", "-o", "model.bxw"]
    subprocess.run([sys.executable, "-m", "boxwright", *arguments], check=True)
    assert_same(boxwright.load("model.bxw")(x), layer(x))


class RunsCode:
    def __reduce__(self):
        return open, ("ran", "w")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["maskrcnn"], "one of fasterrcnn_mobilenet"),
        ([NAME], "needs --weights: a checkpoint, or one of COCO_V1, DEFAULT"),
        ([NAME, "--weights", "absent.pth"], "No such file or directory: 'absent.pth'"),
        ([NAME, "--weights", "linear.pth"], "of the model's tensors are missing"),
        ([NAME, "--weights", "code.pth"], "not a checkpoint of plain tensors"),
        ([NAME, "--weights", "model.bxw"], "would replace the checkpoint"),
        ([NAME, "--weights", "linear.pth", "--set", "minsize=3"], "has no argument 'minsize'"),
        (["my_models:network", "--weights", "linear.pth"], "size mismatch for weight"),
        (["my_models:network", "--set", "depth=1"], "unexpected keyword argument 'depth'"),
        (["my_models:network", "--set", "width"], "expected KEY=VALUE"),
        (["my_models:network", "--class-names", "linear.pth"], "expected UTF-8 text"),
        (["my_models:nothing"], "expected a model"),
        (["my_models:absent"], "has no function 'absent'"),
        (["absent:network"], "No module named 'absent'"),
    ],
)
def test_a_mistake_gets_one_line_and_no_file(arguments, message, folder, capsys):
    torch.save(torch.nn.Linear(3, 4).state_dict(), "linear.pth")
    torch.save(RunsCode(), "code.pth")
    assert main(["export", *arguments, "-o", "model.bxw"]) != 0
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (folder / "model.bxw").exists()
    assert not (folder / "ran").exists()
