"""`boxwright.verify` tells near ties from faults. Rounding is played by a kernel that is off in the sixth digit."""

import copy
from unittest import mock

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from torch import nn

import boxwright
import faults
from saving import tiny_mask_rcnn
from support import DETECTORS, narrow_detector, small_detector, through_dynamo
from tools.workload import TORCHVISION_DETECTORS, photo

PHOTO = photo(size=(100, 150))


class Chooser(nn.Module):
    """Its input is rows of a box and a score. They pass through a kernel unchanged."""

    def __init__(self, least_score=0.05, candidates=100, kept=100, as_tuple=False):
        super().__init__()
        self.layer = nn.MaxPool2d(1)
        self.least_score, self.candidates, self.kept, self.as_tuple = least_score, candidates, kept, as_tuple
        self.eval()

    def forward(self, rows):
        rows = self.layer(rows.t()[None, :, None])[0, :, 0].t()
        rows = rows[rows[:, 4] > self.least_score]
        scores, best = rows[:, 4].topk(min(self.candidates, len(rows)))
        kept = torchvision.ops.nms(rows[best, :4], scores, 0.5)[: self.kept]
        boxes, scores = rows[best, :4][kept], scores[kept]
        return (boxes, scores) if self.as_tuple else [{"boxes": boxes, "scores": scores}]


def apart(*scores):
    return [[30.0 * place, 0, 30 * place + 20, 20, score] for place, score in enumerate(scores)]


def moved(amount, *rows, column=4):
    def act(result):
        result[0, 0, list(rows), column] += amount

    return faults.wrong_kernel("max_pool", act=act)


def unmatched_in(result):
    return [entry for table in result.as_dict()["detections"] for entry in table["unmatched"]]


def counts_in(result):
    (table,) = result.as_dict()["detections"]
    return table["eager"], table["compiled"]


# Each has a model, and its rows for a margin; then the row and column that rounding raises.
CUTS = {
    "score": (Chooser(least_score=0.25), lambda margin: apart(0.9, 0.5, 0.25 - margin), 2, 4),
    "top-k": (Chooser(candidates=2), lambda margin: apart(0.9, 0.5, 0.5 - margin, 0.1), 2, 4),
    "top-k after NMS": (Chooser(kept=2), lambda margin: apart(0.9, 0.5, 0.5 - margin, 0.1), 2, 4),
    "NMS": (Chooser(), lambda margin: [[0, 0, 1, 1, 0.9], [0, 0, 0.5 - margin, 1, 0.8], [5, 5, 6, 6, 0.7]], 1, 2),
    "NMS order": (Chooser(), lambda margin: [[0, 0, 20, 20, 0.5], [2, 2, 22, 22, 0.5 - margin]], 1, 4),
}


@pytest.mark.parametrize("name", CUTS)
def test_a_near_tie_is_explained_and_a_far_one_is_a_fault(name):
    model, rows_for, row, column = CUTS[name]
    with moved(4e-6, row, column=column):
        result = boxwright.verify(model, (torch.tensor(rows_for(2e-6)),))
    assert result.ok
    assert unmatched_in(result)
    for entry in unmatched_in(result):
        assert entry["is_tie"]
        assert entry["sat_on"]["cut"] == name.removesuffix(" after NMS")
        assert entry["sat_on"]["margin"] == pytest.approx(2e-6, rel=0.05)

    with moved(0.04, row, column=column):
        result = boxwright.verify(model, (torch.tensor(rows_for(0.02)),))
    assert (result.ok, result.module) == (False, "layer")
    assert not any(entry["is_tie"] for entry in unmatched_in(result))


def test_a_wrong_cut_is_a_fault_and_its_distance_is_given():
    with faults.bad_rewrite("limit_nms", r"limit=3", "limit=2"):
        result = boxwright.verify(Chooser(kept=3), (torch.tensor(apart(0.9, 0.8, 0.7, 0.6)),))
    assert (result.ok, result.module) == (False, "")
    (lost,) = unmatched_in(result)
    assert (lost["problem"], lost["is_tie"], lost["sat_on"]["cut"]) == ("lost", False, "top-k")
    assert lost["sat_on"]["margin"] == pytest.approx(0.1)


