"""torchvision's detectors on lists of any length: one program and eager's batch, or else a program for each length."""

import copy
import functools

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torchvision import tv_tensors
from torchvision.models import detection
from torchvision.models.detection import anchor_utils, faster_rcnn, transform
from torchvision.ops import MultiScaleRoIAlign

import boxwright
from agreement import assert_agree
from support import (
    DETECTORS,
    assert_same,
    built_once,
    compilations,
    counting_programs,
    narrow_detector,
    steps_of,
    through_dynamo,
)
from tools.workload import PHOTOS, photo

SIZES = ((200, 300), (300, 180), (240, 240), (90, 400), (333, 250), (150, 260), (400, 130))


def photos(count):
    return [photo(PHOTOS[index % len(PHOTOS)], SIZES[index]) for index in range(count)]


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


@pytest.mark.parametrize(
    "name", [DETECTORS[0], *(pytest.param(name, marks=pytest.mark.full) for name in DETECTORS[1:3]), DETECTORS[3]]
)
def test_one_program_gives_eagers_batch_at_every_length(name):
    model = narrow_detector(name)
    fast = boxwright.compile(model, strict=True)
    lengths = (1, 2, 3, 7) if name == DETECTORS[0] else (3, 1, 2)
    assert_agree(model, fast, *map(photos, lengths))
    assert compilations(fast) == 1


def test_a_list_of_one_runs_the_kernels_of_its_own_program():
    model, images = narrow_detector(DETECTORS[0]), photos(1)
    fast, for_one = (boxwright.compile(model, options={"lists": choice}) for choice in ("by-item", "by-length"))
    assert_same(fast(images), for_one(images), tolerance=0)
    assert steps_of(fast) == steps_of(for_one)


@built_once
def tiny():
    """Its few detections are far apart in score, so results can be compared as tensors."""
    backbone = nn.Sequential(nn.Conv2d(3, 8, 5, 4, 2), nn.GroupNorm(2, 8), nn.ReLU(), nn.Conv2d(8, 8, 3, 2, 1))
    backbone.out_channels = 8
    model = detection.FasterRCNN(
        backbone,
        min_size=48,
        max_size=96,
        rpn_anchor_generator=anchor_utils.AnchorGenerator(((16,),), ((1.0,),)),
        rpn_post_nms_top_n_test=4,
        box_roi_pool=MultiScaleRoIAlign(["0"], 2, 2),
        box_head=faster_rcnn.TwoMLPHead(32, 16),
        box_predictor=faster_rcnn.FastRCNNPredictor(16, 2),
    )
    nn.init.normal_(model.rpn.head.cls_logits.weight, std=10)
    nn.init.normal_(model.roi_heads.box_predictor.cls_score.weight)
    return model.eval()


