"""The networks of ultralytics, its `YOLO` object, and training."""

import copy
import warnings

import numpy as np
import pytest
import torch
from torchvision.ops import box_iou
from torchvision.transforms.functional import to_pil_image

import boxwright
from boxwright._agreement.matching import all_hold, compare
from examples.training.shapes import CLASS_NAMES, Shapes
from support import assert_same, built_once, compilations, ops_run_by_pytorch
from tools import yolo
from tools.bench.measure import relative_error
from tools.workload import PHOTOS, photo

NAMES = [f"{family}{task}" for family in ("yolov8n", "yolo11n", "yolo26n") for task in ("", "-seg", "-pose", "-obb")]


@built_once
def fitted(name):
    return yolo.build(name, 128)


def quick_if(names, *quick):
    return [name if name in quick else pytest.param(name, marks=pytest.mark.full) for name in names]


@pytest.mark.parametrize("name", quick_if(NAMES, "yolov8n-pose"))
@torch.no_grad()
def test_a_network_is_one_program_for_every_size_and_exports(name, tmp_path):
    network = copy.deepcopy(fitted(name).model)
    twin, fast = copy.deepcopy(network), boxwright.compile(network, strict=True)
    batches = [photo(size=size).expand(count, -1, -1, -1) for count, *size in ((5, 128, 128), (1, 64, 96), (2, 96, 32))]
    boxwright.export(network, (batches[1],), tmp_path / "model.bxw")
    saved = boxwright.load(tmp_path / "model.bxw", threads=1)
    for x in (*batches, batches[-1]):
        expected = twin(x)
        for call in (saved, fast, network):
            assert_same(call(x), expected, tolerance=2e-3)
    assert compilations(fast) == 1


def as_opencv(name, size):
    return np.ascontiguousarray((255 * photo(name, size)).byte().flip(0).permute(1, 2, 0).numpy())


def detections(results):
    return [{"boxes": r.boxes.xyxy, "scores": r.boxes.conf, "labels": r.boxes.cls.long()} for r in results]


def test_predict_track_and_a_call_run_compiled():
    model, twin = (copy.deepcopy(fitted("yolov8n")) for _ in range(2))
    fast = boxwright.compile(model, strict=True)
    frames = [as_opencv(name, size) for name, size in zip(PHOTOS, ((90, 150), (150, 90), (128, 128)), strict=False)]

    def run(yolo_object):
        results = [*yolo_object.predict(frames[0]), *yolo_object(frames[1]), *yolo_object(frames, stream=True)]
        return detections([*results, *yolo_object.predict(photo(size=(64, 96))[None])])

    with ops_run_by_pytorch() as ops:
        found = run(fast)
    results = [compare(*pair) for pair in zip(run(twin), found, strict=True)]
    assert all_hold(results), results
    assert results[0].matched >= 5
    assert compilations(fast) == 1

    with ops_run_by_pytorch() as ops_of_tracking:
        (tracked,) = fast.track(frames[0], tracker="bytetrack.yaml")
    assert "convolution" not in ops | ops_of_tracking
    assert tracked.boxes.id.tolist() == twin.track(frames[0], tracker="bytetrack.yaml")[0].boxes.id.tolist()
    assert boxwright.stats(fast).fallbacks == []


def test_the_tools_ask_for_a_detector(tmp_path):
    model, args = fitted("yolov8n"), (torch.rand(1, 3, 32, 32),)
    with pytest.raises(TypeError, match=r"export: model: a YOLO .* boxwright.detector\(model\)"):
        boxwright.export(model, args, tmp_path / "model.bxw")
    with pytest.raises(TypeError, match="verify: model: a YOLO"):
        boxwright.verify(boxwright.compile(model), args)


def write_data_set(folder, samples, names):
    """Each sample is an image, and a target in torchvision's form."""
    for part in ("images", "labels"):
        (folder / part).mkdir()
    for number, (image, target) in enumerate(samples):
        to_pil_image(image).save(folder / "images" / f"{number}.png")
        batch = yolo.batch_of(image[None], [target])
        np.savetxt(folder / "labels" / f"{number}.txt", torch.cat([batch["cls"], batch["bboxes"]], 1), "%g")
    description = {"path": str(folder), "train": "images", "val": "images", "names": list(names)}
    yolo.library().utils.YAML.save(folder / "data.yaml", description)
    return str(folder / "data.yaml")


@pytest.fixture
def _no_font(monkeypatch):
    """Reading a data set would download one, for plots."""
    yolo.library()
    monkeypatch.setattr("ultralytics.data.utils.check_font", lambda _name: None)