def test_a_tie_does_not_excuse_a_fault_beside_it():
    def act(result):
        result[0, 0, 2, 4] += 4e-6
        result[0, 0, 0, 0] += 0.5

    with faults.wrong_kernel("max_pool", act=act):
        result = boxwright.verify(Chooser(least_score=0.25), (torch.tensor(apart(0.9, 0.5, 0.25 - 2e-6)),))
    assert not result.ok
    assert {(each["problem"], each["is_tie"]) for each in unmatched_in(result)} == {("boxes", False), ("extra", True)}


def test_the_few_ties_that_were_tipped_are_found_among_many():
    rows = torch.tensor(apart(*(0.25 - 1e-6 * place for place in range(1, 100))))
    with moved(1e-4, 7, 30, 98):
        result = boxwright.verify(Chooser(least_score=0.25), (rows,))
    assert result.ok
    margins = sorted(entry["sat_on"]["margin"] for entry in unmatched_in(result))
    assert margins == pytest.approx([8e-6, 31e-6, 99e-6], rel=0.02)


def test_equal_scores_that_eager_orders_as_it_likes():
    result = boxwright.verify(Chooser(candidates=5), (torch.tensor(apart(*[0.5] * 60)),))
    assert result.ok
    assert all(entry["sat_on"]["margin"] == 0 for entry in unmatched_in(result))


def test_ties_in_results_that_are_plain_tensors():
    rows = torch.tensor(apart(0.9, 0.5, 0.5 - 2e-6, 0.3, 0.25 - 2e-6))
    with moved(4e-6, 2, 4):
        result = boxwright.verify(Chooser(least_score=0.25, as_tuple=True), (rows,))
    assert result.ok
    assert {tie["cut"] for tie in result.as_dict()["ties"]} == {"order", "score"}


def test_detections_out_of_order_are_a_fault():
    def reverse(result):
        result[:3] = result[:3][::-1].copy()

    with faults.wrong_kernel("nms", act=reverse):
        result = boxwright.verify(Chooser(), (torch.tensor(apart(0.9, 0.8, 0.7)),))
    assert not result.ok
    assert "not in the order" in str(result)


def test_boolean_masks_may_differ_only_next_to_their_threshold():
    def segment(levels):
        masks = nn.functional.max_pool2d(levels, 1)[0] > 0.5
        return {"boxes": levels[0, :, 0, :4], "scores": levels[0, :, 0, 4], "masks": masks}

    def raised(amount):
        return faults.wrong_kernel("max_pool", act=lambda result: np.add(result, amount, out=result))

    levels = torch.rand(1, 3, 100, 100)
    with raised(0.004):
        assert boxwright.verify(segment, (levels,)).ok
    with raised(0.02):
        assert {entry["problem"] for entry in unmatched_in(boxwright.verify(segment, (levels,)))} == {"masks"}


def test_a_mask_that_moves_by_a_pixel_is_traced_to_its_rounding():
    def paste(rows, masks):
        boxes = nn.functional.max_pool2d(rows.t()[None, :, None], 1)[0, :4, 0].t()
        pasted = torchvision.models.detection.roi_heads.paste_masks_in_image(masks, boxes, (40, 40), padding=0)
        return {"boxes": boxes, "scores": rows[:, 4], "masks": pasted}

    with moved(4e-4, 0, column=2):
        result = boxwright.verify(paste, (torch.tensor([[2.5, 2.5, 19.9998, 20.5, 0.9]]), torch.rand(1, 1, 7, 7)))
    assert result.ok
    assert [(entry["problem"], entry["sat_on"]["cut"]) for entry in unmatched_in(result)] == [("masks", "rounding")]


