"""--resume adds to results only what the run that began them would have written."""

import json
import os
import shutil
import tempfile

import pytest
import torch

import boxwright
from colours import FORMATS, MODEL, RELEASED, dataset, paint, photos_in, refusal, with_class_names, with_gain
from saving import records_in, run_program

NAMES = ["a.png", "b.png", "c.png", "d.png"]


@pytest.fixture(autouse=True)
def _among_photos(tmp_path, monkeypatch):
    monkeypatch.chdir(paint(tmp_path / "photos", *NAMES))


@pytest.fixture
def output(tmp_path):
    return tmp_path / "results"


@pytest.fixture(params=FORMATS)
def kind(request):
    return ["--format", request.param]


@pytest.fixture(params=["-o", "stdout"])
def begin(request, output):
    """Results that come through standard output have no journal beside them."""

    def run(*arguments, model=MODEL):
        if request.param == "-o":
            assert run_program(model, *arguments, "-o", output).returncode == 0
        else:
            output.write_text(run_program(model, *arguments).stdout)

    return run


def resumed(output, *arguments, **options):
    result = run_program(MODEL, *arguments, "-o", output, "--resume", **options)
    assert (result.returncode, result.stderr) == (0, "")
    return output.read_bytes().decode()


def test_another_model_or_threshold_is_refused(begin, kind, output, path):
    cut = ["--score-threshold", "0.5"]
    begin(*NAMES[:2], *kind, *cut)
    assert "model" in refusal(output, with_gain(0.9, path), *NAMES, *kind, *cut, "--resume")
    for other in (["--score-threshold", "0.7"], ["--score-threshold", "0.1"], []):
        assert "--score-threshold" in refusal(output, MODEL, *NAMES, *kind, *other, "--resume")
    assert resumed(output, *NAMES, *kind, *cut, "--threads", "1") == run_program(MODEL, *NAMES, *kind, *cut).stdout


def test_the_journal_tells_what_no_result_does(kind, output, path):
    run_program(shutil.copy(MODEL, path), "a.png", *kind, "-o", output, "--score-threshold", "0.1")
    message = refusal(output, with_gain(1.0001, path), *NAMES, *kind, "--resume", "--score-threshold", "0.11")
    assert f"made with the model {path} (checksum " in message
    assert "with --score-threshold 0.1, but this run has --score-threshold 0.11" in message
    assert photos_in(resumed(output, *NAMES, *kind, "--score-threshold", "0.10")) == NAMES


def test_a_journal_says_nothing_of_results_that_replaced_its_own(output, path):
    run_program(with_gain(0.5, path), *NAMES, "-o", output)
    output.write_text(run_program(MODEL, "a.png").stdout)
    assert "another model" in refusal(output, path, *NAMES, "--resume")
    assert photos_in(resumed(output, *NAMES)) == NAMES


def test_another_format_is_refused(begin, kind, output):
    begin("a.png", *kind)
    for other in set(FORMATS) - set(kind):
        assert "--format" in refusal(output, MODEL, *NAMES, "--format", other, "--resume")


def test_other_class_names_are_refused(begin, output, path):
    begin("a.png")
    for names in (["w", "x", "y", "z"], []):
        assert "model" in refusal(output, with_class_names(names, path), *NAMES, "--resume")


def test_a_model_without_scores_is_checked_too(begin, output, path):
    for file, power in ((path, 1), (other := path.with_name("other.bxw"), 2)):
        boxwright.export(lambda x, power=power: {"mean": x.mean((1, 2)) ** power}, (torch.rand(3, 2, 2),), file)
    begin("a.png", model=path)
    assert "model" in refusal(output, other, *NAMES, "--resume")
    assert run_program(path, *NAMES, "-o", output, "--resume").returncode == 0
    assert photos_in(output.read_text()) == NAMES


def test_other_annotations_are_refused(begin, output, tmp_path):
    def flags(*arguments):
        (tmp_path / "truth.json").write_text(json.dumps(dataset(*arguments)))
        return ["--format", "coco", "--annotations", tmp_path / "truth.json"]

    begin("a.png", *flags(NAMES[:2]))
    assert "--annotations" in refusal(output, MODEL, *NAMES, "--format", "coco", "--resume")
    assert "image_id 70" in refusal(output, MODEL, "c.png", *flags(NAMES[::-1]), "--resume")
    swapped = flags(NAMES, ["fire hydrant", "cup", "crème brûlée"])
    assert "category_id" in refusal(output, MODEL, *NAMES, *swapped, "--resume")
    assert photos_in(resumed(output, *NAMES, *flags(NAMES))) == NAMES


