"""`boxwright.detector` against the `predict` of ultralytics."""

import functools
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.nn.functional import pad

import boxwright
from boxwright._agreement.matching import UNDECIDED, compare, pairs_of
from boxwright._cli.main import main
from boxwright._torch.patching import Patch, patched
from pipelines import assert_compiles, assert_deploys, assert_is_the_pipeline, photos
from support import built_once, compilations
from tools import yolo

SIDE = 128
FULL = pytest.mark.full
TASKS = "", "-seg", "-pose", "-obb"
# Each with whether it is to use its end-to-end head.
QUICK = [("yolo11n", False), ("yolov8n-seg", False), ("yolo11n-obb", False), ("yolo26n-pose", True)]
MODELS = [(f"{family}{task}", False) for family in ("yolov8n", "yolo11n", "yolo26n") for task in TASKS]
MODELS += [(f"yolo26n{task}", True) for task in TASKS]
OTHERS = [("yolov10n", True), ("yolov10n", False), ("yolov8n-rtdetr", False), ("rtdetr-l", False)]
OTHERS += [(name, False) for name in ("yolov3-tiny", "yolov5n", "yolov6n", "yolov9t", "yolo12n", "yolov8n-p6")]
OTHERS += [("yolov8n-worldv2", False), ("yolov8n-ghost-p2", False)]


@built_once
def fitted(name):
    return yolo.build(name, SIDE, detections=40)


def as_opencv(image):
    return np.ascontiguousarray(image.flip(0).permute(1, 2, 0).numpy())


def predicted(model, image, threshold, **options):
    undecided = [torch.zeros(0, *image.shape[1:], dtype=torch.bool)]

    def masks_and_their_edges(original, prototypes, coefficients, *others):
        """A prototype of ones shifts every logit."""
        with_ones = torch.cat([prototypes, torch.ones_like(prototypes[:1])])
        wide, narrow = (original(with_ones, pad(coefficients, (0, 1), value=by), *others) for by in (1e-3, -1e-3))
        masks = original(prototypes, coefficients, *others)
        undecided.append((wide != narrow)[masks.flatten(1).any(1).bool()])
        return masks

    with patched(Patch(yolo.library().utils.ops, "process_mask_native", masks_and_their_edges)):
        (result,) = model.predict(as_opencv(image), conf=threshold, retina_masks=True, verbose=False, **options)
    rows = result.boxes if result.obb is None else result.obb
    found = {"boxes": rows.xyxy, "scores": rows.conf, "labels": rows.cls.long()}
    if model.task == "segment":
        masks = result.masks.data if result.masks else torch.zeros(0, *image.shape[1:])
        found["masks"], found[UNDECIDED] = masks[:, None].bool(), undecided[-1][:, None]
    if model.task == "pose":
        points = result.keypoints.data
        found["keypoints"] = torch.cat([points, torch.ones_like(points)], 2)[..., :3]
    return found if result.obb is None else found | {"rotated_boxes": rows.xywhr}


@pytest.mark.parametrize(
    ("name", "is_end_to_end"),
    [each if each in QUICK else pytest.param(*each, marks=FULL) for each in (*MODELS, *OTHERS)],
)
def test_from_photo_to_result(name, is_end_to_end, tmp_path):
    model, options = fitted(name), {"nms": False if is_end_to_end else None}
    detector = boxwright.detector(model, **options)
    assert (detector.iou_threshold is None) == (is_end_to_end or "rtdetr" in name)
    assert (detector.score_threshold, detector.class_names) == (0.25, list(model.names.values()))
    assert_is_the_pipeline(detector, functools.partial(predicted, model, **options))
    assert_compiles(detector)
    assert_deploys(detector, tmp_path)


