"""Other architectures of detectron2's zoo, and users' own code. Most of the networks are narrow, to be quick."""

import dataclasses
import functools
from unittest import mock

import pytest
import torch
from detectron2.modeling import GeneralizedRCNN
from detectron2.modeling.poolers import ROIPooler
from detectron2.modeling.roi_heads import fast_rcnn
from detectron2.structures import Boxes, Instances
from zoo import assert_agrees, detector, narrow_detector, picture

import boxwright
from agreement import assert_agree
from boxwright._agreement.matching import Recall, compare_instances, from_instances, recall
from half_kernels import WithHalfKernels
from support import assert_same, compilations, counting_programs, dynamo_graphs, ops_run_by_pytorch, through_dynamo

VARIANTS = {
    "C4": ("COCO-InstanceSegmentation/mask_rcnn_R_50_C4_1x.yaml", {}),
    "dilated C5": ("COCO-Detection/faster_rcnn_R_50_DC5_1x.yaml", {}),
    "cascade": ("Misc/cascade_mask_rcnn_R_50_FPN_1x.yaml", {}),
    "keypoints": ("COCO-Keypoints/keypoint_rcnn_R_50_FPN_1x.yaml", {}),
    "ResNeXt": ("COCO-Detection/faster_rcnn_R_50_FPN_1x.yaml", {"MODEL.RESNETS.NUM_GROUPS": 2}),
    "group norm, one mask and box for all classes": (
        "COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x.yaml",
        {
            "MODEL.FPN.NORM": "GN",
            "MODEL.ROI_MASK_HEAD.NORM": "GN",
            "MODEL.ROI_MASK_HEAD.CLS_AGNOSTIC_MASK": True,
            "MODEL.ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG": True,
        },
    ),
    "RoIPool": ("COCO-Detection/faster_rcnn_R_50_FPN_1x.yaml", {"MODEL.ROI_BOX_HEAD.POOLER_TYPE": "ROIPool"}),
    "deformable": ("Misc/mask_rcnn_R_50_FPN_1x_dconv_c3-c5.yaml", {}),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_one_program(name):
    model = narrow_detector(*VARIANTS[name])
    fast = boxwright.compile(model, strict=True)
    assert_agrees(model, fast, [picture(0)], [picture(1), picture(2)])
    assert compilations(fast) == 1


def test_a_head_that_takes_its_norms_in_turn():
    model = narrow_detector("COCO-Detection/retinanet_R_50_FPN_1x.yaml", {"MODEL.RETINANET.NORM": "BN"})
    for tensor in model.head.cls_score.parameters():
        tensor /= 20  # Scores that reach 1 would tie.
    fast = boxwright.compile(model, strict=True)
    assert_agrees(model, fast, [picture(0)], [picture(1), picture(2)])
    assert compilations(fast) == 1


@pytest.mark.parametrize("name", ["retinanet", "mask_rcnn"])
def test_bfloat16_autocast(name):
    model = detector(name)
    fast = boxwright.compile(model, strict=True)

    def detections(detect, index, autocast):
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            return from_instances(detect([picture(index)])[0]["instances"])

    counts = torch.zeros(3, dtype=torch.int64)
    for index in range(5):
        with WithHalfKernels(torch.bfloat16):
            eager = detections(model, index, True)
        found = detections(fast, index, True)
        assert {key: field.dtype for key, field in found.items()} == {key: field.dtype for key, field in eager.items()}
        counts += torch.tensor(dataclasses.astuple(recall(detections(model, index, False), eager, found)))
    total = Recall(*counts.tolist())
    assert total.holds()
    assert total.missed < total.expected / 2


def test_a_proposal_network():
    model = narrow_detector("COCO-Detection/rpn_R_50_FPN_1x.yaml")

    def detections(detect, batch):
        return [
            {"boxes": found.proposal_boxes.tensor, "scores": found.objectness_logits, "labels": torch.ones(len(found))}
            for found in (each["proposals"] for each in detect(batch))
        ]

    eager, fast = (functools.partial(detections, each) for each in (model, through_dynamo(model)))
    with counting_programs() as programs:
        assert_agree(eager, fast, [picture(0)], [picture(1)], [picture(2), picture(3)])
    assert (len(programs), dynamo_graphs()) == (1, 0)


def test_semantic_segmentation():
    model = narrow_detector("Misc/semantic_R_50_FPN_1x.yaml")
    fast = through_dynamo(model)
    with counting_programs() as programs:
        for batch in ([picture(0)], [picture(1), picture(2)]):
            assert_same(fast(batch), model(batch), tolerance=1e-3)
    assert (len(programs), dynamo_graphs()) == (1, 0)


def test_panoptic_segments_are_merged_in_pytorch_and_the_networks_are_compiled():
    model = narrow_detector("COCO-PanopticSegmentation/panoptic_fpn_R_50_1x.yaml")
    fast = boxwright.compile(model)
    with pytest.warns(boxwright.FallbackWarning, match="panoptic segments"):
        assert_agrees(model, fast, [picture(0)], [picture(1)])
    with ops_run_by_pytorch() as ops:
        fast([picture(1)])
    assert not ops & {"conv2d", "linear"}


def test_given_proposals():
    model = narrow_detector("COCO-Detection/faster_rcnn_R_50_FPN_1x.yaml")
    model.proposal_generator = None

    def with_proposals(index, count):
        corners = 60 * torch.rand(count, 2)
        boxes = Boxes(torch.cat([corners, corners + 8 + 50 * torch.rand(count, 2)], 1))
        return [{**picture(index), "proposals": Instances((200, 200), proposal_boxes=boxes)}]

    fast = boxwright.compile(model, strict=True)
    assert_agrees(model, fast, with_proposals(0, 20), with_proposals(1, 1), with_proposals(2, 0))
    assert compilations(fast) == 1


def test_a_subclass_with_its_own_forward():
    class Confident(GeneralizedRCNN):
        def forward(self, batch):
            results = [result["instances"] for result in super().forward(batch)]
            for found in results:
                found.areas = found.pred_boxes.area()
            return [{"instances": found[found.areas > 200]} for found in results]

    model = narrow_detector()
    model.__class__ = Confident
    with counting_programs() as programs:
        assert_agrees(model, through_dynamo(model), [picture(0)], [picture(1)])
    assert (len(programs), dynamo_graphs()) == (1, 0)


def test_functions_that_a_user_has_replaced_are_traced():
    model = narrow_detector()
    fast = boxwright.compile(model, strict=True)
    pool, suppress = ROIPooler.forward, fast_rcnn.batched_nms
    (before,) = fast([picture(0)])
    for replaced in (
        mock.patch.object(ROIPooler, "forward", lambda *args: pool(*args).flip(2)),
        mock.patch.object(fast_rcnn, "batched_nms", lambda *args: suppress(*args)[3:]),
    ):
        with replaced:
            assert_agrees(model, fast, [picture(0)])
            assert not compare_instances(before["instances"], fast([picture(0)])[0]["instances"]).holds()
