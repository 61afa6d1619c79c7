"""`boxwright.bench` and its command. Times are only checked for being there."""

import json
import os

import pytest
import torch
from torch import nn

import boxwright
from boxwright._cli.main import main
from boxwright._tools.bench import contenders
from boxwright._tools.bench.result_check import TrainingResult, compare_results


def network():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Tanh()).eval(), (torch.rand(1, 3, 9, 9),)


def test_every_exported_peer_is_timed_and_checked():
    model, args = network()
    result = boxwright.bench(model, args, peers=["onnxruntime", "openvino"], rounds=2, threads=1)
    assert list(result.contenders) == ["eager", "boxwright", "onnxruntime", "openvino"]
    assert all(each.agrees and len(each.rounds) == 2 for each in result.contenders.values()), str(result)
    assert result.ok
    assert result.speedup == result.contenders["eager"].seconds / result.contenders["boxwright"].seconds
    assert "OpenVINO" in str(result)


@pytest.mark.full
@pytest.mark.parametrize("training", [False, True])
def test_inductor(training):
    model, args = network()
    assert boxwright.bench(model.train(training), args, peers=["inductor"], rounds=1).contenders["inductor"].agrees


def test_training_by_the_command_with_a_speed_that_is_not_reached(capsys):
    options = ["--train", "--peers", "openvino", "--rounds", "1", "--min-speedup", "1e6", "--json"]
    assert main(["bench", f"{__file__}:network", *options]) == 1
    found = json.loads(capsys.readouterr().out)
    assert (found["ok"], found["trains"], found["left_out"]) == (False, True, {"openvino": "it does not train"})
    assert found["contenders"]["boxwright"]["agrees"]


def test_a_difference_fails_a_fallback_is_told_and_a_peers_failure_is_survived():
    def model(x):
        return torch.fft.fft(x).abs() + os.getpid() % 1000

    result = boxwright.bench(model, (torch.rand(4),), peers=["onnxruntime"], rounds=1)
    assert not result.ok
    assert "relative error" in result.contenders["boxwright"].difference
    assert "runs in PyTorch: aten._fft_r2c" in str(result)
    assert result.contenders["onnxruntime"].failure


def test_a_model_that_fails_in_eager():
    with pytest.raises(boxwright.InputError, match="fails in eager.*channels"):
        boxwright.bench(network()[0], (torch.rand(1, 5, 9, 9),), peers=[])


def test_a_peer_that_is_not_installed_is_left_out(monkeypatch):
    monkeypatch.setattr(contenders, "is_installed", lambda module: module != "openvino")
    assert contenders.reason_to_leave_out("openvino", trains=False) == "openvino is not installed"
    assert contenders.reason_to_leave_out("onnxruntime", trains=False) is None


def test_detections_are_compared_as_sets_and_gradients_count():
    table = {"boxes": torch.tensor([[0.0, 0, 9, 9], [20, 20, 30, 30]]), "scores": torch.tensor([0.5, 0.5])}
    assert compare_results([table], [{key: column.flip(0) for key, column in table.items()}]).holds()
    assert not compare_results([table], [table | {"boxes": table["boxes"] + 1}]).holds()
    loss = {"loss": torch.ones(())}
    assert (
        "gradients"
        in compare_results(TrainingResult(loss, [torch.ones(3)]), TrainingResult(loss, [torch.zeros(3)])).difference
    )


@pytest.mark.parametrize(
    "options", [{"peers": "openvino"}, {"peers": ["tvm"]}, {"rounds": 0}, {"threads": 0}, {"timeout": -1}]
)
def test_bad_options(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        boxwright.bench(*network(), **options)
