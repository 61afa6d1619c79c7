"""The accuracy contract of float16 and bfloat16, as the model's dtype and under autocast."""

import contextlib
import copy
import dataclasses
import functools

import pytest
import torch
import torchvision
from torch import nn
from torch.utils._pytree import tree_leaves

import boxwright
from boxwright._agreement.matching import Recall, recall
from half_kernels import HALVES, WithHalfKernels
from support import assert_same, compilations, compiled_detector, narrow_detector, steps_of, through_dynamo
from tools.workload import PHOTOS, build, normalise_layers, photo

DETECTORS = MASK_RCNN, FCOS, RETINANET = "maskrcnn_resnet50_fpn", "fcos_resnet50_fpn", "retinanet_resnet50_fpn"
PRECISIONS = pytest.mark.parametrize(
    ("dtype", "autocast"),
    [(dtype, autocast) for dtype in HALVES for autocast in (False, True)],
    ids=["float16", "float16-autocast", "bfloat16", "bfloat16-autocast"],
)


class Precision:
    """A model in eager and compiled, both at one precision and on float32 images."""

    def __init__(self, model, dtype, autocast):
        self.dtype, self.input_dtype = dtype, torch.float32 if autocast else dtype
        # Each has a copy, since an eager call rounds the anchors that a detector keeps.
        self.model = copy.deepcopy(model).to(self.input_dtype)
        self.fast = boxwright.compile(copy.deepcopy(self.model), strict=True)
        self.context = functools.partial(torch.autocast, "cpu", dtype) if autocast else contextlib.nullcontext

    def eager(self, images):
        with torch.no_grad(), self.context(), WithHalfKernels(self.dtype):
            return self.model(images.to(self.input_dtype))

    def compiled(self, images):
        with torch.no_grad(), self.context():
            return self.fast(images.to(self.input_dtype))


class BeforeTopK(nn.Module):
    """The scores and box offsets of every anchor."""

    def __init__(self, detector):
        super().__init__()
        self.transform, self.backbone = detector.transform, detector.backbone
        self.head = detector.rpn.head if hasattr(detector, "rpn") else detector.head

    def forward(self, images):
        return self.head(list(self.backbone(self.transform(images)[0].tensors).values()))


def assert_within_three_times_eagers_error(model, images, exact, dtype, autocast):
    precision = Precision(model, dtype, autocast)
    ratios = []
    results = map(tree_leaves, (precision.compiled(images), precision.eager(images), exact))
    for ours, theirs, right in zip(*results, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        ratios += [(ours - right).flatten().norm(p) / (theirs - right).flatten().norm(p) for p in (2, torch.inf)]
    print(f"error over eager's: {min(ratios):.2f} to {max(ratios):.2f}")
    assert all(ratio <= 3 for ratio in ratios)
    return precision


def in_float64(model, images):
    with torch.no_grad():
        return copy.deepcopy(model).double()(images.double())


def assert_misses_few_more_than_eager(model, expected, dtype, autocast):
    precision, recalls = Precision(model, dtype, autocast), []
    for name, reference in expected.items():
        (found,), (eager,) = precision.compiled(photo(name)[None]), precision.eager(photo(name)[None])
        assert {key: value.dtype for key, value in found.items()} == {key: value.dtype for key, value in eager.items()}
        recalls.append(dataclasses.astuple(recall(reference, eager, found)))
    total = Recall(*map(sum, zip(*recalls, strict=True)))
    print(total)
    assert total.expected > 5
    assert total.holds()
    assert total.missed < 0.8 * total.expected  # Eager can miss so many that the contract would allow anything.
    assert compilations(precision.fast) == 1
    return precision


def kernels_of(profile):
    return sorted((kernel.name, "sparse" in kernel.detail) for kernel in profile.kernels if kernel.name != "loop")


def with_large_boxes(model):
    """FCOS's fitted boxes are a pixel or two wide, which bfloat16 coordinates cannot even hold."""
    if isinstance(model, torchvision.models.detection.FCOS):
        model = copy.deepcopy(model)
        model.head.regression_head.bbox_reg.bias.data += 6
    return model


def detections_of(model, photos):
    with torch.no_grad():
        return {name: model([photo(name)])[0] for name in photos}


@functools.cache
def small_references(name):
    model, images = with_large_boxes(narrow_detector(name)), photo(size=(64, 107))[None]
    trunk = BeforeTopK(model)
    trunk.transform = copy.copy(model.transform)
    trunk.transform.min_size = (64,)
    return model, trunk, images, in_float64(trunk, images), detections_of(model, PHOTOS[:1])


@functools.cache
def full_references(name):
    model, images = with_large_boxes(build(name)), photo()[None]
    return model, images, in_float64(BeforeTopK(model), images), detections_of(model, PHOTOS)


@pytest.mark.parametrize("dtype", HALVES)
def test_the_stand_in_kernels_give_eagers_results(dtype):
    model, x = nn.Sequential(nn.Conv2d(8, 8, 3), nn.Linear(4, 5)).to(dtype), torch.randn(2, 8, 6, 6).to(dtype)
    with WithHalfKernels(dtype):
        found = model(x)
    torch.testing.assert_close(found, model(x), rtol=torch.finfo(dtype).eps, atol=torch.finfo(dtype).eps)


@PRECISIONS
def test_resnet(dtype, autocast):
    model, images = torchvision.models.resnet18().eval(), torch.stack([photo(name, (64, 80)) for name in PHOTOS])
    at_float32 = boxwright.compile(model, strict=True)
    with torch.no_grad():
        normalise_layers(model, lambda: model(images))
        at_float32(images)
    precision = assert_within_three_times_eagers_error(model, images, in_float64(model, images), dtype, autocast)
    assert steps_of(precision.fast) == [*steps_of(at_float32), "loop"]  # That one casts the logits.


@pytest.mark.parametrize(
    ("name", "dtype", "autocast"),
    [(MASK_RCNN, torch.bfloat16, True), (MASK_RCNN, torch.float16, False), (FCOS, torch.bfloat16, False)],
    ids=["maskrcnn-bfloat16-autocast", "maskrcnn-float16", "fcos-bfloat16"],
)
def test_detector(name, dtype, autocast):
    model, trunk, images, exact, expected = small_references(name)
    assert_within_three_times_eagers_error(trunk, images, exact, dtype, autocast)
    precision = assert_misses_few_more_than_eager(model, expected, dtype, autocast)

    # Folding, fusion and sparsity are those of float32.
    with torch.no_grad():
        at_float32 = boxwright.profile(compiled_detector(name), [photo()])
        with precision.context():
            at_half = boxwright.profile(precision.fast, photo()[None].to(precision.input_dtype))
    assert kernels_of(at_half) == kernels_of(at_float32)


@pytest.mark.parametrize("fullgraph", [False, True])
def test_detector_under_autocast_through_torch_compile(fullgraph):
    precision, images = Precision(narrow_detector(FCOS), torch.bfloat16, autocast=True), photo()[None]
    expected = precision.compiled(images)
    precision.fast = through_dynamo(precision.model, fullgraph=fullgraph)
    assert len(expected[0]["boxes"]) > 0
    assert_same(precision.compiled(images), expected, tolerance=0)


@pytest.mark.full
@PRECISIONS
@pytest.mark.parametrize("name", DETECTORS)
def test_detector_at_full_size(name, dtype, autocast):
    model, images, exact, expected = full_references(name)
    assert_within_three_times_eagers_error(BeforeTopK(model), images, exact, dtype, autocast)
    assert_misses_few_more_than_eager(model, expected, dtype, autocast)