def with_36_boxes():
    """Two for each of 18 proposals, of which the last is exactly on the RPN's threshold."""
    model = copy.deepcopy(tiny_mask_rcnn())
    model.roi_heads.box_predictor = torchvision.models.detection.faster_rcnn.FastRCNNPredictor(8, 3)
    vars(model.roi_heads).update(score_thresh=0.0, nms_thresh=1.0, detections_per_img=100)
    with torch.no_grad(), mock.patch.object(model.rpn, "filter_proposals", wraps=model.rpn.filter_proposals) as spy:
        model([PHOTO])
        model.rpn.score_thresh = float(spy(*spy.call_args.args)[1][0][17])
    return model.eval()


@pytest.mark.parametrize("wrap", [boxwright.compile, through_dynamo])
def test_34_boxes_for_36_because_of_a_tie_among_the_proposals(wrap, tmp_path):
    with faults.wrong_kernel(
        "conv", r"rpn.head.(cls_logits|bbox_pred)", lambda logits: np.subtract(logits, 2e-5, out=logits)
    ):
        result = boxwright.verify(wrap(with_36_boxes()), ([PHOTO],))
    assert (result.ok, counts_in(result)) == (True, (36, 34))
    lost = [entry["sat_on"] for entry in unmatched_in(result) if entry["problem"] == "lost"]
    assert [(tie["cut"], tie["margin"], tie["at"].split()[0]) for tie in lost] == 2 * [("score", 0, "rpn")]
    assert "a near tie: 0 from the score threshold" in str(result)

    result.draw(tmp_path / "both.png")
    is_yellow = (np.asarray(Image.open(tmp_path / "both.png")) == (255, 255, 0)).all(2)
    left, right = np.hsplit(is_yellow, 2)
    assert left.any()
    assert not right.any()


@pytest.mark.parametrize(
    ("op", "module"),
    [
        ("conv", "backbone.4"),
        ("conv", "rpn.head.conv.0.0"),
        ("roi_align", "roi_heads.box_roi_pool"),
        ("conv", "roi_heads.mask_head.0.0"),
    ],
)
def test_a_wrong_kernel_in_each_stage(op, module):
    with faults.wrong_kernel(op, f"@ {module} ", lambda result: np.add(result, 0.3, out=result)):
        result = boxwright.verify(tiny_mask_rcnn(), ([PHOTO],))
    assert (result.ok, result.module) == (False, module)


@pytest.mark.parametrize("make", [narrow_detector, pytest.param(small_detector, marks=pytest.mark.full)])
def test_mask_rcnn_passes_and_a_wrong_kernel_in_it_is_named(make):
    model = make(DETECTORS[0])
    result = boxwright.verify(model, ([photo()],))
    assert result.ok
    (table,) = result.as_dict()["detections"]
    assert table["matched"] > 5
    assert all(0 < column["eager_error"] < 1e-3 for column in table["columns"])
    with faults.wrong_kernel("conv", r"@ backbone.body.layer1.0.conv2"):
        assert boxwright.verify(model, ([photo()],)).module == "backbone.body.layer1.0.conv2"


def test_a_saved_detector_takes_its_images_one_by_one(tmp_path):
    model, images = tiny_mask_rcnn(), [PHOTO, photo(size=(150, 70))]
    boxwright.export(model, ([PHOTO],), tmp_path / "model.bxw")
    result = boxwright.verify(model, (images,), saved=tmp_path / "model.bxw")
    assert result.ok
    assert all(table["matched"] for table in result.as_dict()["detections"])


def test_in_a_half_type_the_parts_between_the_cuts_are_checked_too():
    """The detections alone would let this fault pass, as they are matched by their boxes."""
    with torch.autocast("cpu"):
        assert boxwright.verify(tiny_mask_rcnn(), ([PHOTO],)).ok
        with faults.wrong_kernel("conv", r"@ roi_heads.mask_head"):
            result = boxwright.verify(tiny_mask_rcnn(), ([PHOTO],))
    assert (result.ok, result.module) == (False, "roi_heads.mask_head.0.0")


@pytest.mark.full
@pytest.mark.parametrize("name", TORCHVISION_DETECTORS)
def test_every_detector_passes(name):
    result = boxwright.verify(small_detector(name), ([photo(), photo("chelsea.png")],))
    assert (result.ok, result.fallbacks) == (True, [])
    assert not result.as_dict()["notes"]
