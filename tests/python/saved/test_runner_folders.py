"""What boxwright-run takes from a folder, and what it leaves in one."""

import json
import os
import resource
import shutil

import pytest
from PIL import Image

from colours import FORMATS, MODEL, paint, photos_in, refusal
from folders import HIDDEN_FOLDERS, unread_photos
from saving import run_program


@pytest.fixture(autouse=True)
def _in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("kind", FORMATS)
def test_photos_of_other_formats_fail_by_name(kind, tmp_path):
    paint(tmp_path, "7.png", "9.png")
    for name, contents in (unread := unread_photos()).items():
        (tmp_path / name).write_bytes(contents)
    (tmp_path / "cars.txt").write_text("BMW is not a bitmap, whatever it begins with")
    result = run_program(MODEL, ".", "--format", kind)
    assert (result.returncode, photos_in(result.stdout)) == (1, ["./7.png", "./9.png"])
    for name in unread:
        assert f"./{name}: the file is not a JPEG, PNG, WebP" in result.stderr
    assert "but GIF" in result.stderr
    assert "files that are not photos left out: 1\n" in result.stderr
    if kind != "jsonl":
        assert {each["image_id"] for each in json.loads(result.stdout)} == {7, 9}


def test_hidden_folders_are_left_out_unless_named(tmp_path):
    paint(tmp_path / ".top", "_DSC1.png", "_more/a.png", *(f"x/{name}/a.png" for name in HIDDEN_FOLDERS))
    result = run_program(MODEL, ".top")
    assert (result.returncode, photos_in(result.stdout)) == (0, [".top/_DSC1.png", ".top/_more/a.png"])
    assert f"hidden and thumbnail folders left out: {len(HIDDEN_FOLDERS)} (" in result.stderr
    result = run_program(MODEL, ".top", ".top/x/@eaDir")
    assert photos_in(result.stdout)[2:] == [".top/x/@eaDir/a.png"]
    assert f"left out: {len(HIDDEN_FOLDERS) - 1} (" in result.stderr


def test_links_to_folders(tmp_path):
    paint(tmp_path, "top/a.png", "far/a.png", "far/deep/b.png")
    (tmp_path / "top" / "link").symlink_to(tmp_path / "far" / "deep")
    assert "links to folders left out: 1 (top/link)" in run_program(MODEL, "top").stderr
    paths = ["top/a.png", "top/link/../a.png", "top/link/b.png"]
    assert photos_in(run_program(MODEL, *paths, "far").stdout) == paths


def test_overlays_are_not_run_as_photos(tmp_path):
    paint(tmp_path, "a.png", "drawn/mine.png", "old/b.jpg.overlay.png")
    run_program(MODEL, "a.png", "--overlays", "drawn")
    shutil.copy("drawn/a.png.overlay.png", "renamed.png")
    for flags in ([], ["--overlays", "drawn"]):
        result = run_program(MODEL, ".", *flags)
        assert (result.returncode, photos_in(result.stdout)) == (0, ["./a.png", "./drawn/mine.png"])
        assert "overlays of an earlier run left out: 3 (" in result.stderr
    assert photos_in(run_program(MODEL, "renamed.png").stdout) == ["renamed.png"]


def test_an_overlay_is_replaced_only_by_one_of_the_same_photo(tmp_path):
    paint(tmp_path / "drawn", "a.png.overlay.png", red=1)
    for folder, red in [("one", 10), ("two", 20), ("one", 10), ("one", 30), ("two", 20)]:
        paint(tmp_path / folder, "a.png", red=red)
        assert run_program(MODEL, folder, "--overlays", "drawn", "--score-threshold", "1").returncode == 0
    reds = {path.name: Image.open(path).getpixel((0, 0))[0] for path in (tmp_path / "drawn").iterdir()}
    assert reds == {f"a.png{copy}.overlay.png": red for copy, red in [("", 1), ("-2", 10), ("-3", 20), ("-4", 30)]}


@pytest.mark.parametrize("kind", FORMATS)
def test_an_overlay_that_has_no_place_fails_its_photo_alone(kind, tmp_path):
    long = "n" * 250 + ".png"
    paint(tmp_path / "photos", "a.png", "blocked/b.png", long, "z.png")
    paint(tmp_path / "drawn", "blocked")
    result = run_program(MODEL, "photos", "--overlays", "drawn", "--format", kind)
    assert (result.returncode, photos_in(result.stdout)) == (1, ["photos/a.png", "photos/z.png"])
    assert f"photos/{long}: cannot write" in result.stderr
    assert "photos/blocked/b.png: cannot write" in result.stderr
    assert sorted(os.listdir("drawn")) == ["a.png.overlay.png", "blocked", "z.png.overlay.png"]


def test_a_full_disk_for_overlays_ends_the_run(tmp_path):
    paint(tmp_path, "a.png", "b.png")
    result = run_program(
        MODEL, ".", "--overlays", "drawn", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50, 50))
    )
    assert (result.returncode, result.stdout, os.listdir("drawn")) == (2, "", [])


def test_a_run_that_cannot_start_overwrites_nothing(tmp_path, path):
    paint(tmp_path, "a.png")
    (output := tmp_path / "results").write_text("earlier results")
    assert "cannot write" in refusal(output, MODEL, ".", "--overlays", "a.png", "--overwrite")
    for taken in (tmp_path / "a.png", shutil.copy(MODEL, path)):
        assert "is an input" in refusal(taken, path, ".", "--overwrite")
