"""torchvision's detectors in train mode, against eager from the same seed."""

import copy
import functools
import io

import pytest
import torch
from torchvision import tv_tensors
from torchvision.models import detection, resnet
from torchvision.models.detection.backbone_utils import BackboneWithFPN

import boxwright
from agreement import assert_agree, assert_trains_alike
from boxwright._cli.ground_truth import made_up_targets
from support import (
    DETECTORS,
    assert_same,
    compilations,
    counting_programs,
    narrow_detector,
    ops_run_by_pytorch,
    small_detector,
    through_dynamo,
)
from tools.bench.measure import relative_error
from tools.workload import TORCHVISION_DETECTORS, build, photo

MASK_RCNN = DETECTORS[0]


def with_few_rois(model):
    if hasattr(model, "rpn"):
        model.rpn._post_nms_top_n["training"] = 100
        model.roi_heads.fg_bg_sampler.batch_size_per_image = 24
    return model.train()


def trainable(name, make=narrow_detector):
    return with_few_rois(copy.deepcopy(make(name)))


def light_mask_rcnn(**options):
    """Its batch norms are live, and it has three classes."""
    body = resnet.ResNet(resnet.BasicBlock, [1, 1, 1, 1])
    levels = {f"layer{level + 1}": str(level) for level in range(4)}
    heads = {
        "box_head": detection.faster_rcnn.TwoMLPHead(32 * 7 * 7, 64),
        "box_predictor": detection.faster_rcnn.FastRCNNPredictor(64, 3),
        "mask_head": detection.mask_rcnn.MaskRCNNHeads(32, (32, 32), 1),
        "mask_predictor": detection.mask_rcnn.MaskRCNNPredictor(32, 32, 3),
    }
    backbone = BackboneWithFPN(body, levels, [64, 128, 256, 512], 32)
    return with_few_rois(detection.MaskRCNN(backbone, **heads, **{"min_size": 64, "max_size": 128, **options}))


def batch(model, sizes=((100, 150), (120, 140)), counts=(4, 2)):
    images = [photo(size=size) for size in sizes]
    targets = made_up_targets(model, images, torch.Generator().manual_seed(0))
    return images, [{key: rows[:n] for key, rows in each.items()} for each, n in zip(targets, counts, strict=True)]


def step(model, call, *batches):
    model.zero_grad()
    torch.manual_seed(1)
    for images, targets in batches:
        losses = call(images, targets)
        sum(losses.values()).backward()
    gradients = {name: weight.grad for name, weight in model.named_parameters() if weight.grad is not None}
    return losses, gradients, torch.get_rng_state()


def assert_steps_agree(model, fast, *batches, eager=None, tolerance=2e-3):
    losses, gradients, generator = step(model, fast, *batches)
    assert all(loss.isfinite() for loss in losses.values())

    def compare_steps(around_eager):
        with around_eager:
            expected_losses, expected, expected_generator = step(model, eager or model, *batches)
        assert_same((losses, generator), (expected_losses, expected_generator), tolerance)
        assert gradients.keys() == expected.keys()
        assert relative_error(gradients.values(), expected.values()) < 3e-2

    assert_trains_alike(compare_steps, model, getattr(model, "rpn", None), *batches)


@pytest.mark.parametrize(
    ("name", "make"),
    [
        (MASK_RCNN, small_detector),
        *((name, narrow_detector) for name in DETECTORS[1:]),
        *(pytest.param(name, small_detector, marks=pytest.mark.full) for name in DETECTORS[1:]),
    ],
)
def test_one_program_trains_on_any_sizes_and_counts_down_to_no_objects(name, make):
    model = trainable(name, make)
    fast = boxwright.compile(model, strict=True)
    assert_steps_agree(model, fast, batch(model, counts=(0, 3)))
    assert_steps_agree(model, fast, batch(model, [(60, 200), (70, 300)], (1, 4)))
    assert_steps_agree(model, fast, batch(model, [(40, 200), (40, 200)], (0, 0)))
    assert compilations(fast) == 1


@pytest.mark.full
@pytest.mark.parametrize("name", [name for name in TORCHVISION_DETECTORS if name not in DETECTORS])
def test_the_other_detectors(name):
    model = with_few_rois(build(name, **({} if name.startswith("ssd") else {"min_size": 192, "max_size": 320})))
    fast = boxwright.compile(model, strict=True)
    for norm in model.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.eval()  # The fitted weights count on the running statistics.
    assert_steps_agree(model, fast, batch(model))
    assert_steps_agree(model, fast, batch(model, [(60, 200), (70, 300)], (1, 3)))
    assert compilations(fast) == 1


def test_frozen_layers_and_accumulation_through_torch_compile():
    model = trainable(MASK_RCNN)
    for frozen in (model.backbone.body.conv1, model.backbone.body.layer1, model.roi_heads.box_head.fc6):
        frozen.requires_grad_(False)
    batches = [batch(model, [size], [count]) for size, count in (((60, 200), 2), ((50, 220), 4))]
    with counting_programs() as programs:
        assert_steps_agree(model, through_dynamo(model), *batches)
    assert len(programs) == 1


