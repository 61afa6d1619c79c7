"""FCOS, RetinaNet, Faster R-CNN and Mask R-CNN, on ResNet-50 with a feature pyramid."""

import contextlib

import pytest
import torch
from zoo import assert_agrees, assert_detected, detector, picture

import boxwright
from support import compilations, counting_programs, dynamo_graphs, steps_of, through_dynamo
from tools.workload import DETECTRON2_CONFIGS


def compiled(name):
    return boxwright.compile(detector(name), strict=True)


@contextlib.contextmanager
def finding_nothing(model):
    """Changes the classifier's bias in place, which takes no new program."""
    bias = (
        model.roi_heads.box_predictor.cls_score.bias[:-1] if hasattr(model, "roi_heads") else model.head.cls_score.bias
    )
    before = bias.clone()
    bias -= 100
    try:
        yield
    finally:
        bias.copy_(before)


@pytest.mark.parametrize("name", DETECTRON2_CONFIGS)
def test_one_program_serves_every_size_and_count(name):
    model, fast = detector(name), compiled(name)
    with finding_nothing(model):
        (nothing,) = assert_detected(model, [picture(0)], fast([picture(0)]))
    assert (nothing.expected, nothing.found) == (0, 0)
    assert_agrees(model, fast, *([picture(index)] for index in range(5)))
    assert compilations(fast) == 1


@pytest.mark.parametrize("name", DETECTRON2_CONFIGS)
@pytest.mark.parametrize("fullgraph", [False, True])
def test_through_torch_compile(name, fullgraph):
    model = detector(name)
    fast = through_dynamo(model, fullgraph=fullgraph)
    with counting_programs() as programs:
        assert_agrees(model, fast, [picture(0)], [picture(1)])
        with finding_nothing(model):
            assert len(fast([picture(2)])[0]["instances"]) == 0
    assert (len(programs), dynamo_graphs()) == (1, 0)


@pytest.mark.parametrize("name", ["fcos", "mask_rcnn"])
def test_images_are_padded_as_in_eager_on_one_program_for_every_length(name):
    model = detector(name)
    batches = [[{"image": picture(index)["image"]} for index in batch] for batch in ([0, 1], [0], [3, 2, 4], [2])]
    with counting_programs() as programs:
        assert_agrees(model, through_dynamo(model), *batches)
    assert len(programs) == 1


@pytest.mark.parametrize("fullgraph", [False, True])
def test_a_detector_inside_other_code(fullgraph):
    model = detector("mask_rcnn")

    def detect(batch):
        return model([{**batch[0], "image": batch[0]["image"].flip(2)}])

    fast = through_dynamo(detect, fullgraph=fullgraph, dynamic=True)
    assert_agrees(detect, fast, [picture(0)], [picture(1)])


def test_what_a_data_loader_adds_takes_no_new_program():
    model = detector("faster_rcnn")
    batches = [
        [{**picture(index), "image": picture(index)["image"].byte(), "file_name": f"{index}.jpg", "image_id": index}]
        for index in range(3)
    ]
    with counting_programs() as programs:
        assert_agrees(model, through_dynamo(model), *batches, [each for (each,) in batches])
    assert len(programs) == 1


def test_only_gradients_need_a_second_program():
    model = detector("mask_rcnn")
    fast = boxwright.compile(model, strict=True)
    for mode in (torch.no_grad, torch.enable_grad, torch.inference_mode):
        with mode():
            (found,) = fast([picture(0)])
        assert found["instances"].scores.requires_grad == (mode is torch.enable_grad)
        assert assert_detected(model, [picture(0)], [found])[0].matched > 0
    assert compilations(fast) == 2


def work_in(module, fast, batch):
    return sum(kernel.executed_flops for kernel in boxwright.profile(fast, batch).kernels if module in kernel.module)


def test_levels_are_pooled_together_and_only_the_chosen_masks_are_computed():
    fast = compiled("mask_rcnn")
    assert work_in("mask_head.deconv", fast, [picture(0)]) > 0
    assert work_in("mask_head.predictor", fast, [picture(0)]) == 0
    assert steps_of(fast).count("roi_align") == 2


@pytest.mark.parametrize("count", [1, 2])
def test_retinanet_regresses_only_the_boxes_that_it_keeps(count):
    model, fast = detector("retinanet"), compiled("retinanet")
    batch = [picture(index) for index in range(count)]
    assert_agrees(model, fast, batch)
    assert work_in("bbox_subnet", fast, batch) > 0
    with finding_nothing(model):
        assert work_in("bbox_subnet", fast, batch) == 0
