"""detectron2 logs from inside `forward` while it trains, so its modules are compiled one by one."""

import pytest
import torch
from detectron2.structures import BitMasks, Boxes, Instances
from detectron2.utils.events import EventStorage
from zoo import assert_detected, narrow_detector, picture

import boxwright
from agreement import assert_trains_alike, is_exact
from boxwright._cli.ground_truth import made_up_targets
from support import assert_same, compilations


def labelled(index):
    example = picture(index)
    size = example["image"].shape[1:]
    (target,) = made_up_targets(None, [example["image"]], torch.Generator().manual_seed(index))
    masks = BitMasks(torch.rand(4, *size) < 0.5)
    truth = Instances(tuple(size), gt_boxes=Boxes(target["boxes"]), gt_classes=target["labels"], gt_masks=masks)
    return [{**example, "instances": truth}]


def step(model, call, batch):
    model.zero_grad()
    torch.manual_seed(1)
    losses = call(batch)
    sum(losses.values()).backward()
    return losses, torch.cat([weight.grad.flatten() for weight in model.parameters() if weight.requires_grad])


def assert_steps_agree(model, fast, batch):
    losses, found = step(model, fast, batch)

    def compare_steps(around_eager):
        with around_eager:
            expected_losses, expected = step(model, model, batch)
        assert_same(losses, expected_losses, 2e-3)
        assert (found - expected).norm() < 3e-2 * expected.norm()

    with EventStorage():
        assert_trains_alike(compare_steps, model, model.proposal_generator, (batch,))


@pytest.mark.filterwarnings("ignore::boxwright.FallbackWarning")
@torch.enable_grad()
def test_mask_rcnn_trains_in_parts_and_stops_compiling():
    fewer = {"MODEL.RPN.POST_NMS_TOPK_TRAIN": 50, "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE": 16}
    model = narrow_detector(overrides=fewer).train()
    fast, counts = boxwright.compile(model), []
    with EventStorage() as storage:
        for index in (0, 1, 2, 3, 4, 0, 1):
            assert_steps_agree(model, fast, labelled(index))
            counts.append(boxwright.stats(fast))
            storage.step()
    assert compilations(fast) > 0
    assert counts[-1] == counts[-3]
    assert len(storage.history("roi_head/num_fg_samples").values()) == 7  # Eager's steps have a storage of their own.


@torch.enable_grad()
def test_scores_in_eval_mode_have_eagers_gradient():
    model = narrow_detector()
    fast, weight = boxwright.compile(model, strict=True), model.backbone.fpn_output2.weight
    batches = ([picture(index)] for index in range(5))
    without_ties = next(batch for batch in batches if is_exact(*assert_detected(model, batch, fast(batch))))
    found, expected = (
        torch.autograd.grad(call(without_ties)[0]["instances"].scores.sum(), weight)[0] for call in (fast, model)
    )
    assert (found - expected).norm() < 3e-2 * expected.norm()
