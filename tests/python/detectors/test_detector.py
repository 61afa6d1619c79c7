"""What every detector has in common, on torchvision's models."""

import copy
import ctypes
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import models
from torchvision.transforms.functional import to_pil_image

import boxwright
from agreement import assert_detected
from boxwright._detectors.pillow import resized_as_by_pillow
from pipelines import assert_compiles, assert_deploys, assert_is_the_pipeline, photos
from saving import CLASS_NAMES, installed, records_in, run_program, tiny_mask_rcnn
from support import assert_same, check, narrow_detector


def tiny_detector(**options):
    return boxwright.detector(tiny_mask_rcnn(), class_names=CLASS_NAMES, **options)


def with_thresholds(model, score, iou):
    model = copy.deepcopy(model)
    head = getattr(model, "roi_heads", model)
    head.score_thresh, head.nms_thresh = score, iou
    return model


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("detector") / "model.bxw"
    boxwright.export(tiny_detector(), (photos()[:1],), path)
    return path


@pytest.mark.parametrize(
    "make", [tiny_mask_rcnn, lambda: narrow_detector("retinanet_resnet50_fpn")], ids=["rcnn", "dense"]
)
@torch.no_grad()
def test_it_is_the_model_on_one_image_at_a_time(make):
    model = make()
    head = getattr(model, "roi_heads", model)
    before = head.score_thresh, head.nms_thresh
    assert tuple(boxwright.detector(model).thresholds().values()) == before
    other = with_thresholds(model, 0.01, 0.3)
    detector = boxwright.detector(model, score_threshold=0.01, iou_threshold=0.3)
    assert_is_the_pipeline(detector, lambda image, _threshold: other([image / 255])[0])
    assert (head.score_thresh, head.nms_thresh) == before


def test_it_compiles_and_deploys(tmp_path):
    assert_compiles(tiny_detector())
    assert_deploys(tiny_detector(), tmp_path)


def test_a_compiled_detector_follows_its_thresholds():
    detector, images = tiny_detector(), photos()[:1]
    fast = boxwright.compile(detector, strict=True)
    scores = fast(images)[0]["scores"]
    detector.score_threshold = float(scores[1:3].mean())
    assert len(fast(images)[0]["scores"]) == 2 < len(scores)


def test_verify_can_follow_its_decisions_from_run_to_run():
    """Each call makes another twin of the model, with the thresholds."""
    verification = boxwright.verify(tiny_detector(), (photos()[:1],))
    assert verification.ok
    assert "no float64 reference" not in str(verification)


def test_the_thresholds_hold_when_a_part_runs_in_pytorch():
    model, images = copy.deepcopy(tiny_mask_rcnn()), photos()[:1]
    model.roi_heads.box_head.register_forward_hook(
        lambda _module, _args, result: result + 0 * result.new_ones(()).lgamma()
    )
    detector = boxwright.detector(model, iou_threshold=0)
    with pytest.warns(boxwright.FallbackWarning, match="lgamma"):
        (result,) = assert_detected(detector, images, boxwright.compile(detector)(images))
    assert 0 < result.found < len(tiny_detector()(images)[0]["scores"])


def test_it_survives_a_pickle():
    assert_same(pickle.loads(pickle.dumps(tiny_detector()))(photos()), tiny_detector()(photos()), tolerance=0)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_bad_image_is_named(compiled):
    detector = boxwright.compile(tiny_detector(), strict=True) if compiled else tiny_detector()
    for images, cause in [
        (torch.rand(3, 9, 9), r"pass one image as \[image\]"),
        ([torch.rand(9, 9, 3)], r"3 x height x width, got \[9, 9, 3\]"),
        ([torch.rand(1, 9, 9)], "3 x height x width"),
        ([torch.zeros(3, 9, 9, dtype=torch.int64)], "got torch.int64"),
        ([torch.rand(3, 0, 9)], "at least one pixel"),
        (["photo.jpg"], "as a tensor, got str"),
    ]:
        with pytest.raises(boxwright.InputError, match=cause):
            detector(images)
    assert detector([]) == []


def test_a_bad_model_or_option_is_named():
    with pytest.raises(boxwright.UnsupportedError, match=r"got torch\.nn\.modules\.conv\.Conv2d"):
        boxwright.detector(torch.nn.Conv2d(1, 1, 1))
    with pytest.raises(boxwright.UnsupportedError, match="SqueezeNet is not a detection model"):
        boxwright.detector(models.squeezenet1_1())
    with pytest.raises(TypeError, match="torchvision has no option 'imgsz'"):
        tiny_detector(imgsz=320)
    for value in (-0.1, 2, float("nan"), "0.5", True):
        with pytest.raises(ValueError, match="score_threshold: expected a number from 0 to 1"):
            tiny_detector(score_threshold=value)


