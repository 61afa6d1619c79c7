import http.server
import re
import socket
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from boxwright._cli.photos import read_photo
from boxwright._cli.usage_error import UsageError
from boxwright._tools import overlay
from tools import workload
from tools.demo import inputs, run

SMALLEST = "ssdlite320_mobilenet_v3_large"


def test_a_photo_is_turned_upright(tmp_path):
    stored = Image.new("RGB", (4, 2))
    stored.putpixel((0, 0), (255, 0, 0))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # A quarter turn clockwise.
    stored.save(tmp_path / "turned.png", exif=exif)
    photo = read_photo(tmp_path / "turned.png")
    assert photo.shape == (3, 4, 2)
    assert photo[:, 0, 1].tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    ("image", "level"),
    [
        (Image.new("L", (3, 2), 51), 0.2),
        (Image.fromarray(np.full((2, 3), 51 * 257, np.uint16)), 0.2),
        (Image.new("RGBA", (3, 2), (0, 0, 0, 0)), 1.0),
        (Image.new("LA", (3, 2), (0, 51)), 0.8),
    ],
    ids=["grey", "16-bit grey", "transparent", "translucent grey"],
)
def test_any_mode_becomes_rgb(image, level, tmp_path):
    image.save(tmp_path / "image.png")
    torch.testing.assert_close(read_photo(tmp_path / "image.png"), torch.full((3, 2, 3), level))


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["absent.png"], "absent.png: cannot read the image: No such file"),
        (["notes.txt"], "notes.txt: not an image"),
        (["cut.png"], "cut.png: cannot read the image"),
        (["."], "Is a directory"),
        (["--weights", "absent.pt"], "absent.pt: cannot read the weights"),
        (["--weights", "notes.txt"], "notes.txt: not a state dict"),
        (["--weights", "other.pt"], "other.pt: expected a state dict of torchvision's maskrcnn"),
        (["--weights", "part.pt"], "part.pt: does not fit .* Missing key"),
        (["--output", "notes.txt"], "File exists: 'notes.txt'"),
    ],
)
def test_a_bad_file_is_named(arguments, complaint, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("notes.txt").write_text("hello")
    Image.effect_noise((64, 64), 50).save("cut.png")
    Path("cut.png").write_bytes(Path("cut.png").read_bytes()[:1000])
    torch.save({"weight": torch.ones(1)}, "other.pt")
    torch.save({"roi_heads.box_predictor.cls_score.bias": torch.ones(3)}, "part.pt")
    assert run.main(arguments) == 2
    assert re.search(complaint, capsys.readouterr().err)


@pytest.mark.parametrize("name", ["maskrcnn_resnet50_fpn", "retinanet_resnet50_fpn", SMALLEST])
def test_weights_may_have_any_number_of_classes(name, tmp_path):
    trained = workload.unfitted(name, num_classes=5).state_dict()
    torch.save({"model": trained, "epoch": 7}, tmp_path / "checkpoint.pt")
    loaded, classes = inputs.load_model(name, tmp_path / "checkpoint.pt")
    assert classes == 5
    assert all(torch.equal(tensor, trained[key]) for key, tensor in loaded.state_dict().items())


def test_coco_weights_are_fetched_once_and_a_damaged_file_is_named(tmp_path, monkeypatch):
    published, fetched = workload.unfitted(SMALLEST).state_dict(), []

    def download(_url, destination):
        destination.parent.mkdir(parents=True)
        torch.save(published, destination)
        fetched.append(destination)

    monkeypatch.setattr(inputs, "download", download)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    model = inputs.load_coco_model(SMALLEST)
    assert not model.training
    assert all(torch.equal(tensor, published[key]) for key, tensor in model.state_dict().items())
    fetched[0].write_text("damaged")
    with pytest.raises(UsageError, match=f"{fetched[0].name}: not torchvision's weights"):
        inputs.load_coco_model(SMALLEST)


@pytest.mark.parametrize("arguments", [["--model", "yolo"], ["--model", "detr", "--seeded"]])
def test_a_wrong_choice_of_model_is_explained(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        run.main(arguments)
    assert "detr" in capsys.readouterr().err.partition("error:")[2]


def test_overlays_overwrite_neither_each_other_nor_an_input():
    sources = [Path("a/cat.jpg"), Path("b/cat.png"), Path("out/dog.png")]
    assert [path.name for path in inputs.overlay_paths(sources, Path("out"))] == ["cat.png", "cat-2.png", "dog-2.png"]


def test_an_overlay_tints_the_masks_of_confident_detections():
    masks = torch.zeros(2, 1, 100, 100)
    masks[0, :, 40:50, 10:20] = masks[1, :, 70:80, 70:80] = 0.9
    boxes = torch.tensor([[5.0, 35, 25, 55], [65, 65, 85, 85]])
    found = {"boxes": boxes, "labels": torch.tensor([1, 1]), "scores": torch.tensor([0.9, 0.2]), "masks": masks}
    drawn = overlay.draw(torch.zeros(3, 100, 100), found, ["background", "cat"], least_score=0.5)
    assert drawn.getpixel((15, 45)) != (0, 0, 0)
    assert drawn.getpixel((75, 75)) == (0, 0, 0)


def test_an_overlay_joins_the_keypoints_that_are_in_sight():
    keypoints, logits = torch.zeros(1, 17, 3), torch.full((1, 17), -1.0)
    shoulder, elbow, wrist = 5, 7, 9
    keypoints[0, [shoulder, elbow, wrist], :2] = torch.tensor([[20.0, 40], [60, 40], [60, 80]])
    logits[0, [shoulder, elbow]] = 5
    found = {"boxes": torch.tensor([[5.0, 20, 95, 95]]), "labels": torch.tensor([1]), "scores": torch.ones(1)}
    drawn = overlay.draw(
        torch.zeros(3, 100, 100), found | {"keypoints": keypoints, "keypoints_scores": logits}, None, 0.5
    )
    lit = [any(drawn.getpixel(place)) for place in ((20, 42), (40, 40), (60, 60), (60, 80))]
    assert lit == [True, True, False, False]


@pytest.fixture
def server():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", "7")
            self.end_headers()
            self.wfile.write(b"weights" if self.path == "/whole" else b"wei")

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{running.server_port}"
        running.shutdown()


def test_a_download_is_whole_or_absent(server, tmp_path):
    inputs.download(f"{server}/whole", tmp_path / "whole")
    with pytest.raises(OSError, match="cut short"):
        inputs.download(f"{server}/cut", tmp_path / "cut")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"whole": b"weights"}


def test_a_silent_server_does_not_hang_the_download(tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "_SILENCE_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(OSError, match="timed out"):
        inputs.download(f"http://127.0.0.1:{silent.getsockname()[1]}/weights", tmp_path / "weights")


@pytest.mark.full
def test_with_no_download_the_demo_says_that_its_boxes_mean_nothing(tmp_path, monkeypatch, capsys):
    def refuse(_url, _destination):
        raise OSError("no network")

    monkeypatch.setattr(inputs, "download", refuse)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    assert run.main(["--output", str(tmp_path)]) == 0
    said = " ".join(capsys.readouterr().out.split())
    assert "mean nothing" in said
    assert "Compilations: 1." in said
    assert len(list(tmp_path.glob("*.png"))) == len(workload.PHOTOS)


@pytest.mark.full
@pytest.mark.parametrize(("arguments", "is_seeded"), [(["detr"], False), ([SMALLEST, "--seeded"], True)])
def test_the_demo_runs_the_chosen_model(arguments, is_seeded, tmp_path, capsys):
    if not is_seeded:
        pytest.importorskip("transformers", reason="only the main environment has it")
    assert run.main(["--model", *arguments, "--output", str(tmp_path)]) == 0
    said = " ".join(capsys.readouterr().out.split())
    assert f"Compiling {arguments[0]}" in said
    assert "Compilations: 1." in said
    assert ("mean nothing" in said) == is_seeded