def test_a_label_that_stands_for_a_category_is_not_mixed_with_its_id(output, tmp_path):
    (truth := tmp_path / "truth.json").write_text(json.dumps(dataset(NAMES)))
    flags = ["--format", "coco", "--annotations", truth]
    output.write_text(run_program(MODEL, "a.png", *flags).stdout.replace('"category_id":12', '"category_id":2'))
    os.remove("a.png")
    assert "the category_id 2" in refusal(output, MODEL, *NAMES[1:], *flags, "--resume")


def test_rounding_and_a_near_tie_are_not_another_model(output, path):
    def detect(image):
        scores = image.mean() - torch.arange(10) / 20
        return {"boxes": torch.arange(40.0).view(10, 4) * 9, "scores": scores, "labels": torch.ones(10).long()}

    def edited(**changes):
        output.write_text(json.dumps(record | changes) + "\n")
        return run_program(path, *NAMES, "-o", output, "--resume").returncode

    boxwright.export(detect, (torch.rand(3, 2, 2),), path)
    (record,) = records_in(run_program(path, "a.png").stdout)
    assert edited(scores=[score + 1e-3 for score in record["scores"]], labels=[1.0] * 10) == 0
    assert edited(boxes=[[5, 5, 9, 9], *record["boxes"][1:]]) == 0
    assert edited(boxes=[[5, 5, 9, 9]] * 3 + record["boxes"][3:]) == 2
    assert edited(labels=[2] + [1] * 9) == 2


def test_a_file_that_has_no_name(tmp_path):
    with tempfile.TemporaryFile("r+", dir=tmp_path) as file:
        result = run_program(MODEL, *NAMES, "-o", f"/proc/self/fd/{file.fileno()}", pass_fds=[file.fileno()])
        assert (result.returncode, result.stderr, photos_in(file.read())) == (0, "", NAMES)


def test_photos_of_the_same_names_in_another_folder_are_not_skipped(begin, kind, output, tmp_path):
    begin(".", *kind)
    assert "./a.png" in refusal(output, MODEL, ".", *kind, "--resume", cwd=paint(tmp_path / "other", *NAMES, red=100))


def test_photos_of_the_same_names_can_be_added_by_their_full_paths(output, tmp_path):
    run_program(MODEL, ".", "-o", output)
    other = paint(tmp_path / "other", *NAMES, red=100)
    assert photos_in(resumed(output, other, cwd=other))[4:] == [str(other / name) for name in NAMES]


def test_a_link_that_now_leads_to_other_photos(begin, output, tmp_path):
    (link := tmp_path / "today").symlink_to("photos")
    begin(link)
    link.unlink()
    link.symlink_to(paint(tmp_path / "other", *NAMES, red=100))
    assert "a.png" in refusal(output, MODEL, link, "--resume")


def test_a_photo_that_was_replaced_is_not_skipped(begin, kind, output, tmp_path):
    begin(*NAMES, *kind)
    before = os.stat("b.png")
    paint(tmp_path / "photos", "b.png", red=100)
    os.utime("b.png", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "b.png" in refusal(output, MODEL, *NAMES, *kind, "--resume")


def test_the_same_photos_from_another_folder_are_not_run_twice(kind, output, tmp_path):
    run_program(MODEL, *NAMES[:2], *kind, "-o", output)
    bare = shutil.copy(output, tmp_path / "bare")
    assert "in the folder where the run began" in refusal(bare, MODEL, "photos", *kind, "--resume", cwd=tmp_path)
    assert photos_in(resumed(output, "photos", *kind, cwd=tmp_path)) == [*NAMES[:2], "photos/c.png", "photos/d.png"]


@pytest.mark.parametrize("carry", [shutil.copytree, shutil.move])
def test_photos_and_results_can_move_together(carry, tmp_path, path):
    run_program(MODEL, *NAMES[:2], "-o", "results")
    there = carry(tmp_path / "photos", tmp_path / "there")
    assert "checksum" in refusal(there / "results", with_gain(0.5, path), *NAMES, "--resume", cwd=there)
    assert photos_in(resumed(there / "results", *NAMES, cwd=there)) == NAMES


EDITS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: "\ufeff" + text,
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \t\n"),
    "blanks": lambda text: text.replace("\n", " \n  "),
    "no last line end": str.rstrip,
    "all, and torn": lambda text: "\ufeff" + text[:-30].replace("\n", "\r\n\r\n") + "\r\n",
}


@pytest.mark.parametrize("edit", EDITS)
def test_a_file_that_an_editor_has_saved(edit, kind, output, path):
    run_program(MODEL, *NAMES[:3], *kind, "-o", output)
    output.write_bytes(EDITS[edit](output.read_text()).encode())
    output.chmod(0o640)
    assert "checksum" in refusal(output, with_gain(0.5, path), *NAMES, *kind, "--resume")
    (link := output.with_name("link")).symlink_to(output)
    resumed(link, *NAMES, *kind)
    assert output.read_bytes().decode() == run_program(MODEL, *NAMES, *kind).stdout
    assert output.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("indent", [None, 2])
