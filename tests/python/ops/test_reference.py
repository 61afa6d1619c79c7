"""minify's reference gives each graph the meaning that eager gives its source, and accuses no sound stage."""

from unittest import mock

import pytest
import torch
import torch.nn.functional as F
import torchvision.ops
from aten_cases import CASES
from torch import nn

from boxwright import _native
from boxwright._detectors.opencv import resized_as_by_opencv
from boxwright._tools.graphs.bound_graph import LEAVES
from boxwright._tools.graphs.recording import Example, Recorder
from boxwright._tools.minify import compiler_stages
from boxwright._tools.minify.compiler_stages import PIPELINE, failure_of, suspects
from boxwright._tools.reference.evaluation import MEANINGS, has_meaning, results_of
from boxwright._tools.reference.judging import first_mismatch
from support import random_boxes

ROIS = torch.tensor([[0, 1.0, 2, 9, 8], [1, -3, 0.5, 5, 30], [1, 4, 4, 4.2, 4.1]])


def pooling(op, **settings):
    return lambda x: op(x, ROIS, 2, **settings)


def attention(**settings):
    return lambda x: F.scaled_dot_product_attention(x, x[:, :2] * 2, x[:, 2:4] + 1, enable_gqa=True, **settings)


def sparse_tower():
    tower = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 4, 3, padding=1))
    return lambda x: tower(x).permute(0, 2, 3, 1).reshape(-1, 4)[torch.tensor([3, 50])]


def weighted_samples(x):
    samples = F.grid_sample(x, x[:, :2].permute(0, 2, 3, 1), align_corners=False)
    return (samples * x[:, :1]).sum(3)


def on_bytes(layer):
    return lambda x: layer((x[:, :3].abs() * 32).byte() / 255) * x.mean()


ON_MAPS = {
    "roi_align": lambda: pooling(torchvision.ops.roi_align, spatial_scale=0.5, aligned=True),
    "ps_roi_align": lambda: pooling(torchvision.ops.ps_roi_align, sampling_ratio=2),
    "roi_pool": lambda: pooling(torchvision.ops.roi_pool),
    "ps_roi_pool": lambda: pooling(torchvision.ops.ps_roi_pool),
    "causal attention": lambda: attention(is_causal=True),
    "masked attention": lambda: attention(attn_mask=torch.rand(9, 9) > 0.5),
    "cumprod": lambda: lambda x: x.tanh().cumprod(2),
    "resized bytes": lambda: lambda x: resized_as_by_opencv((x[0].abs() * 32).byte(), (7, 13)) * x.mean(),
    "a photo's bytes": lambda: on_bytes(nn.Conv2d(3, 4, 3, 2, 1)),
    "grid_sample": lambda: lambda x: F.grid_sample(x, x[:, :2].permute(0, 2, 3, 1), align_corners=False),
    "weighted samples": lambda: weighted_samples,
    "layers": lambda: nn.Sequential(
        *(nn.Conv2d(8, 8, 3, 2, 1, groups=2), nn.ReLU6(), nn.ConvTranspose2d(8, 6, 3, 2, 1, 1), nn.ReLU()),
        *(nn.Conv2d(6, 6, 1), nn.SiLU(), nn.GroupNorm(2, 6), nn.ReLU(), nn.Conv2d(6, 4, 3), nn.Hardswish()),
        *(nn.MaxPool2d(3, 2, 1, ceil_mode=True), nn.BatchNorm2d(4), nn.Dropout(0.0), nn.Flatten(), nn.LazyLinear(5)),
    ),
    "sparse tower": sparse_tower,
    "bfloat16": lambda: torch.autocast("cpu", torch.bfloat16)(nn.Sequential(nn.Conv2d(8, 32, 3), nn.GELU()).forward),
}


def cases_of(function, *args):
    cases = []
    Recorder(function, lambda case, is_probe: is_probe or cases.append(case), 1).call(Example(args, {}))
    return [case for case in cases if has_meaning(case)]


def assert_sound(case, every_stage):
    """`failure_of` also finds nothing in a case that the compiler declines, so the comparisons are counted."""

    def compare(*arguments):
        compared.append(mismatch := first_mismatch(*arguments))
        return mismatch

    compared = []
    with mock.patch.object(compiler_stages, "first_mismatch", compare):
        assert failure_of(PIPELINE, case, 1) is None
        assert len(compared) == 1
        for stage, given, _ in suspects(case) if every_stage else ():
            assert failure_of(stage, given, 1) is None, stage
    assert len(compared) > 1 or not every_stage


def test_every_op_has_a_meaning():
    by_the_evaluator = {*LEAVES, "item", "draw", "guard", "require", "if", "map"} - {"scalar"}
    by_formula = {"blend_bytes", "cumprod", "sum_samples"}  # Each has a case below.
    # These come only from a quantised file, and no PyTorch model has them.
    of_int8 = {"round_to_grid", "quantize", "dequantize", "int8_conv", "int8_linear", "observe"}
    assert set(_native.op_names()) == {*MEANINGS, *by_the_evaluator, *by_formula, *of_int8}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    "gradients", [False, pytest.param(True, marks=pytest.mark.full)], ids=["forward", "with backward"]
)
@pytest.mark.parametrize("name", CASES)
def test_the_importers_graphs(name, gradients):
    function, shapes = CASES[name]
    cases = cases_of(function, torch.randn(shapes[0], requires_grad=gradients))
    assert cases
    for case in cases:
        assert_sound(case, every_stage=gradients)


@pytest.mark.parametrize("gradients", [False, True])
@pytest.mark.parametrize("name", ON_MAPS)
def test_kernels_and_their_fused_forms(name, gradients):
    function, x = ON_MAPS[name](), torch.randn(2, 8, 9, 11, requires_grad=gradients)
    expected = function(x)
    with torch.set_grad_enabled(gradients):
        (case,) = cases_of(function, x)
    tolerance = 3e-2 if name == "bfloat16" else 1e-4
    torch.testing.assert_close(results_of(case).outputs[0], expected, atol=tolerance, rtol=tolerance)
    assert bool(case.seeded) == gradients
    assert_sound(case, every_stage=True)


def test_nms_with_ties():
    def best(boxes, scores, classes):
        return torchvision.ops.batched_nms(boxes, scores, classes, 0.3)[:20]

    args = random_boxes(200), torch.randint(5, (200,)).float(), torch.randint(3, (200,))
    (case,) = cases_of(best, *args)
    assert_sound(case, every_stage=True)
    assert len(results_of(case).outputs[0]) == 20
