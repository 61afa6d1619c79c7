"""What boxwright-run writes, and what is left of that after a kill."""

import contextlib
import copy
import fcntl
import json
import os
import pty
import resource
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO
from torchvision.transforms.functional import to_pil_image, to_tensor

import boxwright
from agreement import assert_detected
from saving import CLASS_NAMES, installed, records_in, run_program, tiny_mask_rcnn
from tools.workload import PHOTOS, photo

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")
FORMATS = ["jsonl", "coco"]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for index, name in enumerate(PHOTOS):
        to_pil_image(photo(name, (90 + 10 * index, 150 - 20 * index))).save(folder / f"00{index + 4}2.png")
    return folder


def read(path):
    return to_tensor(Image.open(path))


def test_json_lines_hold_the_loaded_models_results(detector_file, photos):
    result, loaded = run_program(detector_file, photos), boxwright.load(detector_file)
    assert (result.returncode, result.stderr) == (0, "")
    records = records_in(result.stdout)
    assert [record["file"] for record in records] == sorted(map(str, photos.iterdir()))
    for record in records:
        (expected,) = loaded([read(record["file"])])
        assert_detected(tiny_mask_rcnn(), [read(record["file"])], [expected])
        assert list(record) == ["file", "boxes", "labels", "scores", "masks", "names"]
        for key in ("boxes", "labels", "scores"):
            assert torch.equal(torch.tensor(record[key]), expected[key])
        assert record["names"] == [CLASS_NAMES[label] for label in record["labels"]] != []
        np.testing.assert_array_equal(
            coco_masks.decode(record["masks"]).transpose(2, 0, 1), expected["masks"][:, 0] > 0.5
        )


def test_masks_are_encoded_as_pycocotools_does(path):
    masks = torch.rand(40, 70, 9) < torch.linspace(-0.1, 1.1, 40)[:, None, None] ** 3
    masks[:4] = False
    masks[1, 0, 0] = masks[2, -1, -1] = masks[3, :, 2:5] = True
    boxwright.export(lambda _: {"scores": torch.ones(40), "masks": masks}, (torch.rand(3, 2, 2),), path)
    Image.new("RGB", (2, 2)).save(path.with_name("a.png"))
    (record,) = records_in(run_program(path, path.parent).stdout)
    expected = coco_masks.encode(np.asfortranarray(masks.permute(1, 2, 0).byte()))
    assert record["masks"] == [{"size": each["size"], "counts": each["counts"].decode()} for each in expected]


def test_other_outputs_and_the_score_threshold(path):
    def detect(image):
        scores = torch.tensor([0.9, 0.1, 0.7])
        return {
            "boxes": torch.arange(12.0).view(3, 4),
            "scores": scores,
            "labels": torch.tensor([5, 6, 7]),
            "keypoints": scores[:, None, None].expand(3, 2, 3),
            "extra": {"width": image.shape[2], "odd": torch.tensor([float("nan"), 1e30]), "flag": scores[0] > 0},
        }

    boxwright.export(detect, (torch.rand(3, 2, 2),), path)
    Image.new("RGB", (4, 2)).save(photo_path := path.with_name("a.png"))
    assert json.loads(run_program(path, photo_path, "--score-threshold", "0.7").stdout) == {
        "file": str(photo_path),
        "boxes": [[0, 1, 2, 3], [8, 9, 10, 11]],
        "scores": [0.9, 0.7],
        "labels": [5, 7],
        "keypoints": [[[0.9] * 3] * 2, [[0.7] * 3] * 2],
        "extra.width": 4,
        "extra.odd": [None, 1e30],
        "extra.flag": True,
    }
    assert json.loads(run_program(path, photo_path, "--score-threshold", "0.8", "--format", "coco").stdout) == [
        {
            "file_name": str(photo_path),
            "image_id": 1,
            "category_id": 5,
            "bbox": [0, 1, 2, 2],
            "score": 0.9,
            "keypoints": [0.9] * 6,
        }
    ]
    assert json.loads(run_program(path, photo_path, "--score-threshold", "1", "--format", "coco").stdout) == []
    assert "outputs include masks" in run_program(path, photo_path, "--format", "coco-segm").stderr