@pytest.mark.parametrize(
    ("name", "key"),
    [("yolo11n-obb", "rotated_boxes"), ("yolo26n-pose", "keypoints")],
)
def test_what_a_task_adds_is_the_librarys(name, key):
    model, image = fitted(name), photos()[0]
    (found,), expected = boxwright.detector(model)([image]), predicted(model, image, 0.25, nms=None)
    theirs, ours = map(list, zip(*pairs_of(expected, found), strict=True))
    assert len(ours) >= 5
    torch.testing.assert_close(found[key][ours], expected[key][theirs], rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize(("name", "is_end_to_end"), QUICK)
def test_only_the_scores_are_computed_everywhere(name, is_end_to_end):
    detector = boxwright.detector(fitted(name), nms=False if is_end_to_end else None)
    detector.score_threshold = 0.99
    with torch.no_grad():
        kernels = boxwright.profile(boxwright.compile(detector, strict=True), photos()[:1]).kernels
    branches = [each for each in kernels if each.name == "conv" and re.search(r"cv[24](_kpts)?\.\d\b", each.module)]
    assert len(branches) >= 9
    assert all("sparse" in each.detail for each in branches)
    assert sum(each.executed_flops for each in branches) < sum(each.flops for each in branches) / 20


@pytest.mark.parametrize("size", [(400, 600), (5, 7), (1280, 960), (333, 1001), (1, 900), (96, 128), (127, 128)])
def test_the_network_gets_the_librarys_very_pixels(size):
    model, seen = fitted("yolo11n"), []
    image = torch.randint(0, 256, (3, *size), dtype=torch.uint8)
    with model.model.model[0].register_forward_pre_hook(lambda _layer, args: seen.append(args[0])):
        boxwright.detector(model)([image])
    predicted(model, image, 0.25)
    assert torch.equal(seen[0], model.predictor.preprocess([as_opencv(image)]))


@pytest.mark.parametrize("height", range(88, 97))
def test_masks_for_each_padding(height):
    model, image = fitted("yolov8n-seg"), photos()[0][:, :height, :SIDE]
    result = compare(predicted(model, image, 0.25), boxwright.detector(model)([image])[0])
    assert result.holds(), result
    assert result.matched >= 5


@pytest.mark.parametrize(
    "options",
    [{"imgsz": (90, 160)}, {"max_det": 5}, {"agnostic_nms": True, "iou": 0.3}, {"classes": list(range(0, 80, 2))}],
)
def test_the_options_are_those_of_predict(options):
    model, image = fitted("yolo11n"), photos()[0]
    ours = {"iou_threshold" if name == "iou" else name: value for name, value in options.items()}
    (found,), (plain,) = boxwright.detector(model, **ours)([image]), boxwright.detector(model)([image])
    assert compare(predicted(model, image, 0.25, **options), found).holds()
    assert compare(plain, found).misses


def test_the_model_is_shared_and_left_as_it_was():
    model, image = fitted("yolo26n-pose"), photos()[0]
    head = model.model.model[-1]
    before, fast = dict(vars(head)), boxwright.compile(boxwright.detector(model.model, nms=False), strict=True)
    fast([image])
    assert vars(head).keys() == before.keys()
    assert all(vars(head)[name] is value for name, value in before.items())
    with torch.no_grad():
        model.model(torch.rand(1, 3, 64, 32))
    fast([image])
    assert fast.model is model.model
    assert compilations(fast) == 1


def test_a_head_that_fusing_has_dropped():
    model, image = yolo.build("yolo26n-pose", SIDE, detections=40), photos()[0]
    with_nms, end_to_end = boxwright.detector(model), boxwright.detector(model, nms=False)
    (before,) = with_nms([image])
    model.fuse()
    assert compare(before, with_nms([image])[0]).holds()
    with pytest.raises(boxwright.UnsupportedError, match="fusing the model"):
        end_to_end([image])


def test_what_is_not_supported_is_named():
    with pytest.raises(boxwright.UnsupportedError, match="task 'classify'"):
        boxwright.detector(yolo.unfitted("yolo11n-cls"))
    with pytest.raises(boxwright.UnsupportedError, match="takes 1 channels"):
        boxwright.detector(yolo.library().nn.tasks.DetectionModel("yolov8n.yaml", ch=1))
    with pytest.raises(boxwright.UnsupportedError, match="got Conv"):
        boxwright.detector(fitted("yolo11n").model.model[0])
    for name, value in (("imgsz", 0), ("imgsz", (1, 2, 3)), ("max_det", 1.5), ("classes", [-1])):
        with pytest.raises(ValueError, match=f"{name}: expected an integer"):
            boxwright.detector(fitted("yolo11n"), **{name: value})


def test_the_command_line_takes_a_checkpoint(tmp_path, capsys):
    checkpoint, file, image = str(tmp_path / "tuned.pt"), str(tmp_path / "model.bxw"), photos()[0]
    fitted("yolov8n-seg").save(checkpoint)
    assert main(["export", checkpoint, "-o", file]) == 0
    assert "tuned.pt is a pickle, and loading it runs its code" in capsys.readouterr().err
    result = compare(predicted(yolo.library().YOLO(checkpoint), image, 0.25), boxwright.load(file)([image])[0])
    assert result.holds(), result
    assert result.matched >= 5


def test_a_file_that_is_no_photo_is_named_beside_a_checkpoint(tmp_path):
    checkpoint, notes = tmp_path / "tuned.pt", tmp_path / "notes.txt"
    yolo.unfitted("yolo11n").save(checkpoint)
    notes.write_text("not a photo")
    # In a new process, because it is the first import of the library that replaces Pillow's `open`.
    command = [sys.executable, "-m", "boxwright", "verify", checkpoint, "--image", notes]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert "notes.txt: not an image" in done.stderr


def test_a_checkpoint_that_cannot_be_used(tmp_path, capsys, monkeypatch):
    checkpoint = str(tmp_path / "kinds.pt")
    yolo.unfitted("yolo11n-cls").save(checkpoint)
    assert main(["explain", checkpoint]) != 0
    assert "task 'classify'" in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "ultralytics", None)
    assert main(["explain", checkpoint]) == 2
    assert "needs the package ultralytics" in capsys.readouterr().err
