"""The example that feeds supervision, on a clip of two squares that pass each other."""

import importlib.util
import re
import subprocess
import sys

import numpy as np
import pytest
import supervision as sv
import torch

import boxwright
from tools.paths import ROOT

EXAMPLE = ROOT / "examples" / "tracking" / "track_video.py"
FRAMES, SIDE, GREY = 24, 40, 64
HIDDEN = range(10, 13)  # The frames without the blue square.

WITHOUT_TORCH = f"""
import runpy, sys
try:
    runpy.run_path({str(EXAMPLE)!r}, run_name="__main__")
finally:
    assert "torch" not in sys.modules
"""


class Squares(boxwright.Detector):
    """Finds green and blue. What is further right scores more, so the two change places in the results."""

    def __init__(self, with_masks):
        super().__init__(torch.nn.Identity(), ["green", "blue"], 0.3)
        self.with_masks = with_masks

    def detect(self, image, thresholds):
        masks = image[1:] > 0.6
        columns, rows = torch.arange(image.shape[2]), torch.arange(image.shape[1])
        spans = (masks.any(1), columns), (masks.any(2), rows)
        starts = [torch.where(covered, places, 10_000).amin(1) for covered, places in spans]
        ends = [torch.where(covered, places + 1, 0).amax(1) for covered, places in spans]
        scores, labels = torch.where(ends[0] > 0, 0.6 + ends[0] / 1000, 0).sort(descending=True)
        labels, scores = labels[scores > thresholds.score], scores[scores > thresholds.score]
        found = {"boxes": torch.stack([*starts, *ends], 1).float()[labels], "scores": scores, "labels": labels}
        return found | ({"masks": masks[labels, None]} if self.with_masks else {})


def corners_in(frame):
    """The top and the left of the green square and of the blue one."""
    return (40, 20 + 4 * frame), (120, 112 - 4 * frame)


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """The first frame is empty."""
    path = tmp_path_factory.mktemp("tracking") / "clip.mp4"
    with sv.VideoSink(str(path), sv.VideoInfo(240, 176, 25)) as sink:
        for number in range(FRAMES):
            frame = np.full((176, 240, 3), GREY, np.uint8)
            for (top, left), channel in zip(corners_in(number), (1, 0), strict=True):
                if number > 0 and not (channel == 0 and number in HIDDEN):
                    frame[top : top + SIDE, left : left + SIDE, channel] = 255
            sink.write_frame(frame)
    return path


def exported(path, with_masks):
    boxwright.export(Squares(with_masks), ([torch.rand(3, 20, 30)],), path)
    return path


@pytest.fixture
def example(monkeypatch, capsys):
    """Runs it in this process, and gives its exit status, its output and its errors."""
    spec = importlib.util.spec_from_file_location("track_video", EXAMPLE)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", [EXAMPLE.name, *map(str, arguments)])
        try:
            status = module.main()
        except SystemExit as exit:
            status = exit.code
        return status, *capsys.readouterr()

    return run


def assert_followed(printed, clip, output, with_masks):
    # A track gets its id when it is seen a second time.
    tracks = sorted(re.sub(r"^#\d+ ", "", line) for line in printed.splitlines())
    assert tracks == ["blue: in 19 frames, from 2 to 23", "green: in 22 frames, from 2 to 23"]

    before, after = (np.array(list(sv.get_video_frames_generator(str(each))), int) for each in (clip, output))
    assert after.shape == before.shape
    colours = []
    for number in (4, 22):
        for top, left in corners_in(number):
            change = np.abs(after - before)[number].max(2)
            assert (change[top + SIDE // 2, left + SIDE // 2] > 20) == with_masks
            assert change[top + SIDE, left + 5 : left + SIDE - 5].mean() > 30  # The box.
            colours.append(np.median(after[number, top - 28 : top - 24, left + 4 : left + 60], axis=(0, 1)))
    green, blue, green_later, blue_later = colours  # Of the captions.
    assert np.abs(green - blue).max() > 60
    np.testing.assert_allclose([green_later, blue_later], [green, blue], atol=20)


def test_ids_persist_without_torch(clip, tmp_path):
    command = [sys.executable, "-c", WITHOUT_TORCH, exported(tmp_path / "model.bxw", True), clip, tmp_path / "out.mp4"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (result.returncode, result.stderr) == (0, "")  # So nothing that it calls is deprecated.
    assert_followed(result.stdout, clip, tmp_path / "out.mp4", with_masks=True)


def test_boxes_alone_and_bad_arguments(clip, example, tmp_path):
    model, output = exported(tmp_path / "model.bxw", False), tmp_path / "out.mp4"
    for video, complaint in [(tmp_path / "absent.mp4", "No such file"), (model, "Could not open video")]:
        status, _, errors = example(model, video, output)
        assert (status, complaint in errors, output.exists()) == (2, True, False)

    status, printed, _ = example(model, clip, output)
    assert status == 0
    assert_followed(printed, clip, output, with_masks=False)

    written = output.read_bytes()
    status, _, errors = example(model, clip, output)
    assert (status, "exists already" in errors, output.read_bytes()) == (2, True, written)
    assert example(model, clip, tmp_path / "none.mp4", "--start-score", 0.99)[:2] == (0, "")
