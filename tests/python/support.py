"""What the tests of compiled functions and models share."""

import contextlib
import functools
from unittest import mock

import torch
from torch import nn
from torchvision.models import detection, resnet
from torchvision.ops import FrozenBatchNorm2d, feature_pyramid_network

import boxwright
from boxwright._engine import program_cache
from tools import workload

DETECTORS = ("maskrcnn_resnet50_fpn", "fasterrcnn_resnet50_fpn", "retinanet_resnet50_fpn", "fcos_resnet50_fpn")


def assert_same(found, expected, tolerance=2e-5):
    """Equal structure, types, dtypes and shapes; close floats and equal integers."""
    assert type(found) is type(expected)
    if isinstance(expected, dict):
        assert list(found) == list(expected)
        assert_same(list(found.values()), list(expected.values()), tolerance)
    elif isinstance(expected, (list, tuple)):
        assert len(found) == len(expected)
        for ours, theirs in zip(found, expected, strict=True):
            assert_same(ours, theirs, tolerance)
    elif isinstance(expected, torch.Tensor):
        slack = tolerance if expected.is_floating_point() else 0
        torch.testing.assert_close(found, expected, rtol=slack, atol=slack, equal_nan=True)
    else:
        assert found == expected


def compilations(fast):
    return boxwright.stats(fast).compilations


def check(function, *calls, graphs=1, tolerance=2e-5):
    """Compiles `function` strictly, and compares it with eager on each tuple of arguments."""
    fast = boxwright.compile(function, strict=True)
    with torch.no_grad():
        for args in calls:
            assert_same(fast(*args), function(*args), tolerance)
    assert compilations(fast) == graphs
    return fast


def steps_of(fast):
    """The kernels and loops of the one program of `fast`."""
    (program,) = fast._boxwright_engine.runtime.programs
    return program.executable.steps


def random_boxes(count, extent=100.0):
    corners = torch.rand(count, 2) * extent
    return torch.cat([corners, corners + torch.rand(count, 2) * extent / 2], 1)


def small_network():
    model = nn.Sequential(nn.Conv2d(3, 48, 3, padding=1), nn.BatchNorm2d(48), nn.ReLU(), nn.Conv2d(48, 48, 3)).eval()
    model[1].running_mean.normal_()
    model[1].running_var.uniform_(0.5, 2)
    return model


def mask_head():
    return nn.Sequential(
        *(
            nn.Conv2d(256, 256, 3, padding=1),
            nn.ReLU(),
            nn.ConvTranspose2d(256, 256, 2, 2),
            nn.ReLU(),
            nn.Conv2d(256, 91, 1),
        )
    )


def built_once(build):
    """Tests must leave such a model as they found it. Their own random numbers do not depend on who built it."""

    @functools.cache
    @functools.wraps(build)
    def built(*args):
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            return build(*args)

    return built


@built_once
def small_detector(name):
    """torchvision's detector, fitted, which resizes to a quarter of the usual side."""
    return workload.build(name, detections=12, **_small_sizes(name))


@built_once
def narrow_detector(name):
    """One of `DETECTORS` with all its stages, but with a ResNet of four blocks and a quarter of the channels after it.

    It takes a tenth of the time of `small_detector`, and serves wherever the layers are not the subject.
    """
    width, classes, options = 64, 21, _small_sizes(name)
    body = resnet.ResNet(resnet.BasicBlock, [1, 1, 1, 1], norm_layer=FrozenBatchNorm2d)
    layers = range(1 if "rcnn" in name else 2, 5)
    backbone = detection.backbone_utils.BackboneWithFPN(
        body,
        {f"layer{layer}": str(level) for level, layer in enumerate(layers)},
        [32 << layer for layer in layers],
        width,
        None if "rcnn" in name else feature_pyramid_network.LastLevelP6P7(width, width),
    )
    if "rcnn" in name:
        options["box_head"] = detection.faster_rcnn.TwoMLPHead(width * 7 * 7, 128)
        options["box_predictor"] = detection.faster_rcnn.FastRCNNPredictor(128, classes)
    if "mask" in name:
        options["mask_head"] = detection.mask_rcnn.MaskRCNNHeads(width, (width, width), 1)
        options["mask_predictor"] = detection.mask_rcnn.MaskRCNNPredictor(width, width, classes)
    kinds = detection.MaskRCNN, detection.FasterRCNN, detection.RetinaNet, detection.FCOS
    model = kinds[DETECTORS.index(name)](backbone, None if "rcnn" in name else classes, **options)
    return workload.fit(model.eval(), detections=12)


def _small_sizes(name):
    fewer_boxes = {"rpn_post_nms_top_n_test": 150, "box_detections_per_img": 25} if "rcnn" in name else {}
    return {"min_size": 192, "max_size": 320, **fewer_boxes}


@functools.cache
def compiled_detector(name):
    """Of `narrow_detector`."""
    return boxwright.compile(narrow_detector(name), strict=True)


def through_dynamo(function, **settings):
    """`function` under torch.compile with our backend, strictly."""
    return torch.compile(function, backend="boxwright", options={"strict": True}, **settings)


def dynamo_graphs():
    return torch._dynamo.utils.counters["stats"]["unique_graphs"]


@contextlib.contextmanager
def counting_programs():
    """Gives a list that holds each program compiled so far, whichever model or graph it is for."""
    programs, original = [], program_cache.CompiledCall

    def counted(captured, program, *others):
        programs.append(program)
        return original(captured, program, *others)

    with mock.patch.object(program_cache, "CompiledCall", counted):
        yield programs


@contextlib.contextmanager
def ops_run_by_pytorch():
    """Gives a set that, afterwards, holds the names of the ATen ops that PyTorch ran."""
    names = set()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        yield names
    names.update(event.name.removeprefix("aten::") for event in profile.events())
