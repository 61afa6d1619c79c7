"""The comparisons in agreement.py let a near tie pass, and nothing else. A planted fault plays the rounding."""

import contextlib
import copy

import numpy as np
import pytest
import torch

import boxwright
import faults
from agreement import assert_agree, assert_detected, assert_trains_alike, photo_without_ties
from boxwright._cli.ground_truth import made_up_targets
from saving import tiny_mask_rcnn
from support import assert_same
from tools.workload import photo

RPN_LOGITS = r"rpn.head.(cls_logits|bbox_pred)"


def with_a_score_on_the_threshold():
    model = copy.deepcopy(tiny_mask_rcnn())
    with torch.no_grad():
        model.roi_heads.score_thresh = model([photo()])[0]["scores"][4].item() - 1e-6
    return model


def lower_scores(amount):
    def favour_the_background(logits):
        logits[:, 0] += amount

    return faults.wrong_kernel("linear", r"cls_score|bbox_pred", favour_the_background)


def test_a_detection_may_be_lost_to_a_near_tie():
    model = with_a_score_on_the_threshold()
    with lower_scores(1e-3):
        fast = boxwright.compile(model, strict=True)
        (result,) = assert_agree(model, fast, [photo()])
        assert (result.expected, result.found) == (5, 4)
        assert not torch.equal(photo_without_ties(model, fast), photo())


@pytest.mark.parametrize(
    "spoil",
    [
        lambda found: {key: column[1:] for key, column in found.items()},
        lambda found: found | {"scores": found["scores"] + 2e-3},
        lambda found: found | {"masks": found["masks"].roll(1, 0)},
    ],
    ids=["the best is lost", "scores", "masks"],
)
def test_what_no_tie_explains_fails(spoil):
    model = tiny_mask_rcnn()
    with pytest.raises(AssertionError, match="differs from eager"):
        assert_agree(model, lambda images: [spoil(model(images)[0])], [photo()])


@pytest.mark.parametrize("error", [0, 0.1])
def test_proposals_that_swap_excuse_a_training_step_and_a_wrong_loss_does_not(error):
    model, images = copy.deepcopy(tiny_mask_rcnn()).train(), [photo(size=(100, 150))]
    model.roi_heads.fg_bg_sampler.batch_size_per_image = 16
    model.rpn.head.cls_logits.weight.data *= 1e-3
    args, attempts = (images, made_up_targets(model, images, torch.Generator().manual_seed(0))), []

    def jitter(logits):
        logits += 2e-6 * np.random.default_rng(0).standard_normal(logits.shape)

    def loss_of(call):
        torch.manual_seed(1)
        return call(*args)["loss_classifier"]

    def compare_steps(around_eager):
        attempts.append(around_eager)
        with around_eager:
            expected = loss_of(model)
        assert_same(found, expected)

    with faults.wrong_kernel("conv", RPN_LOGITS, jitter):
        found = loss_of(boxwright.compile(model, strict=True)) + error
        with pytest.raises(AssertionError, match="not close") if error else contextlib.nullcontext():
            assert_trains_alike(compare_steps, model, model.rpn, args)
    assert len(attempts) == 2


class MasksOrNothing(torch.nn.Module):
    """As YOLO does, it drops a detection whose mask is empty."""

    def forward(self, images):
        masks = images[0][:, None] > 0
        kept = masks.flatten(1).any(1)
        found = {"boxes": torch.tensor([0.0, 0, 2, 2]) + 5 * torch.arange(3.0)[:, None], "masks": masks}
        found |= {"scores": torch.tensor([0.9, 0.8, 0.7]), "labels": torch.ones(3, dtype=torch.int64)}
        return [{key: column[kept] for key, column in found.items()}]


@pytest.mark.parametrize(("logit", "is_a_tie"), [(1e-3, True), (0.5, False)])
def test_a_pixel_on_the_threshold_beside_masks_that_may_vanish_or_appear(logit, is_a_tie):
    logits = torch.tensor([[[1, logit]], [[-1, 1e-3]], [[-1, -1e-3]]])
    found = MasksOrNothing()([logits])
    found[0]["masks"][0, 0, 0, 1] = False
    with contextlib.nullcontext() if is_a_tie else pytest.raises(AssertionError, match="masks off"):
        assert_detected(MasksOrNothing(), [logits], found)
