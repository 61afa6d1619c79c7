import math

import pytest
import torch
import torch.nn.functional as F
from torchvision import ops
from torchvision.models.detection import roi_heads

import boxwright
from boxwright._capture.session import current_session
from boxwright._detectors.opencv import resized_as_by_opencv
from support import assert_same, check, mask_head, random_boxes


def degenerate_boxes(count):
    """Inverted, zero-area and negative ones among the rest."""
    boxes = torch.randint(-20, 20, (count, 4)).float()
    boxes[::5, 2] = boxes[::5, 0]
    return boxes


def nms_by_class(boxes, scores, classes, threshold):
    members = [torch.where(classes == label)[0] for label in classes.unique()]
    kept = torch.cat(
        [torch.zeros(0, dtype=torch.int64), *(m[ops.nms(boxes[m], scores[m], threshold)] for m in members)]
    )
    return kept[scores[kept].argsort(descending=True)]


def test_nms_on_any_number_of_boxes():
    check(
        lambda boxes, scores: ops.nms(boxes, scores, 0.4), *((random_boxes(n), torch.rand(n)) for n in (50, 0, 1, 700))
    )


def test_nms_ties_go_to_the_lowest_index():
    fast = boxwright.compile(ops.nms, strict=True)
    near = torch.tensor([[0, 0, 10, 10], [0, 0, 10, 10.1], [0, 0, 10.1, 10]])
    assert fast(near, torch.ones(3), 0.5).tolist() == [0]
    pairs = (torch.arange(5000) // 2 * 20.0)[:, None] + torch.tensor([0, 0, 10, 10])
    assert fast(pairs, torch.ones(5000), 0.5).tolist() == list(range(0, 5000, 2))


@pytest.mark.parametrize(("second", "threshold"), [([0, 0, 1, 1], 0.5), ([2, 0, 3, 1], 0.0)])
def test_nms_keeps_boxes_at_the_threshold(second, threshold):
    boxes = torch.tensor([[0.0, 0, 2, 1], second])
    assert boxwright.compile(ops.nms, strict=True)(boxes, torch.tensor([0.9, 0.8]), threshold).tolist() == [0, 1]


def test_our_own_batched_nms():
    check(boxwright.ops.batched_nms, (degenerate_boxes(300), torch.rand(300), torch.randint(4, (300,)), 0.3))


def test_nms_on_degenerate_boxes():
    check(lambda boxes, scores: ops.nms(boxes, scores, 0.3), (degenerate_boxes(300), torch.rand(300)))


@pytest.mark.parametrize("make_boxes", [random_boxes, degenerate_boxes])
def test_batched_nms_is_nms_class_by_class(make_boxes):
    fast = boxwright.compile(lambda *args: ops.batched_nms(*args, 0.3), strict=True)
    for count in (200, 0, 3000):
        args = make_boxes(count), torch.randperm(count).float(), torch.randint(5, (count,))
        assert_same(fast(*args), nms_by_class(*args, 0.3))
    assert boxwright.stats(fast).compilations == 1


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("sampling_ratio", [-1, 0, 2])
def test_roi_align_on_a_ramp(aligned, sampling_ratio):
    ramp = torch.arange(2 * 3 * 10 * 12.0).view(2, 3, 10, 12) / 100
    rois = torch.tensor(
        [
            [0, 1, 1, 15, 13],
            [1, 4.2, 4.2, 4.5, 4.4],  # Under a pixel.
            [1, -6, 10, 40, 33],  # Over the edge.
            [0, 9, 9, 3, 2],  # Inverted.
            [0, 5, 5, 5, 5],
            [1, -9, -9, -3, -3],
        ]
    )
    check(lambda x, r: ops.roi_align(x, r, (3, 4), 0.5, sampling_ratio, aligned), (ramp, rois), (ramp, rois[:0]))


def test_roi_align_takes_a_list_of_boxes():
    pool = ops.RoIAlign(5, 0.25, 2)
    check(pool, *((torch.randn(2, 9, 30, 31), [random_boxes(a), random_boxes(b)]) for a, b in ((4, 2), (0, 1))))


@pytest.mark.parametrize("sampling_ratio", [-1, 2])
@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf, 1e30, -1e30])
def test_a_wild_roi_gives_finite_values_and_spares_the_others(bad, sampling_ratio):
    x = torch.rand(1, 4, 20, 20)
    good = torch.tensor([[0.0, 2, 2, 9, 9]])
    rois = good.repeat(5, 1)
    rois[range(1, 5), range(1, 5)] = bad
    pooled = boxwright.compile(ops.roi_align, strict=True)(x, rois, 3, 1.0, sampling_ratio)
    assert pooled.isfinite().all()
    assert_same(pooled[:1], ops.roi_align(x, good, 3, 1.0, sampling_ratio))


@pytest.mark.parametrize("image", [-1, 2])
def test_a_roi_of_no_image_is_an_error(image):
    fast = boxwright.compile(lambda x, rois: ops.roi_align(x, rois, 3), strict=True)
    rois = torch.tensor([[0.0, 1, 1, 5, 5], [image, 1, 1, 5, 5]])
    message = rf"box 1 names image {image}, but the batch has 2 images \(0 to 1\)\n  at roi_align.py:\d+"
    with pytest.raises(boxwright.InputError, match=message):
        fast(torch.rand(2, 3, 8, 8), rois)
    assert fast(torch.rand(2, 3, 8, 8), rois[:1]).shape == (1, 3, 3, 3)