def test_pycocotools_loads_the_coco_results(detector_file, photos, tmp_path):
    names = sorted(os.listdir(photos))
    dataset = {
        "info": {},
        "annotations": [],
        "images": [
            {"id": 700 + i, "file_name": f"{photos.name}/{name}" if i else name} for i, name in enumerate(names[:4])
        ],
        "categories": [{"id": 10 * label, "name": name} for label, name in enumerate(CLASS_NAMES)],
    }
    (tmp_path / "truth.json").write_text(json.dumps(dataset))
    records, coco = records_in(run_program(detector_file, photos).stdout), [detector_file, photos, "--format", "coco"]
    plain = json.loads(run_program(*coco).stdout)
    assert sorted({each["image_id"] for each in plain}) == [42, 52, 62, 72, 82]

    result = run_program(*coco, "--annotations", tmp_path / "truth.json", "-o", tmp_path / "found.json")
    assert result.returncode == 1
    assert "0082.png: the annotations list no image" in result.stderr
    found = COCO(tmp_path / "truth.json").loadRes(str(tmp_path / "found.json"))
    for index, record in enumerate(records[:4]):
        annotations = found.imgToAnns[700 + index]
        assert [each["category_id"] for each in annotations] == [10 * label for label in record["labels"]]
        assert [each["segmentation"] for each in annotations] == record["masks"]
        corners = [(x, y, x + w, y + h) for x, y, w, h in (each["bbox"] for each in annotations)]
        np.testing.assert_allclose(corners, record["boxes"], atol=1e-4)


def test_overlays(detector_file, photos, tmp_path):
    for folder in ("a", "b"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "same.png").write_bytes((photos / "0042.png").read_bytes())
    original, drawn = read(photos / "0042.png"), tmp_path / "a" / "drawn"
    for threshold in ("1", "0"):
        result = run_program(
            detector_file, tmp_path / "a", tmp_path / "b", "--overlays", drawn, "--score-threshold", threshold
        )
        records = records_in(result.stdout)
        assert len(records) == 2
        assert sorted(os.listdir(drawn)) == ["same.png-2.overlay.png", "same.png.overlay.png"]
        changed = (read(drawn / "same.png.overlay.png") != original).any(0).numpy()
        assert changed.any() == (threshold == "0")
    assert changed[coco_masks.decode(records[0]["masks"]).any(2)].all()
    assert all(changed[round(bottom) - 1, round(right) - 1] for _, _, right, bottom in records[0]["boxes"])


@pytest.mark.parametrize("kind", FORMATS)
def test_a_run_that_was_cut_anywhere_resumes_to_the_same_file(kind, detector_file, photos, tmp_path):
    output = tmp_path / "results"
    command = [detector_file, photos, "--format", kind, "-o", output, "--resume"]
    assert run_program(*command).returncode == 0
    whole = output.read_bytes()
    second = whole.index(b"\n", 10) + 1
    cuts = [whole[:length] for length in (0, 1, 2, 5, second - 1, second, second + 1, second + 99, -2, -1, None)]
    for left in [*cuts, whole[:second] + b",\n" * (kind == "coco"), whole[: second + 3] + bytes(50)]:
        output.write_bytes(left)
        assert run_program(*command, "--threads", "1").returncode == 0
        assert output.read_bytes() == whole


@pytest.mark.parametrize("kind", FORMATS)
def test_what_was_written_survives_a_kill(kind, detector_file, photos, tmp_path):
    first, second, third = sorted(photos.iterdir())[:3]
    output, stalling = tmp_path / "results", tmp_path / "99.png"
    os.mkfifo(stalling)
    command = [detector_file, first, second, third, stalling, "--format", kind, "-o", output]
    with subprocess.Popen([installed("bin", "boxwright-run"), *command]) as process:
        # The fourth photo is opened only once the second is done, and a pipe takes a writer only once it is open.
        writer = None
        while writer is None and process.poll() is None:
            with contextlib.suppress(OSError):
                writer = os.open(stalling, os.O_WRONLY | os.O_NONBLOCK)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    os.close(writer)
    text = output.read_text()
    names = (
        {each["file_name"] for each in json.loads(text)}
        if kind == "coco"
        else {each["file"] for each in records_in(text)}
    )
    assert {str(first), str(second)} <= names

    stalling.unlink()
    stalling.write_bytes(first.read_bytes())
    assert run_program(*command, "--resume").returncode == 0
    assert output.read_text() == run_program(*command[:-2]).stdout


def test_resuming_skips_what_is_done_by_any_path(detector_file, photos, tmp_path):
    name = os.fsdecode(b'caf\xe9 "\n.png')
    (tmp_path / name).write_bytes((photos / "0042.png").read_bytes())
    run_program(detector_file, name, "-o", "results", cwd=tmp_path)
    (tmp_path / name).write_text("it would fail now")
    assert run_program(detector_file, tmp_path / name, "-o", "results", "--resume", cwd=tmp_path).returncode == 0
    assert len(records_in((tmp_path / "results").read_text())) == 1