def test_coco_results_that_a_script_has_saved(indent, output, tmp_path):
    names = [os.fsdecode(b"caf\xe9.png"), "😀.png", *NAMES]
    paint(tmp_path / "photos", *names[:2])
    run_program(MODEL, *names[:3], "--format", "coco", "-o", output)
    output.write_text(json.dumps(json.loads(output.read_text()), indent=indent))
    whole = json.loads(run_program(MODEL, *names, "--format", "coco").stdout)
    assert json.loads(resumed(output, *names[:4], "--format", "coco")) == whole[:12]
    assert json.loads(resumed(output, *names, "--format", "coco")) == whole


def test_json_lines_that_a_script_has_filtered(output):
    run_program(MODEL, *NAMES[:3], "-o", output)
    kept = [record | {"seen": True} for record in records_in(output.read_text())[1:]]
    output.write_text("".join(json.dumps(record, sort_keys=True) + "\n" for record in kept))
    assert photos_in(resumed(output, *NAMES)) == ["b.png", "c.png", "a.png", "d.png"]


def test_a_damaged_line_is_named(kind, output):
    run_program(MODEL, *NAMES, *kind, "-o", output)
    lines = output.read_text().splitlines()
    line = lines[2]
    for damaged in (
        line.replace("0.", "0..", 1),
        line[:40] + "}",
        line[:40],
        line + "}",
        line + "\0x",
        "{}",
        "[" * 999,
    ):
        output.write_text("\n".join(["", *lines[:2], damaged, *lines[3:], ""]))
        assert "line 4 " in refusal(output, MODEL, *NAMES, *kind, "--resume")


def test_a_last_line_that_no_kill_leaves_is_not_dropped(output):
    first, second = run_program(MODEL, *NAMES[:2]).stdout.splitlines()
    for last in (second + second, second.replace("0.", "0..", 1), "my notes"):
        output.write_text(f"{first}\n{last}")
        assert "line 2 " in refusal(output, MODEL, *NAMES, "--resume")


def test_coco_results_that_were_cut_between_a_photos_objects(output):
    whole = run_program(MODEL, *NAMES, "--format", "coco").stdout
    output.write_text(whole[: whole.rindex(',{"file_name"')])
    assert resumed(output, *NAMES, "--format", "coco") == whole


def test_missing_overlays_are_drawn(output, tmp_path):
    run_program(MODEL, *NAMES[:2], "-o", output)
    for _ in range(2):
        assert photos_in(resumed(output, *NAMES, "--overlays", tmp_path / "drawn")) == NAMES
        assert sorted(os.listdir(tmp_path / "drawn")) == [f"{name}.overlay.png" for name in NAMES]


def test_a_name_that_leaves_no_room_for_a_journal(tmp_path):
    output = tmp_path / ("r" * 255)
    for names in (NAMES[:2], NAMES):
        result = run_program(MODEL, *names, "-o", output, "--resume")
        assert (result.returncode, photos_in(output.read_text())) == (0, names)
        assert "--resume will have to check" in result.stderr


@pytest.mark.parametrize(("name", "kind"), [("results.jsonl", "jsonl"), ("results.json", "coco")])
def test_results_of_release_0_1(name, kind, output, path, tmp_path):
    """That release ran the thumbnail, and gave it an image_id. It wrote these from the first twelve photos."""
    names = [".thumbnails/t.png", *(f"{letter}.png" for letter in "abcdefghijklm")]
    flags = [".", "--format", kind, "--resume"]
    cut = ["--score-threshold", "0.2"]
    paint(tmp_path / "photos", *names)
    shutil.copy(RELEASED / name, output)

    assert "another model" in refusal(output, with_gain(0.9, path), *flags, *cut)
    assert "--score-threshold 0.3" in refusal(output, MODEL, *flags, "--score-threshold", "0.3")
    assert "or photo" in refusal(output, MODEL, *flags, *cut, cwd=paint(tmp_path / "other", *names, red=100))

    result = run_program(MODEL, *flags, *cut, "-o", output)
    assert result.returncode == 0
    assert "of 12 records are not known; 8 were made again and agree, and the rest are taken on trust" in result.stderr
    assert output.read_text().startswith((RELEASED / name).read_text().removesuffix("]\n"))
    assert photos_in(output.read_text()) == [f"./{name}" for name in names]
    if kind == "coco":
        assert [each["image_id"] for each in json.loads(output.read_text())][::3] == list(range(1, 15))
    assert "checksum" in refusal(output, path, *flags, *cut)
