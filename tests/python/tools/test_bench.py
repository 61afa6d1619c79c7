import json
import os
import time
from contextlib import closing
from pathlib import Path

import pytest
import stand_in_contenders as stand_ins

from tools.bench.case import Case
from tools.bench.contenders import Contender
from tools.bench.measure import Entry, Settings, footprint, race
from tools.bench.report import Machine, Report, Result
from tools.bench.scaling import measure_scaling
from tools.bench.worker import ContenderError, Worker
from tools.matching import Agreement

CASE = Case("no_model")


@pytest.fixture
def settings(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    return Settings(threads=1, rounds=3, avx2=False, timeout=300, log_folder=tmp_path)


def contender(set_up):
    return Contender(set_up.__name__, "torch", set_up)


def test_a_race_outlives_its_failing_contenders(settings):
    set_ups = stand_ins.raising, stand_ins.crashing, stand_ins.wrong, stand_ins.correct
    contenders = {set_up.__name__: contender(set_up) for set_up in set_ups}
    entries = race(CASE, stand_ins.EXPECTED, contenders, settings, announce=print)
    assert {name: (entry.agrees, len(entry.seconds), entry.failure) for name, entry in entries.items()} == {
        "raising": (False, 0, "NotImplementedError: no such op"),
        "crashing": (False, 0, "crashed with SIGKILL"),
        "wrong": (False, 3, None),
        "correct": (True, 3, None),
    }


def test_no_thread_of_a_worker_runs_between_its_turns(settings, tmp_path):
    ticks = tmp_path / "ticks"
    with closing(Worker(os.environ, tmp_path / "log", settings.timeout)) as worker:
        worker.ask("set_up", contender(stand_ins.ticking), Case(str(ticks)), 1)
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


def report_of(avx2):
    agrees, differs = Agreement(30, 30, matched=30), Agreement(30, 36, matched=20)
    entries = {
        "boxwright": Entry([1.0, 9.0, 1.0], agrees),
        "eager": Entry([4.0], agrees),
        "inductor": Entry(failure="no such op"),
        "onnxruntime": Entry([2.0], agrees),
        "openvino": Entry([3.0], differs),
    }
    machine = Machine("Some CPU", logical_cores=2, has_avx512=True, versions={"torch": "2.10.0"})
    return Report(machine, Settings(2, 3, avx2, 1, Path()), [Result(CASE, "800x1216", entries)])


def test_the_table_shows_ratios_failures_and_conditions():
    table = report_of(avx2=False).as_markdown()
    for part in ("2.00x the speed of ONNX Runtime", "4.00x", "FAILED: no such op", "FAILED the check: 20/36"):
        assert part in table
    assert "Some CPU" in table
    assert "torch 2.10.0" in table


def test_a_peer_that_escapes_the_avx2_limit_is_not_the_one_to_beat():
    (result,) = json.loads(json.dumps(report_of(avx2=True).as_json()))["results"]
    assert (result["fastest_peer"], result["speed_up_over_fastest_peer"]) == ("openvino", 3.0)


@pytest.mark.full
def test_scaling_gives_a_ratio_for_each_variation(tmp_path, monkeypatch):
    monkeypatch.setenv("BOXWRIGHT_CACHE_DIR", str(tmp_path))
    ratios = measure_scaling(Case("fcos_resnet50_fpn", size=(64, 96)), threads=2, rounds=1)
    assert list(ratios) == ["one thread", "max-autotune", "each image of 8", "each pixel of 10x"]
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
    assert (tmp_path / "chart.png").exists()
