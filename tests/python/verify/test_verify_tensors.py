"""`boxwright.verify` on models with dense results."""

import copy
import json
import warnings

import pytest
import torch
from torch import nn
from torchvision.models.resnet import BasicBlock

import boxwright
import faults
from support import small_network, through_dynamo

IMAGES = torch.randn(2, 3, 12, 12, generator=torch.Generator().manual_seed(0))


def residual_network():
    model = nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.Sequential(BasicBlock(16, 16), BasicBlock(16, 16)))
    for norm in (each for each in model.modules() if isinstance(each, nn.BatchNorm2d)):
        norm.running_mean.normal_(std=0.1)
    return model.eval()


def scaled_by(factor):
    def act(result):
        result *= factor

    return act


def entries(result, kind="tensors"):
    return {each["name"]: each for each in result.as_dict()[kind]}


@pytest.mark.parametrize("wrap", [lambda model: model, boxwright.compile, through_dynamo])
def test_a_healthy_model_passes_and_a_faulty_one_names_its_module(wrap):
    result = boxwright.verify(wrap(residual_network()), (IMAGES,))
    assert (result.ok, result.module, result.fallbacks) == (True, None, [])
    output = entries(result)["output"]
    assert 0 < output["eager_error"] < 1e-6
    assert 0 < output["error"] < 1e-4

    torch.compiler.reset()
    with faults.wrong_kernel("conv", r"@ 2\.1\.conv1"):
        result = boxwright.verify(wrap(residual_network()), (IMAGES,))
    assert (result.ok, result.module) == (False, "2.1.conv1")
    assert "The first module that diverges: 2.1.conv1" in str(result)


def test_of_two_faults_the_first_is_named():
    with faults.wrong_kernel("conv", r"conv2"):
        assert boxwright.verify(residual_network(), (IMAGES,)).module == "2.0.conv2"


@pytest.mark.parametrize(
    "act",
    [scaled_by(1.0005), lambda result: result.flat.__setitem__(5, 9), lambda result: result.flat.__setitem__(5, "nan")],
    ids=["slightly everywhere", "one element", "one NaN"],
)
def test_a_small_fault_is_found(act):
    with faults.wrong_kernel("conv", act=act):
        assert not boxwright.verify(nn.Conv2d(3, 64, 3).eval(), (IMAGES,)).ok


def test_a_bad_rewrite_that_no_module_shows_alone():
    with faults.bad_rewrite("fuse_epilogues", r"clamp=\[0.0", "clamp=[0.5"):
        result = boxwright.verify(small_network(), (IMAGES,))
    assert (result.ok, result.module) == (False, "2")
    assert "It passes alone" in str(result)