def batches():
    return [[torch.rand(3, height // 4, width // 4) for height, width in SIZES[:count]] for count in (2, 1, 4)]


def run_all(model, compile_=None):
    """Eager has a model of its own, as the first call sets up the pooler."""
    twin, fast = copy.deepcopy(model), compile_(model) if compile_ else boxwright.compile(model, strict=True)
    for images in batches():
        assert_same(fast(images), twin(images), tolerance=1e-3)
    return fast


def test_the_padding_matters():
    model, (images, *_) = copy.deepcopy(tiny()), batches()
    with pytest.raises(AssertionError):
        assert_same(model(images)[:1], model(images[:1]), tolerance=1e-3)


@pytest.mark.parametrize(("is_wrapped", "fullgraph"), [(False, False), (False, True), (True, False)])
def test_torch_compile_needs_one_program(is_wrapped, fullgraph):
    torch.compiler.reset()
    model = Wrapper(lambda model, images: model(images)) if is_wrapped else copy.deepcopy(tiny())
    with counting_programs() as programs:
        run_all(model, functools.partial(through_dynamo, fullgraph=fullgraph))
    assert len(programs) == 1


def test_gradients_in_eval_mode():
    model, gradients, calls = copy.deepcopy(tiny()), [], batches()
    fast = boxwright.compile(model, strict=True)
    with torch.enable_grad():
        for detect in (fast, model):
            totals = [sum(each["scores"].sum() for each in detect(images)) for images in calls]
            gradients.append([torch.autograd.grad(total, model.backbone[0].weight) for total in totals])
    assert_same(*gradients, tolerance=1e-3)
    assert compilations(fast) == 1


def test_a_tuple_of_torchvisions_images():
    model = copy.deepcopy(tiny())
    fast = boxwright.compile(model, strict=True)
    for images in batches():
        assert_same(fast(tuple(map(tv_tensors.Image, images))), model(images), tolerance=1e-3)
    assert compilations(fast) == 1, str(boxwright.explain(fast))


def test_the_first_batch_sets_up_the_pooler_as_in_eager():
    """The scale is inferred from the largest image, and the sliver alone would give another."""
    model, twin = copy.deepcopy(tiny()), copy.deepcopy(tiny())
    images = [torch.rand(3, 10, 200), torch.rand(3, 60, 50)]
    fast = boxwright.compile(model, strict=True)
    assert_same(fast(images), twin(images), tolerance=1e-3)
    assert model.roi_heads.box_roi_pool.scales == twin.roi_heads.box_roi_pool.scales
    assert compilations(fast) == 1


def test_a_fixed_size_needs_no_padding():
    model = copy.deepcopy(tiny())
    model.transform.fixed_size = (64, 32)
    assert compilations(run_all(model)) == 1


class Wrapper(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.model, self.function = copy.deepcopy(tiny()), function

    def forward(self, images):
        return self.function(self.model, images)


class Subclass(detection.FasterRCNN):
    def forward(self, images):
        found = super().forward([image.flip(0) for image in images])
        for each in found:
            each["areas"] = (each["boxes"][:, 2:] - each["boxes"][:, :2]).prod(1)
        return found


def subclassed():
    model = copy.deepcopy(tiny())
    model.__class__ = Subclass
    return model


def with_flips(model, images):
    plain, flipped = model(images), model([image.flip(2) for image in images])
    return [torch.cat([first["scores"], second["scores"]]) for first, second in zip(plain, flipped, strict=True)]


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def with_layer(layer):
    model = copy.deepcopy(tiny())
    model.backbone.append(layer if isinstance(layer, nn.Module) else Apply(layer))
    return model.eval()


def with_box_layer(function):
    model = copy.deepcopy(tiny())
    model.roi_heads.box_head = nn.Sequential(model.roi_heads.box_head, Apply(function))
    return model.eval()


def with_hook(name, hook):
    model = copy.deepcopy(tiny())
    model.get_submodule(name).register_forward_hook(hook)
    return model


def attending(x):
    count, channels, height, width = x.shape
    tokens = x.flatten(2).permute(2, 0, 1).reshape(height * width, count * 2, channels // 2).transpose(0, 1)
    tokens = (tokens @ tokens.transpose(1, 2)).softmax(-1) @ tokens
    return (
        F.pad(tokens.transpose(1, 2).reshape(x.shape)[:, :, 1:], (0, 0, 1, 0)) * x.mean((2, 3), keepdim=True).sigmoid()
    )


class SelfAttention(nn.MultiheadAttention):
    def forward(self, x):
        tokens = x.flatten(2).permute(2, 0, 1)
        return super().forward(tokens, tokens, tokens)[0].permute(1, 2, 0).reshape(x.shape)


APART = {
    "wrapper": lambda: Wrapper(lambda model, images: model(images)),
    "loops around it": lambda: Wrapper(
        lambda model, images: [each["boxes"][each["scores"] > 0.3] for each in model([x[:, 2:] for x in images])]
    ),
    "each alone": lambda: Wrapper(lambda model, images: [model([image])[0] for image in images]),
    "flips": lambda: Wrapper(with_flips),
    "subclass": subclassed,
    "own layer": lambda: with_layer(attending),
    "attention": lambda: with_layer(SelfAttention(8, 2)),
    "own box layer": lambda: with_box_layer(lambda x: F.normalize(x, dim=1)),
    "test for emptiness": lambda: with_box_layer(lambda x: x if x.numel() == 0 or len(x) < 1 else x * 2),
    "hook on a layer": lambda: with_hook("backbone", lambda _module, _args, x: x * 2),
}


@pytest.mark.parametrize("name", APART)
def test_code_that_keeps_the_images_apart_needs_one_program(name):
    fast = run_all(APART[name]())
    assert compilations(fast) == 1, str(boxwright.explain(fast))


def test_an_image_on_another_path_is_padded_to_its_own_size():
    fast = run_all(Wrapper(lambda model, images: model([x.mT if x.shape[1] < 30 else x[:, :, :40] for x in images])))
    assert compilations(fast) == 2


class CountingTransform(transform.GeneralizedRCNNTransform):
    def batch_images(self, images, size_divisible=32):
        return super().batch_images(images, size_divisible) * len(images)


def with_transform():
    model = copy.deepcopy(tiny())
    model.transform.__class__ = CountingTransform
    return model


def with_norm_in_training():
    model = with_layer(nn.BatchNorm2d(8))
    model.backbone[-1].train()
    return model


def with_function_for_a_head():
    model = with_box_layer(torch.relu)
    model.roi_heads.box_predictor = nn.Sequential(model.roi_heads.box_head, model.roi_heads.box_predictor).eval()
    del model.roi_heads.box_head
    model.roi_heads.box_head = torch.flipud
    return model


def interleaving(x):
    return (x.flatten(0, 1) + x.transpose(0, 1).flatten(0, 1)).view(x.shape)


def with_two_sizes(model, images):
    plain, cropped = model(images), model([image[:, :20] for image in images])
    return [[first["scores"], second["scores"]] for first, second in zip(plain, cropped, strict=True)]


MIXING = {
    "no running statistics": (lambda: with_layer(nn.BatchNorm2d(8, track_running_stats=False)), "works across"),
    "norm in training": (with_norm_in_training, "writes to"),
    "mean of the batch": (lambda: with_layer(lambda x: x - x.mean(0) / 2), "'reduce_sum' works across"),
    "softmax over the batch": (lambda: with_layer(lambda x: x * x.softmax(0)), "'softmax' works across"),
    "reversed batch": (lambda: with_layer(lambda x: x.flip(0)), "works across"),
    "scrambled": (lambda: with_layer(lambda x: x.transpose(0, 1).reshape(x.shape)), "works across"),
    "interleaved": (lambda: with_layer(interleaving), "'add' works across"),
    "attention across": (lambda: with_layer(SelfAttention(8, 2, batch_first=True)), "works across"),
    "length as a number": (lambda: with_layer(lambda x: x * x.shape[0]), "how many images"),
    "branch on the length": (lambda: with_layer(lambda x: x if len(x) < 4 else -x), "how many images"),
    "across the boxes": (lambda: with_box_layer(lambda x: x - x.amax(0)), "'reduce_max' works across"),
    "hook on a stage": (lambda: with_hook("rpn", lambda _module, _args, x: (x[0][::-1], {})), "not the library's"),
    "hook on the model": (lambda: with_hook("", lambda _module, _args, found: found[::-1]), "indexes the list"),
    "own transform": (with_transform, "'batch_images' is not the library's"),
    "function for a head": (with_function_for_a_head, "'box_head' is not the library's"),
    "first result": (lambda: Wrapper(lambda model, images: model(images)[0]), "indexes the list"),
    "two sizes": (lambda: Wrapper(with_two_sizes), "more than one size"),
}


@pytest.mark.parametrize("name", MIXING)
def test_code_that_mixes_the_images_gives_eagers_answer(name):
    make, cause = MIXING[name]
    fast = run_all(make())
    assert compilations(fast) == 3
    assert cause in boxwright.explain(fast).recompiles[-1].reason


def test_a_change_to_the_model_is_proven_anew():
    model = with_layer(torch.relu)
    fast = run_all(model)
    model.backbone[-1].function = lambda x: x - x.mean(0) / 2
    for images in batches():
        assert_same(fast(images), model(images), tolerance=1e-3)
