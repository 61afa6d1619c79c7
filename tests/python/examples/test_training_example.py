import copy
import importlib
import json
import os

import pytest
import torch
from PIL import Image

import boxwright
from saving import installed
from support import assert_same
from tools.bench.training_example import example_targets
from tools.paths import ROOT


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples" / "training")
    monkeypatch.setenv("PATH", str(installed("bin")), prepend=os.pathsep)
    return importlib.import_module("fine_tune")


class BesideEager(torch.nn.Module):
    """Holds each step to eager's from the same weights. Two runs drift apart, and then tip each other's near ties."""

    def __init__(self, model, original):
        super().__init__()
        self.model, self.original = model, [original]
        self.steps = 0

    def forward(self, images, targets):
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            expected = copy.deepcopy(self.original[0])(images, targets)
        losses = self.model(images, targets)
        assert_same(losses, expected, 1e-3)
        self.steps += 1
        return losses


def test_a_few_steps_from_training_to_the_native_program(example, tmp_path, capsys, monkeypatch):
    def with_every_proposal(classes):
        """Sampling picks them by their place, so one near tie in their order would change a whole step."""
        built.append(model := build(classes))
        model.rpn._post_nms_top_n["training"] = 10
        model.roi_heads.score_thresh = 0.001  # After so few steps, hardly any score reaches the usual one.
        vars(model.roi_heads.fg_bg_sampler).update(batch_size_per_image=100, positive_fraction=1.0)
        return model

    def train_beside_eager(model, steps):
        trained.append(BesideEager(model, built[-1]))
        return train(trained[-1], steps)

    build, train, built, trained = example.small_mask_rcnn, example.train, [], []
    monkeypatch.setattr(example, "train", train_beside_eager)
    monkeypatch.setattr(example, "small_mask_rcnn", with_every_proposal)
    assert example.main(["--steps", "12", "--validation-images", "4", "--output", str(tmp_path)]) == 0
    assert "compiled 2 times" in capsys.readouterr().out

    runs = json.loads((tmp_path / "results.json").read_text())
    ours, eagers = runs["compiled"]["losses"], runs["eager"]["losses"]
    assert ours[0] == pytest.approx(eagers[0], rel=1e-3)
    assert [each.steps for each in trained] == [12, 12]
    assert [*ours[:4], sum(ours[4:])] == pytest.approx([*eagers[:4], sum(eagers[4:])], rel=0.2)
    assert ours[-1] < 0.8 * ours[0]
    assert json.loads((tmp_path / "detections.json").read_text())[0]["segmentation"]
    assert len(list((tmp_path / "overlays").iterdir())) == 4
    Image.open(tmp_path / "losses.png").verify()
    assert list(boxwright.load(tmp_path / "shapes.bxw").class_names) == list(example.CLASS_NAMES)
    example.small_mask_rcnn(4).load_state_dict(torch.load(tmp_path / "shapes.pt"))


def test_the_score_tells_right_masks_from_shifted_ones(example, tmp_path):
    coco, samples = example.coco, list(example.Shapes("validation", 6))
    coco.write_data_set(samples, example.CLASS_NAMES, tmp_path / "photos", tmp_path / "truth.json")

    class Oracle(torch.nn.Module):
        def __init__(self, shift):
            super().__init__()
            self.targets, self.shift = (target for _, target in samples), shift

        def forward(self, _images):
            target = next(self.targets)
            masks = target["masks"].roll(self.shift, 2)[:, None].float()
            return [target | {"masks": masks, "scores": torch.ones(len(masks))}]

    right, shifted = (coco.mask_ap(tmp_path / "truth.json", coco.detect(Oracle(shift), samples)) for shift in (0, 8))
    assert right == pytest.approx(1)
    assert shifted < 0.5


@pytest.mark.parametrize(
    ("ours", "eagers", "verdicts"),
    [(0.8, 0.82, ["met", "met"]), (0.8, 0.76, ["met", "MISSED"]), (0.49, 0.5, ["MISSED", "met"])],
)
def test_the_benchmark_holds_the_example_to_its_targets(ours, eagers, verdicts):
    targets = example_targets({"compiled": {"mask_ap": ours}, "eager": {"mask_ap": eagers}})
    assert [target.verdict for target in targets] == verdicts
