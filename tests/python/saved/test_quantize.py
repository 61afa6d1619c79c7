"""`boxwright.quantize` and its command."""

import json
import subprocess
import tempfile
import weakref

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import boxwright
from boxwright import InputError, UnsupportedError
from boxwright._cli.main import main
from saving import WITHOUT_TORCH, tiny_mask_rcnn
from tools.workload import PHOTOS, photo


class Network(nn.Module):
    """One channel of what `spoilt` reads is so large that bytes lose all the others, which alone it needs."""

    def __init__(self, outlier=1e4, outputs=10):
        super().__init__()
        self.first, self.second = nn.Conv2d(3, 16, 3, 2), nn.Conv2d(16, 16, 3, 2)
        self.spoilt, self.fourth, self.last = nn.Conv2d(16, 16, 1), nn.Conv2d(16, 16, 1), nn.Conv2d(16, outputs, 1)
        with torch.no_grad():
            for layer in self.children():
                nn.init.kaiming_normal_(layer.weight)
            self.second.bias[0], self.spoilt.weight[:, 0] = outlier, 0

    def forward(self, x):
        for layer in (self.first, self.second, self.spoilt, self.fourth):
            x = layer(x).relu()
        return self.last(x)


class Queries(Network):
    """Each pixel is a query, as in a DETR."""

    def forward(self, pixel_values):
        rows = super().forward(pixel_values).flatten(2).transpose(1, 2)
        places = torch.arange(rows.shape[1])[:, None] * rows.new_tensor([1, 0, 0, 0])
        return {"logits": rows[..., 4:5], "pred_boxes": places + (0.5 * rows[..., :4]).sigmoid()}


class Unnamed(Queries):
    def forward(self, x):
        found = super().forward(x)
        scores, boxes = found["logits"].flatten().sigmoid(), found["pred_boxes"][0]
        (rows,) = torch.where(scores > scores.mean())
        return torch.cat([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], 1)[rows], scores[rows], rows * 0


def noise(count, seed=0):
    dice = np.random.default_rng(seed)
    return ((dice.random((1, 3, 32, 24 + index % 9), np.float32),) for index in range(count))


def saved(model, path):
    boxwright.export(model.eval(), (torch.rand(1, 3, 32, 30),), path)
    return path


def quantize(*arguments, **options):
    return boxwright.quantize(*arguments, **{"threads": 1, "progress": False} | options)