def test_multi_scale_roi_align():
    def arguments(side, count):
        maps = {
            name: torch.randn(1, 5, side // stride, side // stride) for name, stride in (("a", 8), ("b", 16), ("c", 32))
        }
        return maps, [random_boxes(count, side)]

    pool = ops.MultiScaleRoIAlign(["a", "b", "c"], 4, 2)
    check(
        lambda maps, boxes: pool(maps, boxes, [(maps["a"].shape[2] * 8,) * 2]), arguments(1024, 60), arguments(512, 0)
    )


def test_paste_masks():
    def paste(masks, boxes, image):
        return roi_heads.paste_masks_in_image(masks, boxes, image.shape)

    sizes = ((7, 90, 120), (0, 30, 20), (3, 1, 1))
    check(
        paste, *((torch.rand(n, 1, 28, 28), random_boxes(n, min(h, w) * 0.6), torch.empty(h, w)) for n, h, w in sizes)
    )


@pytest.mark.parametrize("threshold", [0.5, -1])
def test_sampled_pasting_is_grid_sampling(threshold):
    def paste(masks, boxes):
        arguments = {"masks": masks, "boxes": boxes, "size": (90, 120), "threshold": threshold}
        return current_session().call("paste_sampled_masks", arguments)[0]

    masks, boxes = torch.rand(5, 28, 28), random_boxes(5) - 10
    centres = torch.stack(torch.meshgrid(torch.arange(120), torch.arange(90), indexing="xy"), 2) + 0.5
    low, high = boxes[:, None, None].chunk(2, 3)
    samples = F.grid_sample(masks[:, None], (centres - low) / (high - low) * 2 - 1, align_corners=False)[:, 0]
    least, most = ((samples + d) >= threshold if threshold > 0 else ((samples + d) * 255).byte() for d in (-1e-4, 1e-4))
    found = boxwright.compile(paste, strict=True)(masks, boxes)
    assert found.dtype == least.dtype
    assert ((found == least) | (found == most)).all()


def locate_keypoints(maps, boxes):
    return roi_heads.heatmaps_to_keypoints(maps, boxes)


def test_keypoints_of_any_number_of_people_of_any_size():
    def people(count):
        boxes = random_boxes(count, 400)
        boxes[1:2, 2:] = boxes[1:2, :2] + torch.tensor([0.3, 70])
        return torch.randn(count, 17, 56, 56), boxes

    check(locate_keypoints, people(1), people(0), people(10))


@pytest.mark.parametrize("bad", [math.nan, math.inf, 1e30])
def test_keypoints_of_a_wild_box_are_an_error(bad):
    with pytest.raises(boxwright.InputError, match="keypoints: box 1 is"):
        boxwright.compile(locate_keypoints, strict=True)(
            torch.randn(2, 3, 8, 8), torch.tensor([[0, 0, 5, 5], [0, 0, bad, 5]])
        )


ON_BOXES = {
    "nms": lambda x, boxes: ops.nms(boxes, x[:, 0, 0, 0], 0.1),
    "roi_align": lambda x, boxes: ops.roi_align(x[:1], [boxes], 3, 1 / 64),
    "roi_pool": lambda x, boxes: ops.roi_pool(x[:1], [boxes], 3, 1 / 64),
    "ps_roi_align": lambda x, boxes: ops.ps_roi_align(x[:1], [boxes], 2, 1 / 64),
    "ps_roi_pool": lambda x, boxes: ops.ps_roi_pool(x[:1], [boxes], 2, 1 / 64),
    "paste_masks": lambda x, boxes: roi_heads.paste_masks_in_image(x[:, :1], boxes, (700, 700)),
    "keypoints": locate_keypoints,
}


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("narrow_values", "narrow_boxes"), [(True, True), (True, False), (False, True)])
@pytest.mark.parametrize("name", ON_BOXES)
def test_box_arithmetic_is_float32_whatever_the_dtypes(name, narrow_values, narrow_boxes, half):
    x = torch.rand(6, 4, 12, 12).to(half if narrow_values else torch.float32)
    boxes = random_boxes(6, 600).to(half if narrow_boxes else torch.float32)
    expected = ON_BOXES[name](x.float(), boxes.float())
    found = boxwright.compile(ON_BOXES[name], strict=True)(x, boxes)
    if name in ("nms", "keypoints"):
        assert_same(found, expected)
    else:
        assert_same(found, expected.to(x.dtype), torch.finfo(half).eps if narrow_values else 2e-5)


@pytest.mark.parametrize("first", [0, 3])
def test_an_empty_activation_goes_through_the_mask_head(first):
    head = mask_head()
    fast = check(head, *((torch.randn(count, 256, 14, 14),) for count in (first, 3 - first, 1)), tolerance=1e-4)
    assert fast(torch.empty(0, 256, 14, 14)).shape == (0, 91, 28, 28)


def test_bytes_are_resized_by_a_kernel_as_by_tensor_ops():
    def resized(image, like):
        return resized_as_by_opencv(image, like.shape)

    fast = boxwright.compile(resized, strict=True)
    for before, after in [((40, 57), (23, 31)), ((9, 7), (64, 50)), ((1, 1), (3, 2)), ((30, 2), (1, 90))]:
        image, like = torch.randint(256, (3, *before), dtype=torch.uint8), torch.empty(after)
        assert torch.equal(fast(image, like), resized(image, like))
