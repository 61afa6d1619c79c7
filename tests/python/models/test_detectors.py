import copy
import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torchvision import tv_tensors
from torchvision.models.detection import transform

import boxwright
from agreement import assert_agree, assert_detected, photo_without_ties
from support import DETECTORS, assert_same, compilations, compiled_detector, narrow_detector, small_detector, steps_of
from tools.workload import PHOTOS, build, photo

MASK_RCNN = DETECTORS[0]


def silenced(name, *others):
    """A copy of the detector whose threshold no score of a faint photo reaches beside `others`, and that photo."""
    # The narrow FCOS scores that photo above all others.
    make = small_detector if name == "fcos_resnet50_fpn" else narrow_detector
    model, faint = copy.deepcopy(make(name)), photo() * 0.05 + 0.45
    owner = getattr(model, "roi_heads", model)
    with torch.no_grad():
        owner.score_thresh = max([owner.score_thresh, *(model([faint, *others])[0]["scores"] * 1.02).tolist()])
    return model, faint


@pytest.mark.parametrize("name", DETECTORS)
def test_one_graph_serves_the_photos_and_other_sizes(name):
    model = small_detector(name)
    fast = boxwright.compile(model, strict=True, options={"threads": 2})
    assert_agree(model, fast, [photo(size=(480, 640))])
    assert_agree(model, fast, *([photo(each)] for each in PHOTOS))
    sizes = [(640, 480), (333, 500), (64, 900), (900, 64), (200, 200), (9, 11)]
    assert_agree(model, fast, *([photo(size=size)] for size in sizes))
    assert compilations(fast) == 1


@pytest.mark.full
@pytest.mark.parametrize("name", DETECTORS)
def test_agreement_at_full_size(name):
    model = build(name)
    fast = boxwright.compile(model, strict=True)
    assert_agree(model, fast, *([photo(each)] for each in PHOTOS))
    assert_agree(model, fast, *([photo(size=(height, 427))] for height in (305, 322, 334)))
    assert compilations(fast) == 1


@pytest.mark.parametrize("empty_first", [True, False])
@pytest.mark.parametrize("name", DETECTORS)
def test_nothing_detected(name, empty_first):
    model, faint = silenced(name)
    fast = boxwright.compile(model, strict=True)
    results = assert_agree(model, fast, *[[faint], [photo()]][:: 1 if empty_first else -1])
    assert results[0 if empty_first else 1].expected == 0
    nothing = torch.no_grad()(fast)([faint])[0]
    assert (nothing["boxes"].shape, nothing["labels"].dtype) == ((0, 4), torch.int64)
    assert name != MASK_RCNN or nothing["masks"].shape == (0, 1, *faint.shape[1:])
    assert compilations(fast) == 1


@pytest.mark.parametrize("name", [MASK_RCNN, "fcos_resnet50_fpn"])
def test_a_ragged_batch_with_an_empty_image_in_each_place(name):
    others = [photo(size=(300, 500)), photo("chelsea.png", (280, 450))]
    model, faint = silenced(name, *others)
    fast = boxwright.compile(model, strict=True)
    results = assert_agree(model, fast, *([*others[:place], faint, *others[place:]] for place in range(3)))
    assert [results[4 * place].expected for place in range(3)] == [0, 0, 0]
    assert compilations(fast) == 1


@pytest.mark.parametrize("name", [MASK_RCNN, "fcos_resnet50_fpn"])
@torch.no_grad()
def test_verifying_leaves_the_program_that_users_get(name, monkeypatch):
    """This suite runs with BOXWRIGHT_VERIFY=1."""

    def compiled(verify):
        monkeypatch.setenv("BOXWRIGHT_VERIFY", verify)
        fast = boxwright.compile(narrow_detector(name), strict=True)
        return fast([photo()]), steps_of(fast)

    assert_same(compiled("1"), compiled("0"), tolerance=0)


def test_no_proposals():
    model = copy.deepcopy(narrow_detector(MASK_RCNN))
    model.rpn.score_thresh = 2.0
    assert boxwright.compile(model, strict=True)([photo()])[0]["masks"].shape == (0, 1, 400, 600)


@pytest.mark.parametrize("name", DETECTORS)
def test_a_flat_image_gives_a_valid_result(name):
    result = compiled_detector(name)([torch.zeros(3, 100, 150)])[0]
    boxes, scores = result["boxes"], result["scores"]
    assert len(boxes) == len(scores) == len(result["labels"])
    assert (scores.diff() <= 0).all()
    assert ((boxes >= 0) & (boxes <= torch.tensor([150.01, 100.01] * 2))).all()


@pytest.mark.usefixtures("_two_threads")
def test_the_resized_shape_is_eagers():
    """On one thread, eager resizes photos with another kernel, which rounds differently."""
    resize = transform.GeneralizedRCNNTransform(800, 1333, [0.4] * 3, [0.2] * 3).eval()
    fast = boxwright.compile(resize, strict=True)
    for size in [(427, 640), (305, 400), (322, 400), (334, 400), (400, 305), (64, 900)]:
        found, expected = fast([photo(size=size)])[0], resize([photo(size=size)])[0]
        assert found.image_sizes == expected.image_sizes
        assert_same(found.tensors, expected.tensors)
    assert compilations(fast) == 1


