import dataclasses
import math
from pathlib import Path

import pytest

from tools.bench.detector_case import DetectorCase
from tools.bench.measure import Settings
from tools.bench.options import parse
from tools.bench.plan import plan, training_cases
from tools.bench.report import Report
from tools.bench.results import Machine
from tools.bench.training import Training, measure_training

GOOD = Training(
    "net", {"boxwright": 2.0, "eager": 5.0}, {"boxwright": 4, "eager": 5}, {"boxwright": 0.01}, 4, 0, {"1x1": 1e-6}
)


@pytest.mark.parametrize(
    ("arguments", "trained", "races"),
    [("", 1, 27), ("--training", 1, 0), ("--roi-align", 0, 0), ("--training --models fcos_resnet50_fpn", 1, 0)],
)
def test_when_it_is_measured(arguments, trained, races):
    options = parse(arguments.split())
    assert (len(training_cases(options)), len(plan(options, False))) == (trained, races)


@pytest.mark.parametrize(
    ("change", "missed", "agrees"),
    [
        ({}, [], True),
        ({"seconds": {"boxwright": 3.0, "eager": 5.0}}, [0], True),
        ({"gradient_errors": {"boxwright": math.nan}}, [1], False),
        ({"deterministic_peak_bytes": 6}, [3], True),
        ({"differing_weights": 1}, [4], False),
        ({"layer_errors": {"1x1": 2e-4}}, [5], False),
    ],
)
def test_each_target_can_be_missed(change, missed, agrees):
    training = dataclasses.replace(GOOD, **change)
    report = Report(Machine("Some CPU", 2, True, True, {}), Settings(2, 1, False, 1, Path()), [], [], [training])
    assert [place for place, target in enumerate(report.targets()) if target.verdict != "met"] == missed
    assert training.agrees == agrees
    assert "## Training net" in report.as_markdown()


@pytest.mark.full
def test_a_small_run(tmp_path):
    settings = Settings(threads=2, rounds=1, avx2=False, timeout=1800, log_folder=tmp_path)
    assert measure_training(DetectorCase("fcos_resnet50_fpn", size=(128, 160)), settings, print, (128, 160)).agrees
