import json
import os
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest
import stand_in_contenders as stand_ins

from boxwright._agreement.matching import Agreement, Recall, compare
from boxwright._tools.bench.worker import ContenderError, Worker
from tools.bench.cold_start import ColdStart, cold_start
from tools.bench.contenders import Contender
from tools.bench.deployment import Deployment
from tools.bench.detector_case import DetectorCase
from tools.bench.measure import Entry, Settings, footprint, race
from tools.bench.options import parse
from tools.bench.plan import plan
from tools.bench.report import Report
from tools.bench.results import Machine, Result
from tools.bench.scaling import measure_scaling
from tools.bench.targets import least_speed_up

CASE = DetectorCase("no_model")
MASK_RCNN = "maskrcnn_resnet50_fpn"


@pytest.fixture
def settings(tmp_path):
    return Settings(threads=1, rounds=3, avx2=False, timeout=300, log_folder=tmp_path)


def contender(set_up):
    return Contender(set_up.__name__, "torch", set_up)


def test_a_race_outlives_its_failing_contenders(settings):
    set_ups = stand_ins.raising, stand_ins.crashing, stand_ins.wrong, stand_ins.correct
    contenders = {set_up.__name__: contender(set_up) for set_up in set_ups}
    judges = dict.fromkeys(contenders, partial(compare, stand_ins.EXPECTED))
    entries = race(CASE, contenders, judges, settings, announce=print)
    assert {name: (entry.agrees, len(entry.seconds), entry.failure) for name, entry in entries.items()} == {
        "raising": (False, 0, "NotImplementedError: no such op"),
        "crashing": (False, 0, "crashed with SIGKILL"),
        "wrong": (False, 3, None),
        "correct": (True, 3, None),
    }


def test_no_thread_of_a_worker_runs_between_its_turns(settings, tmp_path):
    ticks = tmp_path / "ticks"
    with closing(Worker(os.environ, tmp_path / "log", settings.timeout)) as worker:
        worker.ask("set_up", contender(stand_ins.ticking), DetectorCase(str(ticks)), 1)
        worker.ask("seconds_per_call")
        time.sleep(0.2)
        after_its_turn = ticks.stat().st_size
        time.sleep(0.2)
        assert ticks.stat().st_size == after_its_turn
        worker.ask("seconds_per_call")
        assert ticks.stat().st_size > after_its_turn


def test_a_silent_worker_times_out(tmp_path):
    with (
        closing(Worker(os.environ, tmp_path / "log", 0.01)) as worker,
        pytest.raises(ContenderError, match="no answer"),
    ):
        worker.ask("take_peak_bytes")


def test_the_first_call_and_later_calls_have_their_own_peaks(settings):
    measured = footprint(CASE, "hungry", contender(stand_ins.hungry), settings)
    assert (measured.peak_bytes - measured.running_peak_bytes) >> 20 == pytest.approx(200, abs=20)


def test_a_cold_start_times_and_checks_each_photo(settings):
    measured = cold_start(CASE, settings, ours=stand_ins.wrong_the_third_time, eager=stand_ins.correct)
    assert (len(measured.our_seconds), len(measured.eager_seconds)) == (5, 5)
    assert [agreement.holds() for agreement in measured.agreements] == [True, True, False, True, True]
    assert not measured.agrees
    assert measured.import_seconds > 0


def planned(*arguments, has_bfloat16=False):
    races = plan(parse(arguments), has_bfloat16)
    return {race.case.model + " bare" * race.case.is_bare: race for race in races}


@pytest.mark.parametrize("quick", [[], ["--quick"]])
def test_a_plain_run_covers_every_target(quick):
    races = planned(*quick, has_bfloat16=True)
    assert len(races) == (13 if quick else 27)
    assert all("eager" in race.contenders and {"boxwright", "loaded"} & {*race.contenders} for race in races.values())
    assert [model for model, race in races.items() if race.has_cold_start] == [MASK_RCNN]
    assert {"torch-compile", "boxwright-bfloat16", "openvino-bfloat16"} <= set(races[MASK_RCNN].contenders)
    assert sum("inductor" in race.contenders for race in races.values()) == (0 if quick else 19)
    assert sum("openvino-int8" in race.contenders for race in races.values()) == (0 if quick else 3)