class WithOwnProduct(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Conv2d(3, 4, 1), nn.Conv2d(4, 4, 1)

    def forward(self, x):
        return self.last(nn.functional.max_pool2d(self.first(x), 2))


def test_a_fault_between_modules_is_their_callers():
    with faults.wrong_kernel("max_pool"):
        result = boxwright.verify(nn.Sequential(nn.ReLU(), WithOwnProduct()).eval(), (IMAGES,))
    assert result.module == "1"
    assert "in its own code" in str(result)


def test_a_compiled_part_is_not_compared_with_itself():
    model = nn.Sequential(boxwright.compile(nn.Conv2d(3, 8, 1))).eval()
    with faults.wrong_kernel("conv"):
        assert not boxwright.verify(model, (IMAGES,)).ok


def test_an_exception_is_a_finding():
    with faults.wrong_kernel("conv", r"@ 2\.0\.conv2", faults.throw):
        result = boxwright.verify(residual_network(), (IMAGES,))
    assert (result.ok, result.module) == (False, "2.0.conv2")
    assert "a planted fault" in result.as_dict()["error"]


@pytest.mark.parametrize(("dtype", "allowed"), [(torch.float32, 2), (torch.bfloat16, 3)])
def test_a_result_that_is_not_close_is_held_to_a_multiple_of_eagers_error(dtype, allowed):
    """Eager loses most of x's digits. The kernel's result is made to have so many times that error."""
    x = torch.rand(1, 4, 9, 9).to(dtype)
    offset = 0.1 / torch.finfo(dtype).eps
    exact = nn.functional.max_pool2d(x.double(), 1)

    def function(x):
        return nn.functional.max_pool2d(x + offset - offset, 1)

    def with_error(times):
        values = (exact - times * (function(x) - exact)).permute(0, 2, 3, 1).numpy()
        with faults.wrong_kernel("max_pool", act=lambda result: result.__setitem__(..., values)):
            return boxwright.verify(function, (x,))

    result = with_error(allowed - 0.3)
    assert result.ok
    assert entries(result)["output"]["verdict"] == f"within {allowed}x eager's error"
    assert not with_error(allowed + 0.3).ok


def test_float64_reaches_casts_constants_and_random_numbers():
    weight = torch.randn(5, 5)

    def function(x, *, scale):
        noise = torch.rand(5) + torch.randn_like(x) + torch.empty(5).uniform_()
        return {"sum": (x.float() @ weight + noise * scale).to(torch.float32), "count": len(x), "name": "x"}

    result = boxwright.verify(function, (torch.randn(30, 5),), kwargs={"scale": 0.3})
    assert result.ok
    assert 1e-9 < entries(result)["output.sum"]["eager_error"] < 1e-6
    assert entries(result).keys() == {"output.sum", "output.count", "output.name"}


def test_what_a_call_writes_is_compared_and_undone():
    def function(x):
        x.copy_(nn.functional.max_pool2d(x, 3, 1, 1))

    images = IMAGES.clone()
    assert boxwright.verify(function, (images,)).ok
    with faults.wrong_kernel("max_pool"):
        assert not entries(boxwright.verify(function, (images,)))["args[0]"]["ok"]
    assert torch.equal(images, IMAGES)


def test_results_that_are_not_finite_agree():
    result = boxwright.verify(lambda x: (x.log(), 1 / x.relu(), x[:0]), (IMAGES,))
    assert result.ok
    json.dumps(result.as_dict(), allow_nan=False)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_in_the_callers_modes(mode):
    model = residual_network()
    with mode():
        result = boxwright.verify(model, (IMAGES.clone(),))
    assert result.ok
    assert entries(result)["output"]["eager_error"] > 0


class Spectrum(nn.Module):
    def forward(self, x):
        return torch.fft.fft(x).abs()


@pytest.mark.parametrize("wrap", [boxwright.compile, lambda model: torch.compile(model, backend="boxwright")])
def test_a_fallback_is_reported_every_time(wrap):
    torch.compiler.reset()
    fast = wrap(nn.Sequential(nn.Conv2d(3, 4, 1), Spectrum()).eval())
    with pytest.warns(boxwright.FallbackWarning):
        fast(IMAGES)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", boxwright.FallbackWarning)
        result = boxwright.verify(fast, (IMAGES,))
    assert result.ok
    assert "fft" in result.fallbacks[0]
    assert "Part of it ran in PyTorch" in str(result)


def test_a_model_of_which_nothing_is_compiled_fails():
    with pytest.warns(boxwright.FallbackWarning):
        result = boxwright.verify(Spectrum().eval(), (IMAGES,))
    assert not result.ok
    assert "nothing was verified" in str(result)
    assert not boxwright.verify(torch.compile(small_network(), backend="eager"), (IMAGES,)).ok
    assert not boxwright.verify(boxwright.compile(Spectrum(), strict=True), (IMAGES,)).ok


def test_a_saved_model(tmp_path):
    model, path = residual_network(), tmp_path / "model.bxw"
    boxwright.export(model, (IMAGES,), path)
    assert boxwright.verify(model, (IMAGES[:1],), saved=path).ok
    with faults.wrong_kernel("conv", r"@ 2\.1\.conv1"):
        assert boxwright.verify(model, (IMAGES,), saved=path).module == "2.1.conv1"

    retrained = copy.deepcopy(model)
    retrained[2][0].bn2.running_mean += 0.1
    assert boxwright.verify(retrained, (IMAGES,), saved=boxwright.load(path)).module == "2.0.bn2"
    model[2][0].bn2.eps = 0.5
    assert "other code or settings" in str(boxwright.verify(model, (IMAGES,), saved=path))


def test_mistakes():
    with pytest.raises(TypeError, match="expected a tuple of arguments"):
        boxwright.verify(small_network(), IMAGES)
    with pytest.raises(TypeError, match="saved=file"):
        boxwright.verify("model.bxw", (IMAGES,))
    with pytest.raises(boxwright.InputError, match="raises in eager.*channels"):
        boxwright.verify(small_network(), (IMAGES[:, :2],))
