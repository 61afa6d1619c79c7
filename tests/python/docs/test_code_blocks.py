"""Every example in the manual works, with a small Mask R-CNN in the place of torchvision's."""

import copy
import functools
import importlib
import json
import os
import re
import shutil
import sys
import types

import numpy as np
import pytest
import supervision as sv
from PIL import Image
from pycocotools import mask as coco_masks
from torchvision.models import _api, detection

import boxwright
from code_blocks import blocks_in, run_page
from saving import installed
from support import narrow_detector
from tools import yolo
from tools.paths import ROOT
from tools.workload import photo, photo_file

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
DETECTOR = "maskrcnn_resnet50_fpn"
CLASS_NAMES = detection.MaskRCNN_ResNet50_FPN_Weights.COCO_V1.meta["categories"]


@pytest.fixture(scope="module")
def given_files(tmp_path_factory):
    """What the pages take for granted: photos, their annotations, a video and an exported model."""
    folder = tmp_path_factory.mktemp("given")
    picture = Image.open(photo_file("coffee.png")).convert("RGB")
    for name in ("photo.jpg", "photos/a.jpg", "photos/b.png", "val2017/1.jpg"):
        (folder / name).parent.mkdir(exist_ok=True)
        picture.save(folder / name)
    with sv.VideoSink(str(folder / "clip.mp4"), sv.VideoInfo(*picture.size, fps=25)) as clip:
        for shift in range(3):
            clip.write_frame(np.roll(np.asarray(picture)[:, :, ::-1], shift, axis=1))
    (folder / "samples").mkdir()
    for index in range(8):
        picture.crop((10 * index, 0, *picture.size)).save(folder / "samples" / f"{index}.jpg")
    whole = coco_masks.encode(np.ones((picture.height, picture.width), np.uint8, order="F"))
    mask = {"segmentation": whole | {"counts": whole["counts"].decode()}, "area": picture.height * picture.width}
    truth = {
        "info": {},
        "images": [{"id": 1, "file_name": "1.jpg", "height": picture.height, "width": picture.width}],
        "categories": [{"id": label, "name": name} for label, name in enumerate(CLASS_NAMES) if name != "N/A"],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [0, 0, *picture.size], "iscrowd": 0} | mask],
    }
    (folder / "instances_val2017.json").write_text(json.dumps(truth))
    boxwright.export(narrow_detector(DETECTOR), ([photo()],), folder / "model.bxw", CLASS_NAMES)
    return folder


@pytest.fixture
def _small_detector(monkeypatch):
    @functools.wraps(getattr(detection, DETECTOR))
    def build(**_options):
        return copy.deepcopy(narrow_detector(DETECTOR)).train()

    monkeypatch.setattr(detection, DETECTOR, build)
    monkeypatch.setitem(_api.BUILTIN_MODELS, DETECTOR, build)


@pytest.fixture
def shell_variables(tmp_path):
    """Those of a reader who has the checkout in ~/boxwright, and has installed the library into ~/.local."""
    (tmp_path / "boxwright").symlink_to(ROOT)
    (tmp_path / ".local").symlink_to(installed())
    yolo.stay_offline()
    programs = f"{installed('bin')}{os.pathsep}{os.environ['PATH']}"
    return os.environ | {"HOME": str(tmp_path), "PATH": programs, "CMAKE_GENERATOR": "Ninja"}  # ./dev installs no make.


@pytest.mark.usefixtures("_small_detector")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_page(page, given_files, shell_variables, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(given_files, tmp_path / "work"))
    monkeypatch.setenv("BOXWRIGHT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    example = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", example)
    if "yolo11n.pt" in page.read_text():  # The library would download it.
        yolo.build("yolo11n", 128).save("yolo11n.pt")
    if page.name not in ("README.md", "tutorial.md"):  # These stand alone.
        exec(blocks_in((ROOT / "docs" / "index.md").read_text())[0].code, vars(example))
    if page.name == "use-prompts.md":
        importlib.import_module("tiny_networks").publish(monkeypatch)  # Importing it skips without transformers.
    run_page(page.read_text(), vars(example), shell_variables)


FALLING_BACK = "import boxwright, torch\nboxwright.compile(torch.fft.rfft, strict={})(torch.ones(4))"


@pytest.mark.parametrize(
    ("markdown", "complaint"),
    [
        ("```python\nundefined\n```", "NameError"),
        ("```sh\nfalse\ntrue\n```", "line 1 fails"),
        ("```sh\nboxwright export absent:build -o a.bxw\n```", "boxwright export absent"),
        ('```python\nprint(1)\n```\n```text title="Output"\n2\n```', "the page shows"),
        ('```python\npass\n```\n```text title="Error"\nboxwright: ...\n```', "does not raise"),
        (f'```python\n{FALLING_BACK.format(True)}\n```\n```text title="Error"\nanother\n```', "the page shows"),
        (f"```python\n{FALLING_BACK.format(False)}\n```", "does not show this warning"),
        ('```cpp title="unused.cpp"\nint main() {}\n```', "nothing uses unused.cpp"),
        ("```cpp\nint made_up(\nint for_this_test);\n```", "not in the source"),
        ("```ir\nreturn %3\n```", "line 1 fails"),
        ("```json\n{\n```", "JSONDecodeError"),
        ("```\nno language\n```", "cannot run"),
        ("    indented", "fence the indented block"),
        ("<!-- not run: -->\n```sh\nfalse\n```", "line 2 fails"),
        ("<!-- not run: it needs a GPU -->\n```python\n(\n```", "SyntaxError"),
    ],
)
def test_a_wrong_block_fails(markdown, complaint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    with pytest.raises(AssertionError, match=re.escape(complaint)):
        run_page(markdown, {}, dict(os.environ))
