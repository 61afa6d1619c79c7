"""rfdetr's models, seeded and cut down to a few layers, from photo to boxes."""

import functools

import pytest
import rfdetr
import torch
from torchvision.transforms.functional import to_pil_image

import boxwright
from agreement import assert_detected
from boxwright._cli.main import main
from pipelines import assert_compiles, assert_deploys, assert_is_the_pipeline, photos, threshold_for
from support import built_once

pytestmark = pytest.mark.filterwarnings("ignore:.*pretrain_weights=None", "ignore::FutureWarning:rfdetr")

SMALL = {"resolution": 96, "dec_layers": 1, "num_queries": 12, "num_select": 16, "group_detr": 1}
TASKS = ["RFDETRNano", pytest.param("RFDETRSegNano", marks=pytest.mark.full)]


@built_once
@torch.no_grad()
def seeded(name):
    model = getattr(rfdetr, name)(pretrain_weights=None, device="cpu", **SMALL)
    network = model.model.model.eval()
    # They start at zero, and every query would then find the same.
    for layer in (network.class_embed, network.bbox_embed.layers[-1]):
        layer.weight.normal_(std=0.05)
        layer.bias.zero_()
    return model


def pipeline_of(name, image, threshold):
    found = seeded(name).predict(to_pil_image(image), threshold=threshold)
    fields = {"boxes": found.xyxy, "scores": found.confidence, "labels": found.class_id}
    fields |= {} if found.mask is None else {"masks": found.mask[:, None]}
    return {key: torch.from_numpy(values) for key, values in fields.items()}


@functools.cache
def detector_of(name):
    return boxwright.detector(seeded(name), score_threshold=threshold_for(functools.partial(pipeline_of, name)))


@pytest.mark.parametrize("name", ["RFDETRNano", "RFDETRSegNano"])
def test_it_is_what_predict_gives(name):
    assert_is_the_pipeline(detector_of(name), functools.partial(pipeline_of, name))
    assert boxwright.detector(seeded(name)).score_threshold == 0.5
    assert [detector_of(name).class_names[label] for label in (1, 13, 90)] == ["person", "stop sign", "toothbrush"]


@pytest.mark.parametrize("name", TASKS)
def test_one_program_and_one_file_serve_every_photo(name, tmp_path):
    assert_compiles(detector_of(name))
    assert_deploys(detector_of(name), tmp_path)


@pytest.mark.full
def test_the_commands_take_a_checkpoint(tmp_path):
    model, expected, path = seeded("RFDETRNano"), detector_of("RFDETRNano"), tmp_path / "model.bxw"
    contents = {"model": model.model.model.state_dict(), "model_name": "RFDETRNano", "args": {}}
    torch.save(contents | {"model_config": model.model_config.model_dump()}, tmp_path / "trained.pth")
    assert main(["export", str(tmp_path / "trained.pth"), "-o", str(path)]) == 0
    saved = boxwright.load(path, score_threshold=expected.score_threshold)
    assert_detected(expected, photos()[:1], saved(photos()[:1]))


def test_a_state_dict_is_no_checkpoint_of_a_library(tmp_path, capsys):
    torch.save({"model": torch.nn.Linear(1, 1).state_dict()}, tmp_path / "trained.pth")
    assert main(["export", str(tmp_path / "trained.pth"), "-o", str(tmp_path / "model.bxw")]) == 2
    assert "neither ultralytics nor rfdetr" in capsys.readouterr().err


def test_what_is_not_supported_is_named(monkeypatch):
    model = seeded("RFDETRNano")
    with pytest.raises(boxwright.UnsupportedError, match="such as RFDETRNano, got its LWDETR"):
        boxwright.detector(model.model.model)
    monkeypatch.setitem(vars(model), "predict", lambda *_: None)
    with pytest.raises(boxwright.UnsupportedError, match="has a 'predict' of its own"):
        boxwright.detector(model)