@pytest.mark.usefixtures("_no_font")
def test_val_runs_compiled(tmp_path):
    model, twin = (copy.deepcopy(fitted("yolov8n")) for _ in range(2))
    images = [photo(name, (96, 128)) for name in PHOTOS[:3]]
    data = write_data_set(tmp_path, zip(images, boxwright.detector(twin)(images), strict=True), twin.names.values())
    fast, options = boxwright.compile(model, strict=True), {"data": data, "batch": 2, "plots": False, "conf": 0.1}
    expected = twin.val(**options).box.map50
    assert expected > 0.02
    assert fast.val(**options).box.map50 == pytest.approx(expected, abs=5e-3)
    assert compilations(fast) == 1


@pytest.mark.parametrize("name", quick_if(["yolo11n", "yolov8n", "yolo26n"], "yolo11n"))
def test_training_is_one_program_and_the_loss_is_reported_once(name):
    network = yolo.for_training(name)
    network.load_state_dict(fitted(name).model.state_dict())
    twin, fast = copy.deepcopy(network), boxwright.compile(network)
    steps = [((96, 128), [3, 1]), ((128, 64), [0, 7, 2]), ((96, 96), [0, 0])]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for batch in (yolo.random_batch(*step) for step in steps):
            losses = [call(batch)[0] for call in (fast, twin)]
            assert_same(*losses, tolerance=1e-3)
            for each, loss in zip((network, twin), losses, strict=True):
                each.zero_grad()
                loss.sum().backward()
            pairs = [(a.grad, b.grad) for a, b in zip(network.parameters(), twin.parameters(), strict=True)]
            assert all((ours is None) == (theirs is None) for ours, theirs in pairs)
            assert relative_error(*zip(*[pair for pair in pairs if pair[1] is not None], strict=True)) < 1e-3
    assert_same(dict(network.named_buffers()), dict(twin.named_buffers()), tolerance=1e-4)
    assert compilations(fast) == 1
    assert [each.category for each in caught if "boxwright" in str(each.message)] == [boxwright.FallbackWarning]
    assert "loss is not compiled" in boxwright.stats(fast).fallbacks[0]


def test_a_strict_model_leaves_the_loss_to_its_caller():
    with pytest.raises(boxwright.UnsupportedError, match=r"model.loss\(batch, fast"):
        boxwright.compile(fitted("yolov8n").model, strict=True)(yolo.random_batch((64, 64), [1]))


@pytest.mark.full
@pytest.mark.usefixtures("_no_font")
@pytest.mark.filterwarnings("ignore:.*loss is not compiled")
def test_the_librarys_trainer_runs_compiled(tmp_path):
    data = write_data_set(tmp_path, Shapes("train", 8), CLASS_NAMES)
    fast = boxwright.compile(yolo.unfitted("yolo11n"))
    fast.train(data=data, epochs=2, imgsz=64, batch=4, workers=0, plots=False, amp=False, project=tmp_path)
    (fallback,) = boxwright.stats(fast).fallbacks
    assert "loss is not compiled" in fallback
    assert compilations(fast) == 3  # For training, for its running average, and for the last validation.


@pytest.mark.full
def test_a_small_yolo_learns_the_shapes(tmp_path):
    network, steps, count = yolo.for_training("yolo11n", nc=len(CLASS_NAMES)), 300, 8
    fast, shapes = boxwright.compile(network, strict=True), iter(Shapes("train", steps * count))
    optimiser = torch.optim.AdamW(network.parameters(), 2e-3)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-3, total_steps=steps)
    for _ in range(steps):
        images, targets = zip(*(next(shapes) for _ in range(count)), strict=True)
        padded = [torch.nn.functional.pad(each, (0, 128 - each.shape[2], 0, 128 - each.shape[1])) for each in images]
        batch = yolo.batch_of(torch.stack(padded), targets)
        optimiser.zero_grad()
        network.loss(batch, fast(batch["img"]))[0].sum().backward()
        optimiser.step()
        schedule.step()
    assert compilations(fast) == 1

    samples = list(Shapes("validation", 30))
    boxwright.export(boxwright.detector(network, imgsz=128), ([samples[0][0]],), tmp_path / "shapes.bxw")
    results = boxwright.load(tmp_path / "shapes.bxw")([image for image, _ in samples])
    hits = [
        ((box_iou(target["boxes"], found["boxes"]) > 0.5) & (target["labels"][:, None] == found["labels"])).any(1)
        for (_, target), found in zip(samples, results, strict=True)
    ]
    assert torch.cat(hits).float().mean() > 0.8
    assert sum(len(found["scores"]) for found in results) < 1.5 * len(torch.cat(hits))