def error_on_new_examples(path, out):
    models = boxwright.load(path, threads=1), boxwright.load(out, threads=1)
    expected, found = (np.concatenate([model(*args).ravel() for args in noise(20, seed=1)]) for model in models)
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    torch.default_generator.manual_seed(0)
    return saved(Network(), tmp_path_factory.mktemp("network") / "network.bxw")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "small.bxw"


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for index in range(10):
        pixels = (255 * photo(PHOTOS[index // 2], (96, 120 + 5 * index))).byte().permute(1, 2, 0).numpy()
        Image.fromarray(pixels).save(folder / f"{index}.png")
    return folder


def test_only_the_harmful_layer_goes_back_to_float(network, out, capsys):
    result = quantize(network, noise(40), out, 0.05, progress=True)
    assert result.float_layers == {
        "spoilt.weight": "the loss would be too large",
        "last.weight": "the last layer of a head",
    }
    assert result.int8_layers == ["first.weight", "second.weight", "fourth.weight"]
    assert (result.metric, result.calibration_examples, result.held_out_examples) == ("relative error", 20, 20)
    assert 0 < result.loss <= 0.05
    assert error_on_new_examples(network, out) == pytest.approx(result.loss, rel=0.2)
    assert 0.85 < result.int8_share < 0.95
    shown = capsys.readouterr()
    assert all(words in shown.err for words in ("calibrating", "ranking the layers", str(result)))
    assert (shown.out, json.loads(json.dumps(result.as_dict()))["loss"]) == ("", result.loss)


def test_a_loss_of_one_skips_the_search_and_is_still_reported(network, out):
    result = quantize(network, noise(8), out, 1)
    assert list(result.float_layers) == ["last.weight"]
    assert result.loss > 0.3
    assert error_on_new_examples(network, out) > 0.3


def test_a_loss_of_zero_leaves_all_in_float_and_says_so(network, out):
    result = quantize(network, noise(8), out, 0)
    assert (result.int8_layers, result.int8_share, result.loss) == ([], 0, 0)
    assert "no layer is in int8" in str(result)
    assert error_on_new_examples(network, out) == 0


def test_the_file_is_the_same_at_any_thread_count_and_for_any_tensors(network, out, path):
    quantize(network, noise(12), out, 0.05)
    quantize(network, [{"x": torch.from_numpy(x).requires_grad_()} for (x,) in noise(12)], path, 0.05, threads=3)
    assert out.read_bytes() == path.read_bytes()


def test_examples_are_not_kept(network, out):
    given, most_alive = [], 0

    def examples():
        nonlocal most_alive
        for args in noise(300):
            given.append(weakref.ref(args[0]))
            most_alive = max(most_alive, sum(each() is not None for each in given))
            yield args

    result = quantize(network, examples(), out, 1)
    assert (result.calibration_examples, result.held_out_examples) == (172, 128)
    assert most_alive <= 4


@pytest.mark.parametrize("kind", [Queries, Unnamed])
def test_a_bare_detector_is_judged_by_its_detections(kind, path, out):
    result = quantize(saved(kind(outputs=5), path), noise(16), out, 0.1)
    assert (result.metric, list(result.losses)) == ("AP", ["boxes"])
    assert list(result.float_layers) == ["spoilt.weight", "last.weight"]


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_the_command_needs_no_pytorch_and_keeps_the_files_settings(is_wrapped, detector_file, photos, path, out):
    if is_wrapped:
        boxwright.export(
            boxwright.detector(tiny_mask_rcnn()), ([photo()],), detector_file := path, ["a", "b", "c", "d"]
        )
    (out.parent / "broken.jpg").write_text("no photo")
    command = [*WITHOUT_TORCH, "quantize", detector_file, photos, out.parent / "broken.jpg", "-o", out]
    done = subprocess.run([*command, "--max-loss", "0.5", "--json", "--threads", "1"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert "broken.jpg is left out" in done.stderr
    assert (list(result["losses"]), result["held_out_examples"]) == (["boxes", "masks"], 5)
    assert result["int8_layers"]
    assert result["loss"] <= 0.5
    before, after = boxwright.load(detector_file), boxwright.load(out)
    assert (after.class_names, after.score_threshold) == (before.class_names, before.score_threshold)
    assert after([photo()])[0].keys() == before([photo()])[0].keys()


def test_photos_without_a_detection_are_refused(photos, path, out, capsys):
    boxwright.export(boxwright.detector(tiny_mask_rcnn(), score_threshold=1.0), ([photo()],), path)
    assert main(["quantize", str(path), str(photos), "-o", str(out), "--max-loss", "1"]) == 2
    assert "no detection above its score threshold of 1 in any of the 5 held-out photos" in capsys.readouterr().err
    assert not out.exists()


def interrupted():
    yield from noise(9)
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("examples", "max_loss", "error", "message"),
    [
        (lambda: noise(7), 0.01, InputError, "too few photos or examples: got 7, but it takes at least 8"),
        (list, 0.01, InputError, "too few photos or examples: got 0"),
        (
            lambda: (x for (x,) in noise(8)),
            0.01,
            InputError,
            r"examples\[0\]: expected a tuple of the model's arguments",
        ),
        (lambda: [*noise(8), (1, 2)], 0.01, InputError, r"examples\[8\]: the model was exported for the arguments"),
        (lambda: [*noise(9), (np.ones(3),)], 0.01, InputError, r"(?s)expected float32.*examples\[9\]"),
        (lambda: "photos/", 0.01, TypeError, "examples: expected an iterable of argument tuples, got str"),
        (lambda: noise(8), 2, ValueError, "max_loss: expected a number from 0 to 1"),
        (lambda: noise(8), float("nan"), ValueError, "max_loss: expected a number from 0 to 1"),
        (interrupted, 0.01, KeyboardInterrupt, None),
    ],
)
def test_a_failure_leaves_the_output_as_it_was(examples, max_loss, error, message, network, out):
    out.write_text("earlier")
    with pytest.raises(error, match=message):
        quantize(network, examples(), out, max_loss)
    assert {each.name: each.read_text() for each in out.parent.iterdir()} == {out.name: "earlier"}


def test_a_full_temporary_folder_is_named(network, out, monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: open("/dev/full", "w+b"))  # noqa: SIM115
    with pytest.raises(OSError, match="which TMPDIR can move: No space left"):
        quantize(network, noise(8), out)


def test_a_bad_output_is_refused_before_any_example_is_read(network, out):
    examples = noise(8)
    out.symlink_to(network)
    with pytest.raises(InputError, match="would replace the float one"):
        quantize(network, examples, out)
    with pytest.raises(FileNotFoundError, match="absent/small.bxw"):
        quantize(network, examples, out.parent / "absent" / out.name)
    assert len(list(examples)) == 8


def test_a_model_in_int8_or_without_layers_is_refused(network, out, path):
    quantize(network, noise(8), out, 1)
    with pytest.raises(InputError, match="int8 already"):
        quantize(out, noise(8), path)
    with pytest.raises(UnsupportedError, match="nothing can run in int8"):
        quantize(saved(nn.ReLU(), path), noise(8), out)