def test_options_narrow_a_run():
    assert "boxwright-bfloat16" not in planned()[MASK_RCNN].contenders
    assert [race.contenders for race in planned("--detectron2").values()] == [["boxwright", "eager"]] * 4
    assert [race.contenders for race in planned("--contenders", "eager").values()] == [["eager"]] * 3
    assert planned("--models", "detr")["detr"].contenders == ["loaded", "eager", "inductor", "onnxruntime", "openvino"]
    assert list(planned("--models", "resnet50", "yolo11n")) == ["resnet50 bare", "yolo11n"]
    assert {name: race.contenders for name, race in planned("--dtype", "int8", "--ways", "bare").items()} == {
        f"{model} bare": ["loaded", "boxwright-int8", "onnxruntime-int8", "openvino-int8"]
        for model in ("yolo11n", "yolov8m", "retinanet_resnet50_fpn")
    }
    races = plan(parse(["--models", "detr", "--ways", "photo", "bare", "--batch", "1", "8"]), has_bfloat16=False)
    assert [(race.case.is_bare, race.case.batch) for race in races] == [(False, 1), (False, 8), (True, 1), (True, 8)]
    assert planned("--dtype", "bfloat16")[MASK_RCNN].contenders == [
        "boxwright",
        "boxwright-bfloat16",
        "openvino-bfloat16",
    ]


@pytest.mark.parametrize(
    "arguments",
    [
        "--models detectron2_fcos",
        "--detectron2 --models detr",
        "--scaling --models detr",
        "--models resnet50 --ways photo",
        "--models yolo11n --size 64 96",
        "--detectron2 --batch 8",
    ],
)
def test_options_that_do_not_go_together_are_refused(arguments):
    with pytest.raises(SystemExit, match="2"):
        parse(arguments.split())


def test_each_kind_of_model_has_its_least_speed_up():
    models = MASK_RCNN, "ssd300_vgg16", "detectron2_fcos", "detr", "ssdlite320_mobilenet_v3_large"
    assert [least_speed_up(model) for model in models] == [2, 2, 2, 1.5, 1]


def report_on_targets(has_bfloat16=True, **changes):
    agrees = Agreement(30, 30, matched=30)
    entries = {
        "boxwright": Entry([1.0], agrees),
        "torch-compile": Entry([1.04], agrees),
        "eager": Entry([2.5], agrees),
        "boxwright-bfloat16": Entry([0.5], Recall(30, 4, 3)),
        "openvino-bfloat16": Entry([0.4], Recall(30, 4, 3)),
    }
    cold = ColdStart(2.0, [4.0, 1, 1, 1, 1], [2.5] * 5, [agrees] * 5)
    result = Result(DetectorCase(MASK_RCNN), "800x1216", entries | changes, cold_start=cold)
    return Report(Machine("Some CPU", 2, True, has_bfloat16, {}), Settings(2, 1, False, 1, Path()), [result])


def test_each_target_stands_beside_its_measurement():
    report = report_on_targets()
    targets = json.loads(json.dumps(report.as_json()))["targets"]
    assert [(target["measured"], target["bound"], target["verdict"]) for target in targets] == [
        (0.8, 3, "met"),
        (1.04, 1.03, "MISSED"),
        (2.5, 2, "met"),
        (2, 1, "met"),
        (0.8, 1, "MISSED"),
    ]
    assert "| 1.04x | at most 1.03x | MISSED" in " ".join(report.as_markdown().split())
    assert [each.fastest_peer for each in report.standings()] == ["eager", "openvino"]