@torch.no_grad()
def test_input_layouts():
    fast, image = compiled_detector(MASK_RCNN), photo()[:, 20:300, 30:500]
    expected = fast([image.contiguous()])
    assert len(expected[0]["scores"]) > 0
    for images in (
        [image],
        [image.permute(1, 2, 0).contiguous().permute(2, 0, 1)],
        image[None],
        (tv_tensors.Image(image),),
    ):
        assert_same(fast(images), expected, tolerance=0)


@torch.no_grad()
def test_new_weights_and_thresholds_take_effect():
    model = copy.deepcopy(narrow_detector(MASK_RCNN))
    fast = boxwright.compile(model, strict=True)
    counts = [assert_agree(model, fast, [photo()])[0].expected]
    model.roi_heads.box_predictor.cls_score.bias[0] -= 0.5
    counts.append(assert_agree(model, fast, [photo()])[0].expected)
    assert compilations(fast) == 1
    model.roi_heads.detections_per_img = 7
    counts.append(assert_agree(model, fast, [photo()])[0].expected)
    assert counts[1] > counts[0] > counts[2] == 7


@torch.no_grad()
def test_a_model_that_has_never_run_compiles_once():
    model = copy.deepcopy(narrow_detector(MASK_RCNN))
    for pooler in (model.roi_heads.box_roi_pool, model.roi_heads.mask_roi_pool):
        pooler.scales = pooler.map_levels = None
    fast = boxwright.compile(model, strict=True)
    assert_agree(model, fast, [photo()])
    fast([photo("rocket.jpg")])
    assert compilations(fast) == 1


def test_grad_modes_agree_and_scores_have_eagers_gradient():
    model = copy.deepcopy(narrow_detector("fasterrcnn_resnet50_fpn"))
    fast = boxwright.compile(model, strict=True)
    images = [photo_without_ties(model, torch.enable_grad()(fast))]
    assert_detected(model, images, torch.inference_mode()(fast)(images))
    (found,) = fast(images)
    assert_detected(model, images, [found])
    assert [key for key, value in found.items() if value.requires_grad] == ["boxes", "scores"]

    bias = model.roi_heads.box_predictor.cls_score.bias
    found["scores"].sum().backward()
    assert_same(bias.grad, torch.autograd.grad(model(images)[0]["scores"].sum(), bias)[0], 1e-3)
    assert compilations(fast) == 2


def test_eager_calls_on_other_threads_are_not_disturbed_by_a_capture():
    model, image = narrow_detector(MASK_RCNN), photo(size=(60, 200))
    run = torch.no_grad()(lambda each: each([image])[0])
    expected = run(model)
    with ThreadPoolExecutor(3) as pool:
        first, compiled, *others = pool.map(run, [model, boxwright.compile(model, strict=True), *[model] * 30])
    assert_same([first, *others], [expected] * 31)
    assert_detected(model, [image], [compiled])


BAD_INPUTS = {
    "rank": (lambda: [torch.rand(50, 60)], ValueError, r"list of 3d tensors.*images\[0\]: float32\[50, 60\]"),
    "batch in a list": (lambda: [torch.rand(1, 3, 50, 60)], ValueError, r"list of 3d.*images\[0\]: float32\[1, 3, 50"),
    "integers": (lambda: [photo().byte()], TypeError, r"floating type.*images\[0\]: uint8"),
    "float64": (lambda: [photo().double()], RuntimeError, r"float64.*images\[0\]: float64"),
    "channels": (lambda: [torch.rand(4, 50, 60)], RuntimeError, r"sizes 4 and 3 differ.*at transform.*images\[0\]"),
    "empty list": (list, IndexError, "images: an empty list"),
    "no pixels": (lambda: [torch.rand(3, 0, 60)], RuntimeError, r"zero.*images\[0\]: float32\[3, 0, 60\]"),
    "too thin": (lambda: [torch.rand(3, 1, 4000)], RuntimeError, r"a side of 1 would become 0.*images\[0\]"),
    "array": (lambda: [photo().numpy()], boxwright.UnsupportedError, r"images\[0\]: ndarray"),
    "huge": (lambda: [torch.zeros(()).expand(3, 400_000, 400_000)], MemoryError, r"out of memory.*images\[0\]"),
}


@pytest.mark.parametrize("case", BAD_INPUTS)
@torch.no_grad()
def test_bad_input_is_named_and_the_next_call_works(case):
    make_images, kind, message = BAD_INPUTS[case]
    fast, good = compiled_detector(MASK_RCNN), [photo(size=(60, 200))]
    expected = fast(good)
    with pytest.raises(boxwright.Error, match=f"(?s){message}") as caught:
        fast(make_images())
    assert isinstance(caught.value, kind)
    assert_same(fast(good), expected, tolerance=0)


def test_a_grey_image_broadcasts_as_in_eager():
    model = copy.deepcopy(narrow_detector(MASK_RCNN))
    model.roi_heads.score_thresh = 0.001
    assert_agree(model, boxwright.compile(model, strict=True), [photo()[:1]])


@pytest.mark.parametrize("name", DETECTORS)
def test_nan_pixels_give_eagers_result(name):
    spotted = photo(size=(100, 900))
    spotted[:, 50, 3] = math.nan
    batches = [[spotted], [torch.full((3, 60, 200), math.nan)]]
    assert_agree(narrow_detector(name), compiled_detector(name), *batches, finds_something=False)
