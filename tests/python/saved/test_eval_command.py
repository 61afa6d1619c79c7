"""`boxwright eval`, mostly on a model whose detections can be read off a photo of one colour."""

import copy
import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools import mask as run_lengths
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import boxwright
import colours
from boxwright._cli.main import main
from saving import CLASS_NAMES, WITHOUT_TORCH, run_program, tiny_mask_rcnn
from tools.workload import PHOTOS, photo, photo_file

WHOLE = [[0, 0, 12, 0, 12, 8, 0, 8]]


@pytest.fixture
def truth(tmp_path, monkeypatch):
    """Two photos, with the cup that the model finds in each."""
    monkeypatch.chdir(tmp_path)
    colours.paint(tmp_path / "photos", "a.png", "sub/b.png")
    (found,) = boxwright.load(colours.MODEL)([np.ones((3, 8, 12), np.float32)])
    left, top, right, bottom = found["boxes"][found["labels"] == 1][0].tolist()
    dataset = colours.dataset(["a.png", "sub/b.png"])
    for image in dataset["images"]:
        image.update(height=8, width=12)
        cup = {"category_id": 11, "bbox": [left, top, right - left, bottom - top], "segmentation": WHOLE}
        dataset["annotations"].append(cup | {"id": image["id"], "image_id": image["id"], "area": 96, "iscrowd": 0})
    return dataset


@pytest.fixture
def run(capsys):
    def run(dataset, *arguments, models=(colours.MODEL,), status=0, as_json=True):
        with open("truth.json", "wb") as file:
            file.write(dataset if isinstance(dataset, bytes) else json.dumps(dataset).encode())
        flags = ["--annotations", "truth.json", "--threads", "1", *arguments, *["--json"] * as_json]
        found = main(["eval", *map(str, models), "photos", *flags])
        output = capsys.readouterr()
        assert found == status, output.err
        return output.err if status == 2 else json.loads(output.out) if as_json else output.out

    return run


def aps(result, model=0):
    return {kind: round(figures["AP"], 6) for kind, figures in result["models"][model]["ap"].items()}


