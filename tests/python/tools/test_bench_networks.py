"""Today's detectors in the benchmark, at tiny sizes: bare and from photos, in batches, and at int8."""

import copy
import json

import pytest
import torch

from support import assert_same
from tools.bench import cache
from tools.bench.checks import as_tensors, kept_detections, output_error
from tools.bench.cli import main
from tools.bench.contenders import CONTENDERS
from tools.bench.detector_case import PHOTO_COUNT, DetectorCase
from tools.bench.network_cases import BareCase, PipelineCase
from tools.bench.networks import NETWORKS, fold_norms


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "CACHE", tmp_path)
    monkeypatch.setenv("BOXWRIGHT_DEV_CACHE", str(tmp_path))


def raced(folder, arguments):
    status = main([*arguments.split(), "--threads", "1", "--rounds", "1", "--output", str(folder)])
    found = json.loads((folder / "results.json").read_text())
    entries = [(name, entry) for result in found["results"] for name, entry in result["entries"].items()]
    assert [(name, entry) for name, entry in entries if not entry["agrees"]] == []
    assert status == 0
    return found["standings"]


def test_a_batch_of_photos_at_float32_and_int8(tmp_path):
    contenders = "loaded openvino boxwright-int8 onnxruntime-int8"
    at_float32, at_int8 = raced(tmp_path, f"--models yolo11n --size 64 64 --batch 2 --contenders {contenders}")
    assert (list(at_float32["seconds"]), list(at_int8["seconds"])) == (
        ["boxwright", "openvino"],
        ["boxwright", "onnxruntime"],
    )
    assert 0 < at_float32["figures"]["executed_flops"] <= at_float32["figures"]["flops"]
    assert 0.5 < at_int8["figures"]["int8_share"] <= 1
    assert (tmp_path / "chart.png").exists()


@pytest.mark.full
@pytest.mark.parametrize("model", NETWORKS)
def test_every_network_in_every_way(model, tmp_path):
    size = "" if model.startswith("ssd") else "--size 160 160"
    standings = raced(tmp_path, f"--models {model} {size} --ways photo bare --contenders loaded onnxruntime openvino")
    assert [each["is_bare"] for each in standings] == ([True] if model == "resnet50" else [False, True])


@pytest.mark.full
def test_nncf_quantises_for_openvino(tmp_path):
    (standing,) = raced(tmp_path, "--models yolo11n --size 64 64 --ways bare --contenders boxwright-int8 openvino-int8")
    assert list(standing["seconds"]) == ["boxwright", "openvino"]
    (file,) = tmp_path.glob("models/*.openvino/model.xml")
    assert 'element_type="i8"' in file.read_text()


@pytest.mark.parametrize(("kind", "model", "side"), [(BareCase, "yolo11n", 64), (PipelineCase, "dfine_s", 128)])
def test_boxwright_passes_the_check_but_not_on_another_photo(kind, model, side):
    case = kind(model, size=(side, side))
    judge, ours = case.judge(torch.float32), case.our_model()
    with torch.no_grad():
        assert judge(as_tensors(case.our_call(ours)())).holds()
        mistaken = as_tensors(case.our_call(lambda _: ours(*case.our_arguments(first=1)))())
    assert not judge(mistaken).holds()
    assert not case.judge(torch.int8)(mistaken).holds()


def test_a_compiled_model_counts_its_arithmetic():
    runner = CONTENDERS["boxwright"].set_up(BareCase("yolo11n", size=(64, 64)), 1)
    assert runner.figures()["flops"] == pytest.approx(6.5e9 / 100, rel=0.05)  # A tenth of the published side.


def test_folding_leaves_no_norm_and_the_same_result():
    from tiny_networks import awake, detr, rt_detr_v2

    for model in (awake(detr()), awake(rt_detr_v2())):
        for name, statistic in model.named_buffers():
            if "running_" in name:
                statistic.uniform_(0.5, 1.5)
        folded, pixels = copy.deepcopy(model), torch.rand(1, 3, 64, 64)
        fold_norms(folded)
        assert not any(hasattr(layer, "running_var") for layer in folded.modules())
        with torch.no_grad():
            assert_same(*(each(pixels).encoder_last_hidden_state for each in (folded, model)), tolerance=1e-3)


def test_the_photos_that_calibrate_all_differ():
    photos = DetectorCase("any", batch=PHOTO_COUNT).photos((8, 8))
    assert len(torch.stack(photos).unique(dim=0)) == PHOTO_COUNT


def test_a_file_is_made_once_for_its_settings_and_never_left_half_written():
    def fail(path):
        path.write_text("half")
        raise OSError

    with pytest.raises(OSError):  # noqa: PT011
        cache.cached("model", ".txt", 1, fail)
    assert cache.cached("model", ".txt", 1, lambda path: path.write_text("one")).read_text() == "one"
    assert cache.cached("model", ".txt", 1, fail).read_text() == "one"
    assert cache.cached("model", ".txt", 2, lambda path: path.write_text("two")).read_text() == "two"


def test_an_error_in_scores_does_not_hide_behind_pixels():
    expected = {"centres": 640 * torch.rand(1, 2, 99), "scores": torch.rand(1, 3, 99) / 100}
    for precision in {contender.precision for contender in CONTENDERS.values()}:
        assert output_error(expected, precision, expected).holds()
        for wrong in (expected["scores"].mean(), torch.nan):
            found = expected | {"scores": torch.full_like(expected["scores"], wrong)}
            assert not output_error(expected, precision, found).holds()
    coarse = expected | {"scores": 1.05 * expected["scores"]}
    assert [output_error(expected, each, coarse).holds() for each in (torch.float32, torch.int8)] == [False, True]
    with pytest.raises(AssertionError, match="shapes"):
        output_error(expected, torch.float32, expected | {"scores": expected["scores"][:, :1]})


def test_queries_may_come_in_another_order():
    expected = {"logits": torch.randn(2, 9, 3), "query_boxes": torch.rand(2, 9, 4)}
    found = {name: each.flip(1) for name, each in expected.items()}
    assert output_error(expected, torch.float32, found).holds()
    assert not output_error(expected, torch.float32, found | {"logits": expected["logits"]}).holds()


def test_a_detection_in_the_wrong_image_is_not_kept():
    one = {"boxes": torch.tensor([[0.0, 0, 9, 9]]), "labels": torch.tensor([1]), "scores": torch.tensor([0.9])}
    none = {name: each[:0] for name, each in one.items()}
    assert kept_detections(as_tensors([one, none]), as_tensors([one | {"boxes": one["boxes"] + 1}, none])).holds()
    assert not kept_detections(as_tensors([one, none]), as_tensors([none, one])).holds()
