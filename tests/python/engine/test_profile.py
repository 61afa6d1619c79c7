import json

import pytest
import torch
from torch import nn

import boxwright


@pytest.fixture(scope="module")
def profile():
    model = nn.Sequential(
        nn.Conv2d(64, 64, 3, padding=1), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 16)
    )
    with torch.no_grad():
        return boxwright.profile(boxwright.compile(model, strict=True), torch.rand(2, 64, 48, 48))


def test_each_kernel_has_its_module_and_its_work(profile):
    _, conv, pool, linear = profile.kernels
    assert [(k.name, k.module) for k in (conv, pool, linear)] == [
        ("conv", "0"),
        ("adaptive_avg_pool", "2"),
        ("linear", "4"),
    ]
    assert (conv.flops, pool.flops, linear.flops) == (2 * 2 * 48 * 48 * 64 * 64 * 9, 0, 2 * 2 * 64 * 16)
    assert conv.detail.startswith("winograd")
    assert 0 < conv.executed_flops <= conv.flops / 4
    assert conv.start + conv.seconds <= pool.start


def test_the_table(profile):
    assert "of peak" in str(profile)
    assert "linear 2x64x16 at 4" in profile.table()
    assert len(profile.table().splitlines()) - len(profile.table(1).splitlines()) == 3


def test_the_trace(profile, tmp_path):
    profile.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [(event["name"], event["ph"]) for event in events] == [(kernel.name, "X") for kernel in profile.kernels]
    conv = profile.kernels[1]
    assert events[1]["args"]["share of peak"] == pytest.approx(conv.executed_flops / conv.seconds / profile.peak_flops)


@pytest.mark.filterwarnings("ignore::boxwright.FallbackWarning")
def test_what_is_not_compiled_has_no_profile():
    with pytest.raises(TypeError, match="expected a result of boxwright.compile"):
        boxwright.profile(nn.ReLU(), torch.ones(1))
    with pytest.raises(boxwright.UnsupportedError, match="runs in PyTorch"):
        boxwright.profile(boxwright.compile(torch.fft.fft), torch.ones(4))