def test_the_figures_are_those_of_the_runner_and_pycocotools(detector_file, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").mkdir()
    dataset = colours.dataset([f"{index}.png" for index in range(4)], CLASS_NAMES[1:])
    for image, name in zip(dataset["images"], PHOTOS, strict=False):
        Image.open(photo_file(name)).convert("RGB").resize((300, 200)).save(tmp_path / "photos" / image["file_name"])
        image.update(height=200, width=300)
    (tmp_path / "truth.json").write_text(json.dumps(dataset))

    def results(form):
        return json.loads(run_program(detector_file, "photos", "--format", form, "--annotations", "truth.json").stdout)

    # Two in three of its own detections, moved a little.
    for number, found in enumerate(results("coco"), 1):
        mask = run_lengths.encode(np.asfortranarray(np.roll(run_lengths.decode(found["segmentation"]), number % 4, 1)))
        moved = {"bbox": [found["bbox"][0] + number % 4, *found["bbox"][1:]], "area": int(run_lengths.area(mask)) or 1}
        moved["segmentation"] = mask | {"counts": mask["counts"].decode()}
        dataset["annotations"] += [found | moved | {"id": number, "iscrowd": 0}] if number % 3 else []
    result = run(dataset, models=[detector_file])
    for kind, form, iou_type in (("boxes", "coco", "bbox"), ("masks", "coco-segm", "segm")):
        annotations = COCO("truth.json")
        evaluation = COCOeval(annotations, annotations.loadRes(results(form)), iou_type)
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
        assert 0.05 < evaluation.stats[0] < 0.95
        expected = [None if each < 0 else pytest.approx(each) for each in evaluation.stats[:6]]
        assert list(result["models"][0]["ap"][kind].values()) == expected


def test_two_models_are_side_by_side_and_need_no_pytorch(truth, tmp_path):
    (tmp_path / "truth.json").write_text(json.dumps(truth))
    colours.with_class_names(["cup", "background", "fire hydrant", "crème brûlée"], tmp_path / "swapped.bxw")
    command = [*WITHOUT_TORCH, "eval", colours.MODEL, "swapped.bxw", "photos", "--annotations", "truth.json"]
    rows = [line.split() for line in subprocess.check_output(command, text=True).splitlines()]
    assert rows[1] == [str(colours.MODEL), "swapped.bxw", "change"]
    assert rows[2] == ["boxes", "AP", "100.0", "0.0", "-100.0"]
    assert ["masks", "AP", "large", "-", "-"] in rows
    assert [row[-2:] for row in rows if row[:3] == ["ms", "per", "photo"]] == [["the", "speed"]]


def changed(dataset, part, change):
    dataset = copy.deepcopy(dataset)
    for index, entry in enumerate(dataset[part]):
        entry.update(change(index, entry))
        for key in [key for key, value in entry.items() if value is ...]:
            del entry[key]
    return dataset


def with_image_ids(dataset, spell):
    dataset = changed(dataset, "images", lambda _, image: {"id": spell(image["id"])})
    return changed(dataset, "annotations", lambda _, each: {"image_id": spell(each["image_id"])})


def with_objects(**fields):
    return lambda dataset: changed(dataset, "annotations", lambda *_: fields)


COMPRESSED = run_lengths.encode(np.ones((8, 12), np.uint8, order="F"))["counts"].decode()
VARIANTS = {
    "byte order mark and CRLF": lambda d: json.dumps(d, indent=1).replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": lambda d: json.dumps(d, ensure_ascii=False).encode("utf-16"),
    "no info": lambda d: {key: value for key, value in d.items() if key != "info"},
    "ids from 0": lambda d: changed(d, "annotations", lambda index, _: {"id": index}),
    "one id for all": with_objects(id=1),
    "only what is needed": with_objects(id=..., area=..., iscrowd=...),
    "NaN and null": with_objects(area=float("nan"), iscrowd=None, keypoints=float("nan")),
    "names as ids": lambda d: with_image_ids(d, lambda number: f"image-{number}"),
    "floats as ids": lambda d: with_image_ids(d, float),
    "ids quoted on one side": with_objects(category_id="11"),
    "no sizes": lambda d: changed(d, "images", lambda *_: {"height": ..., "width": ...}),
    "Windows' paths": lambda d: changed(
        d, "images", lambda at, _: {"file_name": [".\\A.PNG", "photos\\sub\\b.png"][at]}
    ),
    "another spelling": lambda d: changed(d, "categories", lambda _, each: {"name": f" {each['name'].upper()}_"}),
    "its own supercategory": lambda d: d | {"categories": [{"id": 0, "name": "cup"}, *d["categories"]]},
    "a flat polygon": with_objects(segmentation=WHOLE[0]),
    "a polygon of two corners": with_objects(segmentation=[[1, 1, 2, 2], *WHOLE]),
    "plain runs": with_objects(segmentation={"size": [8, 12], "counts": [0, 96]}),
    "compressed runs": with_objects(segmentation={"size": [8, 12], "counts": COMPRESSED}),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_annotations_are_read_as_tools_write_them(variant, truth, run):
    result = run(VARIANTS[variant](truth))
    assert (aps(result), result["photos"], result["objects"]) == ({"boxes": 1, "masks": 1}, 2, 2)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda d: json.dumps(d).encode()[:-9], "truth.json: expected COCO annotations: "),
        (lambda d: b"[" * 100_000, "truth.json: expected COCO annotations: "),
        (lambda d: d["annotations"], "it has no list of images"),
        (lambda d: d | {"annotations": []}, "nothing to score against"),
        (with_objects(image_id=5), "annotations[0] has the image_id 5, which no image has"),
        (with_objects(category_id=5), "annotations[0] has the category_id 5, which no category has"),
        (with_objects(bbox=[1, 2, 3]), "annotations[0]'s bbox is not x, y, width and height"),
        (with_objects(bbox=[1, 2, 3, "wide"]), "annotations[0]'s bbox has 'wide', which is not a finite number"),
        (with_objects(segmentation={"size": [8, 12], "counts": [0, 90]}), "annotations[0]: its mask's runs do not add"),
        (with_objects(segmentation={"size": [8, 12], "counts": "12"}), "annotations[0]: its mask's runs do not add"),
        (with_objects(segmentation={"size": [12, 8], "counts": COMPRESSED}), "but the photo's is [8, 12]"),
        (with_objects(segmentation=[[0, 0, 1e12, 0, 5, 5]]), "its polygon is not a list of x and y in or near"),
        (lambda d: changed(d, "images", lambda at, _: {"file_name": f"{at}.jpg"}), "and it lists '0.jpg', '1.jpg'"),
        (lambda d: changed(d, "images", lambda *_: {"height": 12, "width": 8}), "without its EXIF orientation"),
        (lambda d: changed(d, "categories", lambda at, _: {"name": str(at)}), "none of its classes ('background', "),
    ],
)
def test_bad_annotations_are_refused_with_the_cause(spoil, message, truth, run):
    assert message in run(spoil(truth), status=2)