def test_a_function_that_sums_the_losses_is_one_graph():
    model = light_mask_rcnn()

    def total(images, targets):
        return {"total": sum(model(images, targets).values())}

    assert_steps_agree(model, through_dynamo(total, fullgraph=True), batch(model), eager=total, tolerance=1e-3)


def test_pytorch_only_draws_the_random_numbers():
    model = light_mask_rcnn()
    fast, data = boxwright.compile(model, strict=True), batch(model)
    step(model, fast, data)
    with ops_run_by_pytorch() as ops:
        step(model, fast, data)
    assert "randperm" in ops
    assert not [op for op in ops if any(part in op for part in ("conv", "mm", "norm", "roi", "nms", "loss", "index"))]


def test_each_image_draws_its_own_scale_without_a_new_program():
    model = light_mask_rcnn(min_size=(48, 64, 80, 96))
    fast = boxwright.compile(model, strict=True)
    assert_steps_agree(model, fast, batch(model), batch(model), batch(model))
    assert compilations(fast) == 1


def test_targets_as_torchvisions_tutorial_makes_them():
    model = light_mask_rcnn()
    fast = boxwright.compile(model, strict=True)
    for first_id in (0, 7):
        images, targets = batch(model)
        for image_id, (image, target) in enumerate(zip(images, targets, strict=True), first_id):
            boxes = tv_tensors.BoundingBoxes(target["boxes"], format="XYXY", canvas_size=image.shape[1:])
            target.update(boxes=boxes, masks=tv_tensors.Mask(target["masks"]), image_id=image_id, area=torch.ones(2))
        assert_steps_agree(model, fast, (tuple(map(tv_tensors.Image, images)), tuple(targets)))
    assert compilations(fast) == 1


def test_an_image_with_neither_objects_nor_proposals():
    model = light_mask_rcnn(rpn_score_thresh=2.0)
    assert_steps_agree(model, boxwright.compile(model, strict=True), batch(model, counts=(0, 2)))


def trained(model, fast, steps):
    optimiser = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9)
    for index in range(steps):
        step(model, fast, batch(model, [(40 + index, 90)], [index % 5]))
        optimiser.step()
    return dict(model.state_dict())


def test_switching_modes_and_a_checkpoint_for_the_plain_model():
    model, images = trainable("fcos_resnet50_fpn"), [photo()]
    fast = boxwright.compile(model, strict=True)
    before = assert_agree(model, fast.eval(), images)
    trained(model, fast.train(), 1)
    torch.save(fast.state_dict(), file := io.BytesIO())
    plain = copy.deepcopy(narrow_detector("fcos_resnet50_fpn"))
    plain.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    after = assert_agree(plain, fast.eval(), images, finds_something=False)
    assert after != before
    assert compilations(fast) == 2


@pytest.fixture
def _deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.usefixtures("_deterministic")
def test_steps_repeat_bit_for_bit_at_any_thread_count():
    start = light_mask_rcnn()
    runs = [(copy.deepcopy(start), threads) for threads in (1, 3)]
    first, second = (trained(each, boxwright.compile(each, strict=True, options={"threads": n}), 4) for each, n in runs)
    assert_same(first, second, tolerance=0)
    assert not torch.equal(first["rpn.head.cls_logits.weight"], start.rpn.head.cls_logits.weight)


MALFORMED = {
    "a box of zeros": lambda targets: targets[1]["boxes"][0].zero_(),
    "five coordinates": lambda targets: targets[0].update(boxes=torch.ones(4, 5)),
    "a flat, empty list of boxes": lambda targets: targets[0].update(boxes=torch.zeros(0)),
    "no masks": lambda targets: targets[1].pop("masks"),
    "no labels": lambda targets: targets[1].pop("labels"),
    "int32 labels": lambda targets: targets[0].update(labels=targets[0]["labels"].int()),
    "a label past the classes": lambda targets: targets[0]["labels"].fill_(3),
    "too few labels": lambda targets: targets[0].update(labels=targets[0]["labels"][:1]),
    "too few targets": lambda targets: targets.pop(),
}


@functools.cache
def after_a_good_step():
    model = light_mask_rcnn()
    fast = boxwright.compile(model, strict=True)
    step(model, fast, batch(model))
    return model, fast


@pytest.mark.parametrize(
    "how",
    ["warm", pytest.param("first call", marks=pytest.mark.full), pytest.param("not strict", marks=pytest.mark.full)],
)
@pytest.mark.parametrize("name", MALFORMED)
def test_malformed_targets_raise_eagers_error_and_change_nothing(name, how):
    model, fast = after_a_good_step()
    if how != "warm":
        fast = boxwright.compile(model, strict=how == "first call")
    images, targets = batch(model)
    MALFORMED[name](targets)
    with pytest.raises((AssertionError, LookupError, TypeError, ValueError)) as expected:
        copy.deepcopy(model)(images, targets)

    def state():
        return [*model.state_dict().values(), *(weight.grad for weight in model.parameters())]

    before = copy.deepcopy(state())
    with pytest.raises(expected.type) as found:
        fast(images, targets)
    assert isinstance(found.value, boxwright.InputError)
    assert expected.type is IndexError or str(expected.value) in str(found.value)
    assert_same(state(), before, tolerance=0)
