"""COCO results have the ids that the annotations give, or say why not."""

import json

import numpy as np
import pytest
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from colours import CLASS_NAMES, MODEL, dataset, paint, refusal, with_class_names
from saving import run_program

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")


@pytest.fixture(params=["coco", "coco-segm"])
def run(request, tmp_path):
    """Gives the run, with each result's image and category as `ids`."""
    paint(tmp_path, "a/1.png", "b/1.png")

    def run(annotations, *arguments, model=MODEL):
        text = annotations if isinstance(annotations, str) else json.dumps(annotations)
        (tmp_path / "truth.json").write_text(text, "utf-8")
        flags = ["--format", request.param, "--annotations", "truth.json"]
        result = run_program(model, *(arguments or ["a"]), *flags, cwd=tmp_path)
        result.ids = [(each["image_id"], each["category_id"]) for each in json.loads(result.stdout or "[]")]
        return result

    return run


CLEAN = [(70, 11), (70, 12), (70, 13)]


def test_the_second_photo_to_match_an_entry_fails(run, tmp_path):
    result = run(dataset(["1.png"]), "a", "b")
    assert (result.returncode, result.ids) == (1, CLEAN)
    assert f"b/1.png: its image_id, 70, is another photo's: {tmp_path}/a/1.png" in result.stderr

    assert run(dataset(["1.png"]), "b", "-o", "found").returncode == 0
    first = (tmp_path / "found").read_text()
    assert "a/1.png: its image_id" in run(dataset(["1.png"]), "a", "b", "-o", "found", "--resume").stderr
    assert (tmp_path / "found").read_text() == first


def test_entries_that_share_a_name_or_an_id(run):
    result = run(dataset(["1.png", "./1.png"]))
    assert (result.returncode, result.ids) == (1, [])
    assert "several images of this name: 70,71" in result.stderr
    result = run(dataset([]) | {"images": [{"id": 70, "file_name": f"{folder}/1.png"} for folder in "aab"]}, "a", "b")
    assert (result.returncode, result.ids) == (1, CLEAN)


def test_file_names_as_people_write_them(run, tmp_path):
    for name in ("./a/1.png", "a\\1.png", ".\\a\\1.png", "a//1.png", "../a/1.png", " a/1.png ", "A/1.PNG"):
        result = run(dataset([name, "1.png", f"{tmp_path}/b/1.png"]), "a", "b")
        assert (result.stderr, result.ids[::3]) == ("", [(70, 11), (72, 11)]), name


def test_the_photo_that_is_named_exactly_goes_before_one_in_another_case(run, tmp_path):
    result = run(dataset(["x.png"]), paint(tmp_path / "c", "X.png", "x.png"))
    assert (result.returncode, result.ids) == (1, CLEAN)
    assert "X.png: its image_id" in result.stderr


def test_annotations_as_programs_write_them(run):
    def with_ids(change):
        clean = dataset(["1.png"])
        return clean | {
            key: [each | {"id": change(each["id"])} for each in clean[key]] for key in ("images", "categories")
        }

    odd = dataset(["1.png"]) | {"annotations": [{"area": np.nan, "note": ']}"NaN\\', "images": []}], "version": np.inf}
    odd["images"][0] |= {"height": np.nan, "depth": [-np.inf]}
    expected = run(dataset(["1.png"])).stdout
    for annotations in (
        with_ids(str),
        with_ids(float),
        odd,
        "\ufeff" + json.dumps(odd, indent=1).replace("\n", "\r\n"),
    ):
        result = run(annotations)
        assert (result.returncode, result.stdout) == (0, expected), result.stderr
    assert run(with_ids(lambda number: f"n{number}")).ids[0] == ("n70", "n11")
    assert "images[0] has no id that is a whole number" in run(with_ids(lambda number: number + 0.5)).stderr