def test_no_library_is_imported_to_recognise_a_model():
    script = (
        "import sys, torch, boxwright\n"
        "try: boxwright.detector(torch.nn.ReLU())\n"
        "except boxwright.Error: print({'ultralytics', 'rfdetr', 'transformers'} & {*sys.modules})"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "set()\n"


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_resizing_gives_pillows_bytes(mode):
    images = [torch.randint(256, (3, *size), dtype=torch.uint8) for size in ((37, 53), (200, 11), (1, 1), (40, 120))]
    for image in images:
        photo, resample = to_pil_image(image), Image.Resampling[mode.upper()]
        found = resized_as_by_pillow(image, (40, 60), mode).permute(1, 2, 0).int().numpy()
        assert (found == np.array(photo.resize((60, photo.height), resample).resize((60, 40), resample))).all()
        assert mode == "bicubic" or abs(found - np.array(photo.resize((60, 40), resample))).max() <= 1
    check(lambda image: resized_as_by_pillow(image, (40, 60), mode), *zip(images), tolerance=0)


@pytest.mark.parametrize(("score", "iou"), [(0.05, 0.5), (0.6, 0.5), (0.3, 0.05)])
def test_thresholds_are_set_when_loading(file, score, iou):
    images, saved = photos()[:2], boxwright.load(file, score_threshold=score, iou_threshold=iou)
    found = saved(images)
    for image, result in zip(images, found, strict=True):
        assert_detected(with_thresholds(tiny_mask_rcnn(), score, iou), [image / 255], [result])
    assert_same(pickle.loads(pickle.dumps(saved))(images), found, tolerance=0)
    assert (saved.score_threshold, saved.iou_threshold) == (score, iou)


def test_each_threshold_has_an_effect(file):
    def count(**thresholds):
        return sum(len(result["scores"]) for result in boxwright.load(file, **thresholds)(photos()))

    assert count(score_threshold=0.9) < count() > count(iou_threshold=0)
    assert (boxwright.load(file).score_threshold, boxwright.load(file).iou_threshold) == (0.3, 0.5)


def test_a_model_without_the_setting_says_so(tmp_path):
    path = tmp_path / "bare.bxw"
    boxwright.export(tiny_mask_rcnn(), ([photos()[0] / 255],), path)
    assert boxwright.load(path).score_threshold is None
    with pytest.raises(boxwright.InputError, match="score_threshold: the model has no such setting"):
        boxwright.load(path, score_threshold=0.5)
    with pytest.raises(ValueError, match="iou_threshold: expected a number from 0 to 1"):
        boxwright.load(path, iou_threshold=1.5)
    with pytest.raises(boxwright.InputError, match="expected float32"):
        boxwright.load(path)(photos())
    refused = run_program(path, tmp_path, "--iou-threshold", "0.5")
    assert refused.returncode == 2
    assert "iou_threshold: the model has no such setting" in refused.stderr


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_a_file_takes_any_float_with_any_strides(file, dtype):
    image, saved = (photos()[0] / 255).to(dtype).permute(1, 2, 0).contiguous().permute(2, 0, 1), boxwright.load(file)
    assert_same(saved([image]), saved([image.float().contiguous()]), tolerance=0)


def test_the_c_api_sets_thresholds(file):
    (path,) = installed().glob("lib*/**/libboxwright.so")
    library, model = ctypes.CDLL(path), ctypes.c_void_p()
    library.boxwright_load_with_thresholds.restype = ctypes.c_void_p
    library.boxwright_property.restype = library.boxwright_error_message.restype = ctypes.c_char_p

    def load(iou):
        return library.boxwright_load_with_thresholds(
            bytes(file), 1, None, ctypes.byref(ctypes.c_double(iou)), ctypes.byref(model)
        )

    error = ctypes.c_void_p(load(float("nan")))
    assert b"iou_threshold: expected a number from 0 to 1" in library.boxwright_error_message(error)
    library.boxwright_error_free(error)
    assert load(0.25) is None
    assert [library.boxwright_property(model, name) for name in (b"score_threshold", b"iou_threshold")] == [
        b"0.3",
        b"0.25",
    ]
    library.boxwright_model_free(model)


def test_the_runner_sets_thresholds_and_resumes_only_with_the_same(tmp_path):
    path, image, output = tmp_path / "model.bxw", tmp_path / "photo.png", tmp_path / "results.jsonl"
    boxwright.export(tiny_detector(score_threshold=0.99), (photos()[:1],), path)
    to_pil_image(photos()[0]).save(image)
    scores = boxwright.load(path, score_threshold=0.1, iou_threshold=0.1)(photos()[:1])[0]["scores"]
    flags = [path, image, "-o", output, "--score-threshold", repr(float(scores[-1]))]
    assert run_program(*flags, "--iou-threshold", "0.1").returncode == 0
    assert scores[-1] < 0.99
    assert torch.equal(torch.tensor(records_in(output.read_text())[0]["scores"]), scores)
    assert run_program(*flags, "--iou-threshold", "0.1", "--resume").returncode == 0
    assert (
        "made with --iou-threshold 0.1, but this run has no --iou-threshold" in run_program(*flags, "--resume").stderr
    )
    assert run_program(path, image, "--iou-threshold", "1.5").returncode == 2