@pytest.mark.parametrize("kind", FORMATS)
def test_a_full_disk_leaves_a_valid_file(kind, detector_file, photos, tmp_path):
    output, command = tmp_path / "results", [detector_file, photos, "--format", kind]
    whole = run_program(*command).stdout
    limit = len(whole) * 2 // 3
    result = run_program(
        *command, "-o", output, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    )
    assert (result.returncode, result.stderr) == (2, f"boxwright-run: cannot write {output}: File too large\n")
    assert (json.loads if kind == "coco" else records_in)(output.read_text())
    run_program(*command, "-o", output, "--resume")
    assert output.read_text() == whole


def test_an_existing_file_is_not_lost(detector_file, photos, tmp_path):
    output = tmp_path / "results"
    command = [detector_file, photos, "-o", output]
    coco = run_program(detector_file, photos, "--format", "coco").stdout
    for contents, flags, message in [
        ("notes", [], "--resume adds to it, and --overwrite replaces it"),
        ("notes", ["--resume"], "cannot resume"),
        (coco, ["--resume"], "cannot resume"),
        ('[{"image_id": 1}]', ["--resume", "--format", "coco"], "cannot resume"),
        (coco.replace("0042.png", "other.png"), ["--resume", "--format", "coco"], "is another photo's"),
    ]:
        output.write_text(contents)
        result = run_program(*command, *flags)
        assert (result.returncode, output.read_text()) == (2, contents)
        assert message in result.stderr
    with output.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert "another run" in run_program(*command, "--overwrite").stderr
    assert run_program(*command, "--overwrite").returncode == 0
    assert len(records_in(output.read_text())) == len(PHOTOS)


def test_progress_shows_on_a_terminal(detector_file, photos):
    ours, theirs = pty.openpty()
    subprocess.run(
        [installed("bin", "boxwright-run"), detector_file, photos], stdout=subprocess.DEVNULL, stderr=theirs, check=True
    )
    shown = os.read(ours, 4096).decode()
    os.close(ours)
    os.close(theirs)
    assert "4/5 photos" in shown
    assert shown.endswith("\r\033[K")


def test_mistakes_stop_the_run_with_status_2(detector_file, photos, tmp_path, path):
    boxwright.export(torch.add, (torch.ones(1), torch.ones(1)), path)
    boxwright.export(torch.neg, (torch.ones(3, 2, 2),), plain := tmp_path / "plain.bxw")
    boxwright.export(lambda x: {"file": -x}, (torch.ones(3, 2, 2),), clashing := tmp_path / "clashing.bxw")
    (cut := tmp_path / "cut.bxw").write_bytes(detector_file.read_bytes()[:-1])
    for arguments, message in [
        ([detector_file], "PATHS is required"),
        ([detector_file, photos, "--threads", "0"], "--threads"),
        ([detector_file, photos, "--score-threshold", "nan"], "--score-threshold"),
        ([detector_file, photos, "--resume"], "--resume requires --output"),
        ([detector_file, photos, "--format", "xml"], "jsonl,coco"),
        ([detector_file, photos, "--format", "coco", "--annotations", path], "expected COCO annotations"),
        ([detector_file, photos, "-o", tmp_path / "absent" / "results"], "cannot write"),
        ([detector_file, photos, "--overlays", path], "cannot write"),
        ([detector_file, tmp_path], "found no photos"),
        ([cut, photos], "cut.bxw: the file is truncated"),
        ([path, photos], "takes: args[0], args[1]"),
        ([plain, photos, "--format", "coco"], "boxes, scores and labels"),
        ([clashing, photos], 'called "file"'),
    ]:
        result = run_program(*arguments)
        assert (result.returncode, result.stdout) == (2, ""), arguments
        assert message in result.stderr


MASKS_OF_A_LARGE_PHOTO = """
import sys, boxwright, numpy
image = numpy.random.default_rng(0).random((3, 3000, 4000), "float32")
(found,) = boxwright.load(sys.argv[1])([image])
peak = next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(len(found["masks"]), found["masks"].nbytes, 1024 * int(peak))
"""


@pytest.mark.full
def test_300_masks_of_12_megapixels_take_no_more_than_their_own_memory(path):
    model = copy.deepcopy(tiny_mask_rcnn())
    model.rpn._post_nms_top_n["testing"], model.rpn.nms_thresh = 200, 1.0
    vars(model.roi_heads).update(score_thresh=0.0, nms_thresh=1.0, detections_per_img=300)
    boxwright.export(model, ([photo()],), path)
    count, size, peak = map(int, subprocess.check_output([sys.executable, "-c", MASKS_OF_A_LARGE_PHOTO, path]).split())
    assert count == 300
    assert peak < 1.05 * size