def test_photos_that_are_missing_unlisted_or_broken_are_named_and_left_out(truth, run, tmp_path):
    for number, name in ((1, "missing.png"), (2, "broken.png")):
        truth["images"].append({"id": number, "file_name": name})
        truth["annotations"].append(truth["annotations"][0] | {"image_id": number})
    (tmp_path / "photos" / "broken.png").write_bytes((tmp_path / "photos" / "a.png").read_bytes()[:40])
    colours.paint(tmp_path / "photos", "extra.png", "twin/a.png")
    result = run(truth, status=1)
    assert (aps(result)["boxes"], result["photos"]) == (1, 2)
    assert [failure.split(":")[0] for failure in result["failures"]] == ["photos/twin/a.png", "photos/broken.png"]
    assert "1 image without a photo, which the AP leaves out: 'missing.png'" in result["notes"][0]
    assert "do not list 1 photo: 'photos/extra.png'" in result["notes"][1]


def test_a_model_that_finds_nothing_scores_zero(truth, run):
    result = run(truth, "--score-threshold", "0.99")
    assert aps(result) == {"boxes": 0, "masks": 0}
    assert any("finds nothing" in note for note in result["notes"])


def test_classes_and_categories_without_a_partner_are_named(truth, run):
    truth["categories"] = [{"id": 11, "name": "cup"}, {"id": 2, "name": "dog"}]
    truth["annotations"].append(truth["annotations"][0] | {"category_id": 2})
    text = run(truth, as_json=False)
    assert "no category, and are not scored: 'fire hydrant', 'crème brûlée'" in text
    assert "which score 0: 'dog'" in text
    assert text.splitlines()[2].split() == ["boxes", "AP", "50.0"]


def test_without_class_names_a_label_is_its_id(truth, run, path):
    truth = with_objects(category_id=1)(truth) | {"categories": [{"id": 1, "name": "anything"}]}
    assert aps(run(truth, models=[colours.with_class_names([], path)]))["boxes"] == 1


def test_masks_count_only_where_they_are_annotated(truth, run):
    assert aps(run(with_objects(segmentation=[])(truth))) == {"boxes": 1}
    truth["annotations"][1] |= {"segmentation": [], "bbox": [0, 0, 12, 8]}
    assert aps(run(truth))["masks"] == 1


def test_an_empty_polygon_is_no_mask(truth, run):
    result = run(with_objects(segmentation=[[]])(truth))
    assert aps(result) == {"boxes": 1}
    assert "the annotations have no masks, so those are not scored" in result["notes"]


def test_boxes_in_fractions_of_the_photo_are_pointed_out(truth, run):
    assert "must be in pixels" in run(with_objects(bbox=[0.1, 0.2, 0.5, 1])(truth), as_json=False)
    assert "must be in pixels" not in run(truth, as_json=False)


def test_a_missing_file_is_a_mistake_in_the_command(truth, run):
    assert "absent.bxw" in run(truth, models=["absent.bxw"], status=2)
    assert "absent.json" in run(truth, "--annotations", "absent.json", status=2)


def test_a_detector_runs_at_a_low_threshold(truth, run, path):
    boxwright.export(boxwright.detector(tiny_mask_rcnn(), score_threshold=0.999), ([photo()],), path, CLASS_NAMES)
    (low,), (high,) = (run(truth, *flags, models=[path])["models"] for flags in ([], ["--score-threshold", "0.999"]))
    assert (low["score_threshold"], high["detections"]) == (0.001, 0)
    assert low["detections"] > 0


class Poser(torch.nn.Module):
    def forward(self, image):
        score, points = image.mean()[None], image.new_tensor([[[2, 2, 1], [9, 6, 1]]])
        found = {"boxes": image.new_tensor([[0, 0, 12, 8]]), "scores": score, "labels": score.long() + 11}
        return found | {"keypoints": points}


def test_keypoints_are_scored(truth, run, path):
    boxwright.export(Poser().eval(), (torch.rand(3, 8, 12),), path)
    for points, expected in (([2, 2, 2, 9, 6, 1], 1), ([2, 2, 2, 90, 60, 0], 1), ([90, 2, 2, 90, 6, 2], 0)):
        assert aps(run(with_objects(keypoints=points)(truth), models=[path]))["keypoints"] == expected
    refusal = run(with_objects(keypoints=[2, 2, 2])(truth), models=[path], status=2)
    assert "annotations[0] has 1 keypoint, but the model finds 2" in refusal


def test_a_model_that_is_no_detector_is_refused(truth, run, path):
    boxwright.export(torch.nn.ReLU().eval(), (torch.rand(3, 8, 12),), path)
    assert "export it as a boxwright.detector" in run(truth, models=[path], status=2)


def test_a_missing_extra_is_named(truth, run, monkeypatch):
    monkeypatch.setitem(sys.modules, "pycocotools", None)
    assert "pip install 'boxwright[eval]'" in run(truth, status=2)