def test_the_targets_of_a_saved_model():
    report = report_on_targets(loaded=Entry([1.01], Agreement(30, 30, matched=30)))
    report.results[0].deployment = Deployment(1.0, 1.25, 1.0, 900_000_000, [300, 400, 420, 390])
    measured = [(target.measured, target.bound, target.verdict) for target in report.targets()[2:6]]
    assert measured == [(1.01, 1.03, "met"), (1.25, 1.5, "met"), (900, 800, "MISSED"), (1.05, 1.02, "MISSED")]
    assert "| 900 MB | at most 800 MB | MISSED" in " ".join(report.as_markdown().split())
    assert (planned()[MASK_RCNN].soak_images, planned()["fcos_resnet50_fpn"].soak_images) == (0, None)
    assert [(race.contenders, race.soak_images) for race in planned("--soak-saved").values()] == [(["loaded"], 1000)]


def test_a_target_is_not_met_by_a_failure_or_by_wrong_detections():
    changes = {"torch-compile": Entry(failure="crashed"), "boxwright-bfloat16": Entry([0.1], Recall(30, 20, 3))}
    verdicts = [target.verdict for target in report_on_targets(**changes).targets()]
    assert verdicts == ["met", "FAILED: not measured", "met", *["FAILED: the detections differ"] * 2]


def test_a_cpu_without_bfloat16_is_said_to_have_none():
    assert "no bfloat16 instructions" not in report_on_targets().as_markdown()
    verdicts = [target.verdict for target in report_on_targets(has_bfloat16=False).targets()]
    assert ["no bfloat16 instructions" in verdict for verdict in verdicts] == [False] * 3 + [True] * 2


def report_of(avx2):
    agrees, differs = Agreement(30, 30, matched=30), Agreement(30, 36, matched=20)
    entries = {
        "boxwright": Entry([1.0, 9.0, 1.0], agrees),
        "eager": Entry([4.0], agrees),
        "inductor": Entry(failure="no such op"),
        "onnxruntime": Entry([2.0], agrees),
        "openvino": Entry([3.0], differs),
    }
    machine = Machine("Some CPU", logical_cores=2, has_avx512=True, has_bfloat16=True, versions={"torch": "2.10.0"})
    return Report(machine, Settings(2, 3, avx2, 1, Path()), [Result(CASE, "800x1216", entries)])


def test_the_table_shows_ratios_failures_and_conditions():
    table = " ".join(report_of(avx2=False).as_markdown().split())
    for part in (
        "| 1,000 | 4,000 | FAILED | 2,000 | 3,000 (differs) | 2.00x |",
        "4.00x",
        "FAILED: no such op",
        "FAILED the check: 20/36",
    ):
        assert part in table
    assert "Some CPU" in table
    assert "torch 2.10.0" in table


def test_a_peer_that_escapes_the_avx2_limit_is_not_the_one_to_beat():
    (standing,) = report_of(avx2=True).standings()
    assert (standing.fastest_peer, standing.speed_up(standing.fastest_peer)) == ("openvino", 3.0)


@pytest.mark.full
def test_scaling_gives_a_ratio_for_each_variation(tmp_path, monkeypatch):
    monkeypatch.setenv("BOXWRIGHT_CACHE_DIR", str(tmp_path))
    ratios = measure_scaling(DetectorCase("fcos_resnet50_fpn", size=(64, 96)), threads=2, rounds=1)
    assert list(ratios) == [
        "one thread",
        "max-autotune",
        "each image of 8",
        "each image of 8, by length",
        "each pixel of 10x",
    ]
    assert min(ratios.values()) > 0


@pytest.mark.full
def test_the_real_contenders_agree_with_eager(tmp_path):
    pytest.importorskip("matplotlib", reason="only the main environment has the benchmark's packages")
    from tools.bench.cli import main

    arguments = ["--models", "maskrcnn_resnet50_fpn", "--size", "200", "300", "--rounds", "1"]
    assert main([*arguments, "--output", str(tmp_path)]) == 0
    (result,) = json.loads((tmp_path / "results.json").read_text())["results"]
    assert [name for name, entry in result["entries"].items() if not entry["agrees"]] == []
    assert result["first_call_in_eager_calls"] > 0
    assert len(result["cold_start"]["our_seconds"]) == 5
    assert result["deployment"]["peak_bytes"] > 0
    assert (tmp_path / "chart.png").exists()