def test_annotations_that_are_none_are_refused_before_anything_is_lost(tmp_path):
    (output := tmp_path / "found").write_text("earlier results")
    for contents, message in [
        (b"[]", "no list of images"),
        (b'{"images": [{"id": 1}]}', "images[0] has no file_name"),
        (b'{"annotations": [\n\n],\n"images": [,]}', "line 4"),
        (json.dumps(dataset([])).encode("utf-16"), "save it as UTF-8"),
        (b"[" * 10**6, "nests more than 100"),
    ]:
        (truth := tmp_path / "truth.json").write_bytes(contents)
        flags = ["--format", "coco", "--annotations", truth, "--overwrite"]
        assert message in refusal(output, MODEL, paint(tmp_path / "a", "1.png"), *flags)


def test_categories_as_people_spell_them(run):
    for names in (["Cup", "Fire Hydrant", "CRÈME BRÛLÉE"], [" cup", "fire_hydrant", "crème-brûlée"]):
        result = run(dataset(["1.png"], names))
        assert (result.stderr, result.ids) == ("", CLEAN)
    assert run(dataset(["1.png"], [*CLASS_NAMES[1:], "Cup"])).ids == CLEAN
    result = run(dataset(["1.png"], ["CUP", *CLASS_NAMES[2:], "Cup"]))
    assert (result.returncode, result.ids) == (1, [])
    assert 'several categories for the class "cup": 11,14' in result.stderr


def test_a_class_without_a_category_never_gets_anothers_id(run, tmp_path):
    annotations = dataset(["a/1.png", "b/1.png"], ["cup", "hydrant", "crème brûlée"])
    result = run(annotations, "a", "b")
    assert (result.returncode, result.ids[:3]) == (0, [(70, 11), (70, 2), (70, 13)])
    assert result.stderr.count('no category for the class "fire hydrant"') == 1

    annotations["categories"] += [{"id": 2, "name": "bicycle"}, {"id": 0, "name": "things"}]
    result = run(annotations, "a", "-o", "found")
    assert (result.returncode, json.loads((tmp_path / "found").read_text())) == (1, [])
    assert 'the class "fire hydrant", and its label, 2, is the id of "bicycle"' in result.stderr
    assert run(annotations, "a", "--score-threshold", "0.7").ids == [(70, 11)]


def test_classes_that_differ_only_in_case_stay_apart(run, path):
    result = run(dataset(["1.png"], ["cup", "spoon"]), model=with_class_names(["", "cup", "Cup", "spoon"], path))
    assert result.ids == [(70, 11), (70, 2), (70, 12)]
    assert 'the class "Cup"' in result.stderr


def test_a_model_without_class_names_says_so(run, path):
    result = run(dataset(["1.png"]), model=with_class_names([], path))
    assert (result.returncode, result.ids) == (0, [(70, 1), (70, 2), (70, 3)])
    assert "no class names" in result.stderr


def test_masks_are_scored_by_their_own_area(tmp_path):
    """The cup that scores best is a false one. Its mask is small, and so must count against small objects."""
    paint(tmp_path, "true.png", "false.png")
    truth = dataset(["true.png", "false.png"])
    for image in truth["images"]:
        image.update(height=8, width=12)
    whole = coco_masks.encode(np.ones((8, 12), np.uint8, order="F"))
    whole["counts"] = whole["counts"].decode()
    truth["annotations"] = [
        {"id": 1, "image_id": 70, "category_id": 11, "segmentation": whole, "area": 96, "iscrowd": 0}
    ]
    (tmp_path / "truth.json").write_text(json.dumps(truth))

    flags = [MODEL, tmp_path, "--annotations", tmp_path / "truth.json", "--format"]
    with_boxes, masks = (json.loads(run_program(*flags, kind).stdout) for kind in ("coco", "coco-segm"))
    assert list(with_boxes[0]) == ["file_name", "image_id", "category_id", "bbox", "score", "segmentation"]
    assert masks == [{key: value for key, value in each.items() if key != "bbox"} for each in with_boxes]

    coco = COCO(tmp_path / "truth.json")
    evaluation = COCOeval(coco, coco.loadRes(masks), "segm")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    assert evaluation.stats[3] == pytest.approx(0.5)  # By the boxes' areas, it would be 1.
